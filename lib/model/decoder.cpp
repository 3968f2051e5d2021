// Loading a decoder, and appending tokens to its sequences.
#include <ferry/elementwise.hpp>
#include <ferry/linear.hpp>

#include <algorithm>
#include <cmath>

#include "lib/checkpoint/widths.hpp"
#include "lib/model/speculation.hpp"

namespace ferry {
namespace {

// Each chunk reads nearly all experts, so the tuned kernels get long ones where there is room.
constexpr Index kChunkTokens = 512, kLongChunkTokens = 4096;
constexpr Index kObservedRows = 64, kStepRows = 256, kMostDrafts = 15;

ModelInfo info_of(const Config& config) {
  return {config.model_type, std::ssize(config.layers), config.vocabulary, config.context_limit, config.end_ids};
}

Capacity capacity_for(const Config& config, const DecoderOptions& options) {
  if (options.type != Type::f32 && options.type != Type::bf16)
    fail("Decoder: type is {}; expected f32 or bf16", name_of(options.type));
  if (!(options.latent_norm_eps > 0 && std::isfinite(options.latent_norm_eps)))
    fail("Decoder: latent_norm_eps is {}; expected a positive finite number", options.latent_norm_eps);
  if (options.sequences < 1 || options.sequences > 1 << 20)
    fail("Decoder: sequences is {}; expected 1 to 2^20", options.sequences);
  constexpr Index kMostTokens = INT32_MAX - (kPageSize << 21);
  if (options.cache_tokens < 1 || options.cache_tokens > kMostTokens)
    fail("Decoder: cache_tokens is {}; expected 1 to {}", options.cache_tokens, kMostTokens);
  if (options.drafts < 0 || options.drafts > kMostDrafts)
    fail("Decoder: drafts is {}; expected 0 to {}", options.drafts, kMostDrafts);
  // Each sequence may leave most of a page unused.
  return {std::min(std::max(options.cache_tokens, 1 + options.drafts), kChunkTokens),
          std::min(options.cache_tokens, config.context_limit),
          ceil_div(options.cache_tokens, kPageSize) + options.sequences - 1};
}

RoutingObserver on_host(Context& ctx, Index routed, const decltype(DecoderOptions::on_routing)& observer) {
  if (!observer) return {};
  return [&ctx, routed, observer](Index layer, const ConstView& ids) {
    std::vector<std::int32_t> host(ids.size());
    ctx.download(ids, {host.data(), ids.extents()});
    std::erase_if(host, [&](std::int32_t id) { return id >= routed; });
    observer(layer, host);
  };
}

// The memory that a model takes with this capacity. Its largest chunk stands for all in the estimate of the workspace.
Index bytes_needed(Context& ctx, const Config& config, const ModelWeights& weights, const DecoderOptions& options,
                   const Capacity& capacity) {
  Arena counter;
  const DeviceModel planned{config, weights, options, capacity, counter};
  const ConstView table{nullptr, Type::i32, {1, ceil_div(capacity.longest, kPageSize)}};
  const Chunk largest{capacity.chunk, {table, {nullptr, Type::i32, {1}}}, selects_keys(config, capacity.longest)};
  const Index workspace = ctx.workspace_for([&] { planned.model.forward(ctx, largest); });
  counter.take(Type::e8m0, {std::max<Index>(workspace - ctx.workspace_size(), 0)});
  return counter.bytes();
}

DeviceModel load_model(Decoder::State& state, const DecoderOptions& options, const std::string& name,
                       const Decoder::State::MakeLoader& make_loader) {
  Context& ctx = state.ctx;
  Arena counter;
  Loader checker = make_loader(counter, {});
  const ModelWeights planned = load_weights(checker, state.config, options.type, options.drafts > 0);
  const Index weight_bytes = counter.bytes(), free = ctx.free_memory();
  const auto needed = [&](const Capacity& capacity) {
    Arena all = Arena{};
    for (const Index bytes : {weight_bytes, bytes_needed(ctx, state.config, planned, options, capacity)})
      all.take(Type::e8m0, {std::min(bytes, Index{1} << 61)});
    return all.bytes();
  };
  if (const Index bytes = needed(state.capacity); bytes > free)
    fail("{}: the model does not fit on the {}: {} are needed, of which the weights take {}, and {} are free", name,
         ctx.info().name, describe_bytes(bytes), describe_bytes(weight_bytes), describe_bytes(free));
  if (Capacity longer = state.capacity; ctx.has_tuned_kernels() && options.cache_tokens > kChunkTokens) {
    longer.chunk = std::min(options.cache_tokens, kLongChunkTokens);
    if (needed(longer) <= free - free / 16) state.capacity = longer;
  }

  Index done = 0;
  Loader loader = make_loader(state.arena, [&](Index bytes) {
    if (options.progress) options.progress(done += bytes, weight_bytes);
  });
  return {state.config, load_weights(loader, state.config, options.type, options.drafts > 0), options, state.capacity,
          state.arena};
}

// The sequences that share a step.
Index step_sequences(const DecoderOptions& options, const Capacity& capacity) {
  return std::min(options.sequences, std::min(capacity.chunk, kStepRows) / (1 + options.drafts));
}

// One call of `forward`.
class Appender {
 public:
  Appender(Decoder::State& state, const View& logits, const LogitsObserver& observer)
      : state_(state), ctx_(state.ctx), model_(state.device.model), logits_(logits), observer_(observer) {}

