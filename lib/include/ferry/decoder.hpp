#pragma once

#include <ferry/context.hpp>
#include <ferry/group.hpp>
#include <ferry/sampling.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ferry {

struct ModelInfo {
  std::string model_type;
  Index layers = 0;
  Index vocabulary = 0;
  Index context_limit = 0;            ///< The most tokens in one sequence.
  std::vector<std::int32_t> end_ids;  ///< From config.json and generation_config.json together.
};

/// A model with random weights that are made on the device, for benchmarks.
struct SyntheticModel {
  /// glm-5, glm-5.1, glm-5.2, glm-5.3, glm-4.7-flash, deepseek-v3, deepseek-v3.2, deepseek-v4-flash, deepseek-v4-pro,
  /// deepseek-v2-lite or moonlight; or else a folder, of which only the configuration is read.
  std::string widths;
  /// 0 is the model's own layers. Otherwise the first `dense_layers` have no experts, and indexers come as often as in
  /// the model, from the first layer on.
  Index layers = 0;
  Index dense_layers = 0;
  /// Of the layers' matrices: bf16; e4m3; or e2m1x2, for MXFP4 routed experts beside FP8. The head is bf16.
  ///
  /// A type of GGUF is that of all matrices and the head; or of routed experts, beside q8_0 and an f32 router. With
  /// iq2_xxs their down matrices are q2_k, as in the usual files.
  Type weights = Type::bf16;
  Index vocabulary = 0;  ///< 0 is the model's own.
  std::uint64_t seed = 0;
};

/// Reads a checkpoint's configuration alone. Throws Error, naming the file and the key, if it is not supported.
FERRY_API ModelInfo read_model_info(const std::filesystem::path& folder);
FERRY_API ModelInfo read_model_info(const SyntheticModel& model);

/// The keys and values of a GGUF file, such as its tokenizer's, as one object in JSON.
FERRY_API std::string read_gguf_metadata(const std::filesystem::path& model);

/// Throws Error if `tokens` is empty, has an id outside the vocabulary, or would take a sequence that already has
/// `length` tokens past the context limit.
FERRY_API void check_tokens(const ModelInfo& model, std::span<const std::int32_t> tokens, Index length = 0);

/// `wide` is the activations' type, and the others are the packed formats of <ferry/cache.hpp>.
enum class CacheFormat { wide, fp8, fp4 };

struct CacheOptions {
  CacheFormat latent = CacheFormat::wide;  ///< fp8 needs a latent of 512 and a rotary key of 64. There is no fp4.
  CacheFormat keys = CacheFormat::wide;    ///< The indexer's, if there is one. Packing needs a width of 128.
  bool hadamard = false;                   ///< As in `Indexer` of <ferry/fused.hpp>.
};

struct DecoderOptions {
  /// Of activations and wide caches: f32 or bf16. Without one, bf16 on a GPU and f32 on the host. With f32 nothing is
  /// narrowed. With bf16, weights stored as f32 or f16 become bf16 too, except that the router's keep their values. FP8
  /// and MXFP4 weights stay as they are under both.
  std::optional<Type> type = std::nullopt;
  Index sequences = 1;
  /// The tokens that the caches hold, over all sequences together. Whole pages that sequences share count once.
  Index cache_tokens = 4096;
  CacheOptions caches = {};
  /// With 1 or more, the multi-token-prediction (MTP) layer is loaded too, and `generate` verifies up to this many
  /// drafts in each step. At most 15.
  Index drafts = 0;
  /// The epsilon of the two latent norms. Without one, GLM has its config's rms_norm_eps and DeepSeek has 1e-6.
  /// transformers has 1e-6 for both.
  std::optional<float> latent_norm_eps = std::nullopt;
  /// Called as the weights load, with the bytes done and their total.
  std::function<void(Index done, Index total)> progress = {};
  /// Called as tokens pass each layer with experts, with their choices [tokens, experts a token] in host memory.
  /// Shared experts are not among them. That takes a copy from the device in each such layer.
  std::function<void(Index layer, std::span<const std::int32_t> experts)> on_routing = {};

