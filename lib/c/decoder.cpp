// The C interface to the decoder.
#include <ferry/decoder.hpp>

#include <limits>

#include "lib/c/arguments.hpp"
#include "lib/model/decoder_state.hpp"
#include "offload/call.hpp"
#include "offload/context_state.hpp"

struct ferry_decoder {
  std::vector<std::shared_ptr<ferry::c::Owned>> contexts;
  ferry::Group* group;
  ferry::Decoder decoder;
};

namespace ferry::c {
namespace {

using Contexts = std::vector<std::shared_ptr<Owned>>;

// So that a bad argument on one rank leaves no other waiting.
void on_all_ranks(Group* group, const std::function<void()>& body) { group ? together(*group, body) : body(); }

void refuse_in_a_query(const Contexts& contexts) {
  for (const auto& owned : contexts) outside_a_query(owned->ctx);
}

DecoderOptions options_of(const Arguments& a, const ferry_decoder_options& given, Contexts& contexts) {
  a.zeros(given.reserved);
  const DecoderOptions defaults;
  DecoderOptions options{.type = a.type("type", given.type),
                         .sequences = unless_zero(given.sequences, defaults.sequences),
                         .cache_tokens = unless_zero(given.cache_tokens, defaults.cache_tokens),
                         .caches = {a.choice("latent_cache", given.latent_cache, CacheFormat::fp4),
                                    a.choice("key_cache", given.key_cache, CacheFormat::fp4), given.hadamard != 0},
                         .drafts = given.drafts,
                         .latent_norm_eps = unless_zero(given.latent_norm_eps),
                         .group = reinterpret_cast<Group*>(given.group)};
  for (ferry_context* more : a.list("more_contexts", given.more_contexts, given.more_context_count))
    options.more_contexts.push_back(&contexts.emplace_back(a.given("one of more_contexts", more).owned)->ctx);
  if (given.should_stop) options.should_stop = [ask = given.should_stop, user = given.user] { return ask(user) != 0; };
  if (given.memory_limits) options.memory_limits.assign(given.memory_limits, given.memory_limits + contexts.size());
  return options;
}

// `source()` gives a folder or a synthetic model.
template <class Source>
void open_decoder(const Arguments& a, ferry_context* ctx, const ferry_decoder_options* given, ferry_decoder** decoder,
                  const Source& source) {
  if (decoder) *decoder = nullptr;
  std::unique_ptr<ferry_decoder> opened;
  on_all_ranks(given ? reinterpret_cast<Group*>(given->group) : nullptr, [&] {
    a.given("decoder", decoder);
    Contexts contexts{a.given("ctx", ctx).owned};
    const DecoderOptions options = options_of(a, given ? *given : ferry_decoder_options{}, contexts);
    refuse_in_a_query(contexts);
    opened.reset(new ferry_decoder{contexts, options.group, Decoder{contexts[0]->ctx, source(), options}});
  });
  *decoder = opened.release();
}

std::vector<std::span<const std::int32_t>> token_lists(const Arguments& a, Index count, const std::int64_t* lengths,
                                                       const std::int32_t* tokens) {
  std::vector<std::span<const std::int32_t>> lists;
  for (const Index length : a.list("lengths", lengths, count))
    tokens += lists.emplace_back(a.list("tokens", tokens, length)).size();
  return lists;
}

StepInput step_input(const Arguments& a, const ferry_step_input& given) {
  a.zeros(given.reserved);
  return {given.sequence,
          given.token,
          Arguments::sampling("sampling", &given.sampling),
          std::uint32_t(given.stream),
          a.list("end_ids", given.end_ids, given.end_id_count),
          a.list("mask", static_cast<const std::uint32_t*>(given.mask), given.mask_words)};
}

ferry_model_info info_of(const ModelInfo& m) {
  return {m.model_type.c_str(), m.layers, m.vocabulary, m.context_limit, std::ssize(m.end_ids), m.end_ids.data()};
}

// Another thread's call makes workspace queries of its own, so this one must wait for its turn before it looks.
void in_turn(ferry_decoder& decoder, const std::function<void()>& body) {
  const std::lock_guard lock{state_of(decoder.decoder).turn};
  on_all_ranks(decoder.group, [&] { refuse_in_a_query(decoder.contexts), body(); });
}

}  // namespace
}  // namespace ferry::c

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_read_model_info(const char* folder, ferry_model_info* info) {
  return enter(__func__, [&](const Arguments& a) {
    thread_local ModelInfo latest;
    a.given("info", info) = info_of(latest = read_model_info(std::filesystem::path{&a.given("folder", folder)}));
  });
}