  void run(std::span<const Decoder::Input> inputs) {
    if (state_.drafts > 0) complete_pending(state_, inputs);
    for (const Decoder::Input& input : inputs) {
      for (auto rest = input.tokens; !rest.empty();) {
        const Index count = std::min(state_.capacity.chunk - std::ssize(following_), std::ssize(rest));
        state_.pages.resize(input.sequence, state_.pages.length(input.sequence) + count);
        pieces_.push_back({input.sequence, state_.pages.length(input.sequence), rest.first(count)});
        for (Index i = 1; i <= count; ++i) following_.push_back(rest[std::min(i, std::ssize(rest) - 1)]);
        rest = rest.subspan(count);
        if (rest.empty()) last_rows_.push_back(std::ssize(following_) - 1);
        if (std::ssize(following_) == state_.capacity.chunk || &input == &inputs.back()) run_chunk();
      }
    }
  }

 private:
  void run_chunk() {
    const auto described = state_.describe(pieces_, {last_rows_, following_});
    const Index tokens = described.chunk.tokens, ended = std::ssize(last_rows_);
    const ConstView states = model_.activations().normed.slice(0, 0, tokens), last_rows = described.lists[0];
    const auto layers = [&](const RoutingObserver& observer) {
      model_.embed(ctx_, described.ids);
      model_.forward(ctx_, described.chunk, observer);
      if (!logits_ || ended == 0) return;
      const View last_states = state_.device.last_states.slice(0, 0, ended);
      if (ended < tokens) embed(ctx_, states, last_rows, last_states);
      linear(ctx_, ended < tokens ? last_states : states, model_.head(), logits_.slice(0, 0, ended));
    };
    if (state_.routing_observer) {
      ctx_.reserve_workspace(ctx_.workspace_for([&] { layers({}); }));
      layers(state_.routing_observer);
    } else {
      state_.run_calls([&] { layers({}); });
    }
    if (observer_) observe(states);
    if (state_.drafts > 0) {
      state_.run_calls([&] {
        for (Index i = 0; i < ended; ++i) keep_pending(state_, pieces_[i].sequence, last_rows.slice(0, i, 1));
        model_.embed_for_mtp(ctx_, described.lists[1]);
        model_.fill_mtp(ctx_, described.chunk);
      });
    }
    if (logits_) logits_ = logits_.slice(0, ended, logits_.extent(0) - ended);
    pieces_.clear(), last_rows_.clear(), following_.clear();
  }

  void observe(const ConstView& states) const {
    const View& observed = state_.device.observed;
    const Index block = std::min(observed.extent(0), states.extent(0)), vocabulary = observed.extent(1);
    std::vector<float> host(block * vocabulary);
    Index row = 0;
    for (const Piece& piece : pieces_) {
      for (Index position = piece.end - std::ssize(piece.tokens); position < piece.end; ++position, ++row) {
        if (row % block == 0) {
          const View logits = observed.slice(0, 0, std::min(block, states.extent(0) - row));
          linear(ctx_, states.slice(0, row, logits.extent(0)), model_.head(), logits);
          ctx_.download(logits, {host.data(), logits.extents()});
        }
        observer_(piece.sequence, position, std::span{host}.subspan(row % block * vocabulary, vocabulary));
      }
    }
  }