  /// More devices, for a model that outgrows the first. They are filled in order with whole layers. A host that comes
  /// last gets only what the others cannot hold: first the same number of every layer's routed experts, then layers.
  /// The embedding, the head and the MTP layer stay on the first device, and `logits` is there.
  std::vector<Context*> more_contexts = {};
  /// For each device, from the first: the most that `Holding::bytes` may be. Absent or 0 is what is free.
  std::vector<Index> memory_limits = {};
  /// The ranks that share the model, each with one context. Each loads only its share of the heads and of the MLPs'
  /// and experts' inner widths; or, where those do not divide evenly, of the routed experts. The constructor,
  /// `forward`, `step` and `generate` are then collective, as by `together`, and give all ranks the same ids;
  /// `truncate` and `fork` must be called alike. The group must outlive the decoder.
  Group* group = nullptr;

  /// Is asked as the weights load, between the chunks of a long input, and between steps. If it gives true, `generate`
  /// ends as after `Decoder::stop`, and the constructor or `forward` throws Error.
  std::function<bool()> should_stop = {};
};

/// What one device holds of a model.
struct Holding {
  Index layers = 0;
  Index experts = 0;  ///< Routed ones that it has all or part of, over all layers.
  Index expert_bytes = 0;
  Index bytes = 0;  ///< Weights, caches and activations.
};

/// Takes a token's logits in host memory. They predict the token after that position.
using LogitsObserver = std::function<void(Index sequence, Index position, std::span<const float> logits)>;

/// How steps run. All but `launches` need tuned kernels for the whole step, and so bf16, and one device for each rank.
/// Over ranks, a graph needs NCCL or RCCL, and a resident step up to 8 GPUs that can write to one another's memory.
enum class StepForm {
  automatic,  ///< The fastest that serves.
  launches,   ///< A launch for each kernel.
  graph,      ///< Those launches, captured once and replayed.
  resident,   ///< One launch for many steps, whose workgroups wait for one another's flags.
};

/// What a call of `step` did, or one of `generate` after the first ids. Counts are summed over the sequences.
struct GenerationReport {
  StepForm form = StepForm::launches;  ///< Of the last step.
  Index steps = 0;
  Index drafts = 0;
  Index accepted = 0;  ///< So a step gave 1 + accepted / steps ids on average.
  /// Why the ranks could not exchange sums within resident steps, if `automatic` has tried that. It is for people.
  std::string fallback = {};
};

/// A Hugging Face checkpoint, with paged caches for several sequences. Threads that share one take turns, each for a
/// whole call.
class FERRY_API Decoder {
 public:
  /// Checks every tensor's shape, and that all will fit, before it loads any. Errors name the file or the tensor.
  /// Contexts must outlive the decoder and stay where they are. Their workspaces are grown as needed. A GGUF file may
  /// stand for the folder, here and in `read_model_info`.
  Decoder(Context& ctx, const std::filesystem::path& folder, const DecoderOptions& options = {});
  Decoder(Context& ctx, const SyntheticModel& model, const DecoderOptions& options = {});
  Decoder(Decoder&&) noexcept;
  Decoder& operator=(Decoder&&) noexcept;
  ~Decoder();

  Context& context() const;
  const ModelInfo& info() const;
  /// Of the activations.
  Type type() const;
  /// For each of its devices, in order.
  std::vector<Holding> holdings() const;

  struct Input {
    Index sequence;
    std::span<const std::int32_t> tokens;  ///< In host memory; any number but none.
  };

  /// Appends tokens to sequences, each named once. Long inputs go through in chunks, so memory grows only with the
  /// caches.
  ///
  /// logits    [inputs, vocabulary] f32 on the device, optional: those of each input's last token.
  /// observer  optional: is given the logits of every token, in the order of the inputs.
  ///
  /// If it throws, every sequence is left as it was.
  void forward(std::span<const Input> inputs, View logits, const LogitsObserver& observer = {});

  Index length(Index sequence) const;
  /// Forgets all but the first `length` tokens of a sequence.
  void truncate(Index sequence, Index length);
  /// Gives the empty sequence `to` the tokens of `from`. They share its whole pages of 64 tokens, and are independent
  /// in all else.
  void fork(Index from, Index to);

  /// Ends the call of `generate` that is running, or else the next one, after the step or the chunk of the prompts that
  /// is in progress. Prompts that were cut short are not kept. Unlike the rest, it does not wait for its turn.
  void stop();
  /// Of the latest call of `step` or `generate`.
  GenerationReport report() const;

  struct State;  ///< Internal.

 private:
  friend State& state_of(Decoder& decoder) { return *decoder.state_; }
  std::unique_ptr<State> state_;
};