ferry_status ferry_read_gguf_metadata(const char* model, ferry_gguf_metadata* metadata) {
  return enter(__func__, [&](const Arguments& a) {
    thread_local std::string latest;
    latest = read_gguf_metadata(&a.given("model", model));
    a.given("metadata", metadata) = {latest.c_str(), std::ssize(latest)};
  });
}

ferry_status ferry_decoder_open(ferry_context* ctx, const char* folder, const ferry_decoder_options* options,
                                ferry_decoder** decoder) {
  return enter(__func__, [&](const Arguments& a) {
    open_decoder(a, ctx, options, decoder, [&] { return std::filesystem::path{&a.given("folder", folder)}; });
  });
}

ferry_status ferry_decoder_open_synthetic(ferry_context* ctx, const ferry_synthetic_model* model,
                                          const ferry_decoder_options* options, ferry_decoder** decoder) {
  return enter(__func__, [&](const Arguments& a) {
    open_decoder(a, ctx, options, decoder, [&] {
      const ferry_synthetic_model& m = a.given("model", model);
      return SyntheticModel{&a.given("widths", m.widths),
                            m.layers,
                            m.dense_layers,
                            a.type("weights", m.weights).value_or(SyntheticModel{}.weights),
                            m.vocabulary,
                            m.seed};
    });
  });
}

void ferry_decoder_close(ferry_decoder* decoder) { delete decoder; }

ferry_status ferry_decoder_info(const ferry_decoder* decoder, ferry_model_info* info) {
  return enter(__func__, [&](const Arguments& a) {
    a.given("info", info) = info_of(a.given("decoder", decoder).decoder.info());
  });
}

ferry_status ferry_decoder_holding(const ferry_decoder* decoder, int64_t device, ferry_holding* holding) {
  return enter(__func__, [&](const Arguments& a) {
    const std::vector<Holding> all = a.given("decoder", decoder).decoder.holdings();
    const Holding& h = all[a.choice("device", device, all.size() - 1)];
    a.given("holding", holding) = {h.layers, h.experts, h.expert_bytes, h.bytes};
  });
}

ferry_status ferry_decoder_length(const ferry_decoder* decoder, int64_t sequence, int64_t* length) {
  return enter(__func__, [&](const Arguments& a) {
    a.given("length", length) = a.given("decoder", decoder).decoder.length(sequence);
  });
}

ferry_status ferry_decoder_truncate(ferry_decoder* decoder, int64_t sequence, int64_t length) {
  return enter(__func__, [&](const Arguments& a) { a.given("decoder", decoder).decoder.truncate(sequence, length); });
}

ferry_status ferry_decoder_fork(ferry_decoder* decoder, int64_t from, int64_t to) {
  return enter(__func__, [&](const Arguments& a) { a.given("decoder", decoder).decoder.fork(from, to); });
}

ferry_status ferry_decoder_stop(ferry_decoder* decoder) {
  return enter(__func__, [&](const Arguments& a) { a.given("decoder", decoder).decoder.stop(); });
}

ferry_status ferry_decoder_report(const ferry_decoder* decoder, ferry_generation_report* report) {
  return enter(__func__, [&](const Arguments& a) {
    thread_local GenerationReport r;
    r = a.given("decoder", decoder).decoder.report();
    a.given("report", report) = {Index(r.form), r.steps, r.drafts, r.accepted, r.fallback.c_str()};
  });
}