  Decoder::State& state_;
  Context& ctx_;
  const Model& model_;
  View logits_;  // of the inputs that have not yet ended
  const LogitsObserver& observer_;
  // Of the chunk so far: the rows that end an input, and the token after each row's, or else its own.
  std::vector<Piece> pieces_;
  std::vector<std::int32_t> last_rows_, following_;
};

std::unique_ptr<Decoder::State> open_checkpoint(Context& ctx, const std::filesystem::path& folder,
                                                const DecoderOptions& options) {
  const Config config = read_config(folder);
  std::optional<TensorIndex> tensors;
  return std::make_unique<Decoder::State>(ctx, config, options, folder.string(), [&](Arena& arena, auto advance) {
    return Loader{tensors ? *tensors : tensors.emplace(folder), config.fp8_block, arena, std::move(advance)};
  });
}

std::unique_ptr<Decoder::State> make_up(Context& ctx, const SyntheticModel& model, const DecoderOptions& options) {
  RandomTensors tensors{model};
  return std::make_unique<Decoder::State>(
      ctx, synthetic_config(model), options, model.widths,
      [&](Arena& arena, auto advance) { return Loader{tensors, arena, std::move(advance)}; });
}

}  // namespace

DeviceModel::DeviceModel(const Config& config, ModelWeights weights, const DecoderOptions& options, Capacity capacity,
                         Arena& arena)
    : model(config, std::move(weights), options, capacity, arena),
      step(arena, config, capacity, step_sequences(options, capacity) * (1 + options.drafts),
           step_sequences(options, capacity)) {
  const Index pieces = std::min(options.sequences, capacity.chunk);
  integers = arena.take(Type::i32, {2 * capacity.chunk + 1 + pieces * (4 + step.widest)});
  last_states = arena.take(options.type, {pieces, config.hidden});
  observed = arena.take(Type::f32, {std::min(kObservedRows, capacity.chunk), config.vocabulary});
  pending = arena.take(options.type, {options.drafts > 0 ? options.sequences : 0, config.hidden});
}

Decoder::State::State(Context& ctx, Config config_, const DecoderOptions& options, const std::string& name,
                      const MakeLoader& load)
    : ctx(ctx),
      config(std::move(config_)),
      info(info_of(config)),
      cache_tokens(options.cache_tokens),
      drafts(options.drafts),
      routing_observer(on_host(ctx, config.experts, options.on_routing)),
      capacity(capacity_for(config, options)),
      arena(&ctx),
      device(load_model(*this, options, name, load)),
      pages(options.sequences, capacity.pages),
      stepper(ctx, config, device.model, device.step, routing_observer),
      pending_lengths(options.sequences) {}

void Decoder::State::check_sequence(const char* op, Index sequence) const {
  if (sequence < 0 || sequence >= pages.sequences())
    fail("{}: there is no sequence {}; the decoder has {}", op, sequence, pages.sequences());
}

void Decoder::State::check_room(const char* op, Index tokens) const {
  if (pages.tokens() + tokens > cache_tokens)
    fail("{}: the caches would hold {} tokens, but cache_tokens is {}", op, pages.tokens() + tokens, cache_tokens);
}

void Decoder::State::check(std::span<const Input> inputs, const View& logits) const {
  std::vector<Index> named;
  Index tokens = 0;
  for (const Input& input : inputs) {
    check_sequence("forward", input.sequence);
    check_tokens(info, input.tokens, pages.length(input.sequence));
    named.push_back(input.sequence);
    tokens += std::ssize(input.tokens);
  }
  std::sort(named.begin(), named.end());
  if (const auto twice = std::adjacent_find(named.begin(), named.end()); twice != named.end())
    fail("forward: sequence {} is named twice", *twice);
  check_room("forward", tokens);
  if (const Shape shape{std::ssize(inputs), info.vocabulary};
      logits && (logits.type() != Type::f32 || logits.extents() != shape))
    fail("forward: logits is {} {}; expected f32 {}", name_of(logits.type()), ferry::describe(logits.extents()),
         ferry::describe(shape));
}

Decoder::State::Described Decoder::State::describe(std::span<const Piece> pieces,
                                                   const std::vector<std::vector<std::int32_t>>& lists) {
  std::vector<std::int32_t> ids, starts{0}, lengths, table;
  Index longest = 0;
  for (const Piece& piece : pieces) {
    ids.insert(ids.end(), piece.tokens.begin(), piece.tokens.end());
    starts.push_back(std::ssize(ids));
    lengths.push_back(piece.end);
    longest = std::max(longest, piece.end);
  }
  const Index width = ceil_div(longest, kPageSize);
  for (const Piece& piece : pieces) {
    const auto own = pages.of(piece.sequence).first(ceil_div(piece.end, kPageSize));
    table.insert(table.end(), own.begin(), own.end());
    table.resize(round_up(std::ssize(table), width), -1);
  }

  std::vector<std::int32_t> all;
  const auto place = [&](const std::vector<std::int32_t>& list) {
    all.insert(all.end(), list.begin(), list.end());
    return device.integers.slice(0, std::ssize(all) - std::ssize(list), std::ssize(list));
  };
  Described described{{std::ssize(ids),
                       {place(table).reshape({std::ssize(pieces), width}), place(lengths), place(starts)},
                       selects_keys(config, longest)},
                      place(ids)};
  for (const auto& list : lists) described.lists.emplace_back(place(list));
  ctx.upload({all.data(), {std::ssize(all)}}, device.integers.slice(0, 0, std::ssize(all)));
  return described;
}

// A smaller chunk may need more workspace, so each is asked about.
void Decoder::State::run_calls(const std::function<void()>& calls) {
  ctx.reserve_workspace(ctx.workspace_for(calls));
  queue_together(ctx, calls);
}

ModelInfo read_model_info(const std::filesystem::path& folder) { return info_of(read_config(folder)); }
ModelInfo read_model_info(const SyntheticModel& model) { return info_of(synthetic_config(model)); }

void check_tokens(const ModelInfo& model, std::span<const std::int32_t> tokens, Index length) {
  if (tokens.empty()) fail("a prompt needs at least one token");
  for (std::size_t i = 0; i < tokens.size(); ++i)
    if (tokens[i] < 0 || tokens[i] >= model.vocabulary)
      fail("the id {} at position {} is outside the vocabulary, 0 to {}", tokens[i], length + Index(i),
           model.vocabulary - 1);
  if (std::ssize(tokens) > model.context_limit - length)
    fail("a sequence of {} tokens is past the model's context limit of {} (max_position_embeddings)",
         length + std::ssize(tokens), model.context_limit);
}

Decoder::Decoder(Context& ctx, const std::filesystem::path& folder, const DecoderOptions& options)
    : state_(open_checkpoint(ctx, folder, options)) {}
Decoder::Decoder(Context& ctx, const SyntheticModel& model, const DecoderOptions& options)
    : state_(make_up(ctx, model, options)) {}
Decoder::Decoder(Decoder&&) noexcept = default;
Decoder& Decoder::operator=(Decoder&&) noexcept = default;
Decoder::~Decoder() = default;

Context& Decoder::context() const { return state_->ctx; }
const ModelInfo& Decoder::info() const { return state_->info; }
Index Decoder::bytes() const { return state_->arena.bytes(); }

void Decoder::forward(std::span<const Input> inputs, View logits, const LogitsObserver& observer) {
  state_->check(inputs, logits);
  std::vector<Index> lengths(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) lengths[i] = length(inputs[i].sequence);
  try {
    Appender{*state_, logits, observer}.run(inputs);
  } catch (...) {
    for (std::size_t i = 0; i < inputs.size(); ++i) state_->pages.resize(inputs[i].sequence, lengths[i]);
    throw;
  }
}

Index Decoder::length(Index sequence) const {
  state_->check_sequence("length", sequence);
  return state_->pages.length(sequence);
}

void Decoder::truncate(Index sequence, Index length) {
  state_->check_sequence("truncate", sequence);
  if (length < 0 || length > state_->pages.length(sequence))
    fail("truncate: length is {}; expected 0 to {}", length, state_->pages.length(sequence));
  state_->pages.resize(sequence, length);
}

void Decoder::stop() {
  const std::lock_guard lock{state_->request_mutex};
  state_->stopping = true;
  signal(state_->ctx, static_cast<std::uint32_t*>(state_->device.step.request.data()));
}

GenerationReport Decoder::report() const { return state_->report; }

void internal::observe_drafts(Decoder& decoder, DraftObserver observer) {
  state_of(decoder).on_draft = std::move(observer);
}

void internal::limit_resident(Decoder& decoder, Index workgroups, std::uint32_t patience) {
  state_of(decoder).stepper.limits = {patience, workgroups};
}

internal::LastStep internal::last_step(Decoder& decoder) {
  const Decoder::State& state = state_of(decoder);
  const Model::Activations& a = state.device.model.activations();
  return {state.stepper.logits(), a.selection, a.expert_ids};
}

}  // namespace ferry