/// What each workgroup did during one resident step. Between its turns it was idle.
struct Timeline {
  /// Times are nanoseconds from the first start. It waited from `begin` to `ready`, and then ran up to `end`.
  struct Turn {
    Index workgroup, stage;
    Index awaited;  ///< The last to finish of the stages that it needed; or -1.
    Index begin, ready, end;
  };
  std::vector<std::string> stages;  ///< Their names, which are for people and may change.
  std::vector<Turn> turns;
};

/// One sequence's part in a call of `step`.
struct StepInput {
  Index sequence;
  std::int32_t token;  ///< Its last, which is not yet in its cache.
  /// The counter of a draw is stream * 2^32 + the position of the token drawn, whichever sequence has it.
  Sampling sampling = {};
  std::uint32_t stream = 0;
  std::span<const std::int32_t> end_ids = {};  ///< The model's own are not added.
  /// Optional, with a word for every 32 ids of the vocabulary: id v may be drawn only if bit v % 32 of word v / 32 is
  /// set.
  std::span<const std::uint32_t> mask = {};
};

struct StepOptions {
  /// The most ids that a sequence gets. Over 1, a call may run several steps, or verify drafts; but not with a mask.
  Index max_new = 1;
  bool log_probabilities = false;
  Index likeliest = 0;  ///< Up to 64, for `StepOutput::likeliest`.
  StepForm form = StepForm::automatic;
};

enum class Finish {
  none,
  end_id,         ///< The last id is one.
  context_limit,  ///< The sequence is as long as the model allows.
  not_finite      ///< The logits after these ids had a NaN or an infinity.
};

/// Log-probabilities are natural logarithms, of the model's own softmax: before any mask, penalty or filter.
struct StepOutput {
  struct Likely {
    std::int32_t id;
    float log_probability;
  };

  std::vector<std::int32_t> ids;
  Finish finish = Finish::none;
  std::vector<float> log_probabilities;        ///< Of each id, if asked for.
  std::vector<std::vector<Likely>> likeliest;  ///< In the place of each id, if asked for, from the likeliest down.
};

/// Continues any set of sequences, each named once, and gives their results in that order. A sequence's cache gains its
/// token and all but the last of its new ids. It gets at least one of those, unless its logits are not finite.
///
/// A prompt goes in by `forward`, but for its last token. A graph or a resident step is built when a batch of its size
/// and length first comes, and is kept. Other sequences in the batch change no id but through the rounding of logits.
///
/// The checkpoint's `repetition_penalty` and `suppress_tokens` apply before each draw. If it throws, every sequence is
/// left as it was.
FERRY_API std::vector<StepOutput> step(Decoder& decoder, std::span<const StepInput> inputs,
                                       const StepOptions& options = {});

/// What `generate` does with the tokens that a prompt's sequence already has.
enum class Start {
  fresh,        ///< It forgets them.
  append,       ///< The prompt follows them.
  reuse_prefix  ///< As `fresh`, but those with which the prompt begins are not computed again. Only rounding differs.
};

struct Generation {
  Index max_new = 32;
  /// The counter of a draw is sequence * 2^32 + the position of the token drawn.
  Sampling sampling = {};
  bool ignore_end_ids = false;
  std::function<void(Index sequence, std::int32_t id)> on_token = {};
  LogitsObserver on_prompt_logits = {};
  StepForm form = StepForm::automatic;
  /// Is given the last step of each resident launch. With it, `automatic` means `resident`.
  std::function<void(const Timeline& timeline)> on_timeline = {};
  Start start = Start::fresh;
};

/// Puts prompts[s] in sequence s and continues all of them together. A sequence ends after `max_new` ids, after an
/// end id, which is returned too, or at the context limit. Its last id is not yet in its cache.
///
/// The checkpoint's `repetition_penalty` and `suppress_tokens` apply before each draw. A logit that is NaN or infinite
/// is an Error that names the step and the sequence. An Error for a bad argument leaves the sequences as they were.
///
/// A graph or a resident launch draws up to 16 ids before `on_token` is given them. Drafts change no id but through the
/// rounding of logits, whether greedy or sampled.
FERRY_API std::vector<std::vector<std::int32_t>> generate(Decoder& decoder,
                                                          std::span<const std::vector<std::int32_t>> prompts,
                                                          const Generation& generation = {});

}  // namespace ferry