ferry_status ferry_decoder_forward(ferry_decoder* decoder, int64_t count, const int64_t* sequences,
                                   const int64_t* lengths, const int32_t* tokens, const ferry_view* logits) {
  return enter(__func__, [&](const Arguments& a) {
    in_turn(a.given("decoder", decoder), [&] {
      std::vector<Decoder::Input> inputs;
      for (const auto list : token_lists(a, count, lengths, tokens))
        inputs.push_back({a.list("sequences", sequences, count)[inputs.size()], list});
      decoder->decoder.forward(inputs, a.view("logits", logits));
    });
  });
}

ferry_status ferry_generate(ferry_decoder* decoder, int64_t count, const int64_t* lengths, const int32_t* tokens,
                            const ferry_generation* generation, int64_t* new_lengths, int32_t* new_ids) {
  return enter(__func__, [&](const Arguments& a) {
    in_turn(a.given("decoder", decoder), [&] {
      const ferry_generation& g = a.given("generation", generation);
      a.zeros(g.reserved);
      std::vector<std::vector<std::int32_t>> prompts;
      for (const auto list : token_lists(a, count, lengths, tokens)) prompts.emplace_back(list.begin(), list.end());
      std::ranges::fill(a.list("new_lengths", new_lengths, count), 0);
      if (count > 0 && g.max_new > 0) a.given("new_ids", new_ids);
      const auto on_token = [&](Index sequence, std::int32_t id) {
        new_ids[sequence * g.max_new + new_lengths[sequence]++] = id;
        if (g.on_token) g.on_token(g.user, sequence, id);
      };
      generate(decoder->decoder, prompts,
               {.max_new = g.max_new,
                .sampling = Arguments::sampling("sampling", &g.sampling),
                .ignore_end_ids = g.ignore_end_ids != 0,
                .on_token = on_token,
                .form = a.choice("form", g.form, StepForm::resident),
                .start = a.choice("start", g.start, Start::reuse_prefix)});
    });
  });
}

ferry_status ferry_step(ferry_decoder* decoder, int64_t count, const ferry_step_input* inputs,
                        const ferry_step_options* options, int64_t* new_lengths, int32_t* new_ids, int32_t* finishes,
                        float* log_probabilities, ferry_likely* likeliest) {
  return enter(__func__, [&](const Arguments& a) {
    in_turn(a.given("decoder", decoder), [&] {
      const ferry_step_options given = options ? *options : ferry_step_options{};
      a.zeros(given.reserved);
      const StepOptions asked{unless_zero(given.max_new, 1), log_probabilities != nullptr, given.likeliest,
                              a.choice("form", given.form, StepForm::resident)};
      std::vector<StepInput> rows;
      for (const ferry_step_input& input : a.list("inputs", inputs, count)) rows.push_back(step_input(a, input));
      a.list("new_lengths", new_lengths, count), a.list("new_ids", new_ids, count), a.list("finishes", finishes, count);
      if (asked.likeliest > 0) a.list("likeliest", likeliest, count);
      const std::vector<StepOutput> outputs = step(decoder->decoder, rows, asked);
      for (Index i = 0; i < count; ++i) {
        const StepOutput& out = outputs[i];
        new_lengths[i] = std::ssize(out.ids), finishes[i] = std::int32_t(out.finish);
        std::ranges::copy(out.ids, new_ids + i * asked.max_new);
        if (log_probabilities) std::ranges::copy(out.log_probabilities, log_probabilities + i * asked.max_new);
        for (Index at = 0; at < std::ssize(out.likeliest); ++at) {
          ferry_likely* next = likeliest + (i * asked.max_new + at) * asked.likeliest;
          std::fill_n(next, asked.likeliest, ferry_likely{-1, -std::numeric_limits<float>::infinity()});
          for (const auto [id, log_probability] : out.likeliest[at]) *next++ = {id, log_probability};
        }
      }
    });
  });
}
