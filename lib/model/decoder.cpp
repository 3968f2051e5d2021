// Opening a decoder, and appending tokens to its sequences.
#include <ferry/elementwise.hpp>
#include <ferry/linear.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "lib/checkpoint/gguf.hpp"
#include "lib/model/load/inventory.hpp"
#include "lib/model/load/widths.hpp"
#include "lib/model/speculation.hpp"
#include "offload/call.hpp"
#include "offload/context_state.hpp"
#include "offload/numbers.hpp"

namespace ferry {
namespace {

ModelInfo info_of(const Config& config) {
  return {config.model_type, std::ssize(config.layers), config.vocabulary, config.context_limit, config.end_ids};
}

RoutingObserver on_host(const Config& config, const decltype(DecoderOptions::on_routing)& observer) {
  if (!observer) return {};
  const auto* experts = config.find<RoutedExpertsConfig>();
  return [routed = experts ? experts->count : 0, observer](Index layer, Context& ctx, const ConstView& ids) {
    std::vector<std::int32_t> host(ids.size());
    ctx.download(ids, {host.data(), ids.extents()});
    std::erase_if(host, [&](std::int32_t id) { return id >= routed; });
    observer(layer, host);
  };
}

std::vector<Arena> arenas_for(const Spread& spread) {
  std::vector<Arena> arenas;
  for (Index site = 0; site < spread.sites(); ++site) arenas.emplace_back(&spread.context(site));
  return arenas;
}

// What ranks must agree on.
std::uint64_t digest_of(std::span<const Decoder::Input> inputs, const Pages& pages) {
  Digest digest;
  for (const Decoder::Input& input : inputs) {
    digest.add(input.sequence, pages.length(input.sequence));
    for (const std::int32_t id : input.tokens) digest.add(id);
  }
  return digest.value;
}

// One call of `forward`.
class Appender {
 public:
  Appender(Decoder::State& state, const View& logits, const LogitsObserver& observer, const OnNotFinite& on_not_finite)
      : state_(state),
        ctx_(state.ctx),
        model_(state.device.model),
        logits_(logits),
        observer_(observer),
        on_not_finite_(on_not_finite) {}

  bool run(std::span<const Decoder::Input> inputs, const std::function<bool()>& stops) {
    for (const Decoder::Input& input : inputs) state_.own_last_page(input.sequence);
    if (state_.drafts > 0) complete_pending(state_, inputs);
    bool has_begun = false;
    for (const Decoder::Input& input : inputs) {
      state_.pages.write_ids(input.sequence, state_.pages.length(input.sequence), input.tokens);
      for (auto rest = input.tokens; !rest.empty();) {
        if (pieces_.empty() && std::exchange(has_begun, true) && stops()) return false;
        const Index count = std::min(state_.capacity.chunk - std::ssize(following_), std::ssize(rest));
        state_.pages.resize(input.sequence, state_.pages.length(input.sequence) + count);
        pieces_.push_back({input.sequence, state_.pages.length(input.sequence), rest.first(count)});
        for (Index i = 1; i <= count; ++i) following_.push_back(rest[std::min(i, std::ssize(rest) - 1)]);
        rest = rest.subspan(count);
        if (rest.empty()) last_rows_.push_back(std::ssize(following_) - 1);
        if (std::ssize(following_) == state_.capacity.chunk || &input == &inputs.back()) run_chunk();
      }
    }
    return true;
  }

 private:
  void run_chunk() {
    const auto described = state_.describe(pieces_, {last_rows_, following_});
    const Index tokens = described.chunk.tokens, ended = std::ssize(last_rows_);
    const ConstView states = model_.states(tokens), last_rows = described.lists[0];
    const auto layers = [&](const RoutingObserver& observer) {
      model_.embed(described.ids);
      model_.forward(described.chunk, observer);
      if (!logits_ || ended == 0) return;
      const View last_states = state_.device.last_states.slice(0, 0, ended);
      if (ended < tokens) embed(ctx_, states, last_rows, last_states);
      linear(ctx_, ended < tokens ? last_states : states, model_.head(), logits_.slice(0, 0, ended));
    };
    if (state_.routing_observer) {
      state_.spread.reserve_workspaces([&] { layers({}); });
      layers(state_.routing_observer);
    } else {
      state_.run_calls([&] { layers({}); });
    }
    if (on_not_finite_ && state_.config.selected_keys() > 0) check_finite(states);
    if (observer_) observe(states);
    if (state_.drafts > 0) {
      state_.run_calls([&] {
        for (Index i = 0; i < ended; ++i) keep_pending(state_, pieces_[i].sequence, last_rows.slice(0, i, 1));
        model_.embed_for_mtp(described.lists[1]);
        model_.fill_mtp(described.chunk);
      });
    }
    if (logits_) logits_ = logits_.slice(0, ended, logits_.extent(0) - ended);
    for (const Piece& piece : pieces_) state_.pages.release(piece.sequence);
    pieces_.clear(), last_rows_.clear(), following_.clear();
  }

  // An indexer never selects a key that is NaN, so the last token's logits would not show that an earlier one is lost.
  void check_finite(const ConstView& states) const {
    std::vector<std::byte> host(states.bytes());
    ctx_.download(states, {host.data(), states.type(), states.extents()});
    Index row = 0;
    for (const Piece& piece : pieces_)
      for (Index position = piece.end - std::ssize(piece.tokens); position < piece.end; ++position)
        if (!std::isfinite(read_activation(states.type(), host.data(), row++ * states.extent(1))))  // a norm spreads it
          on_not_finite_(piece.sequence, position);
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
  const OnNotFinite& on_not_finite_;
  // Of the chunk so far: the rows that end an input, and the token after each row's, or else its own.
  std::vector<Piece> pieces_;
  std::vector<std::int32_t> last_rows_, following_;
};

// Gives false if it was stopped.
bool recompute_if_lost(Decoder::State& state, Index sequence, const std::function<bool()>& stops) {
  if (!state.pages.is_lost(sequence)) return true;
  const auto held = state.pages.ids(sequence).first(state.pages.length(sequence));
  const std::vector<std::int32_t> ids{held.begin(), held.end()};
  const Decoder::Input input{sequence, ids};
  state.pages.resize(sequence, 0);
  return Appender{state, {}, {}, {}}.run({&input, 1}, stops);
}

// A state that one rank has made is dropped if another fails.
std::unique_ptr<Decoder::State> open_together(Group* group,
                                              const std::function<std::unique_ptr<Decoder::State>()>& open) {
  if (!group) return open();
  std::unique_ptr<Decoder::State> state;
  together(*group, [&] { state = open(); });
  return state;
}

// `weights` is a hash of them.
void require_one_model(const Spread& ranks, const Config& config, const DecoderOptions& options, std::size_t weights) {
  const auto* latent = config.find<LatentAttentionConfig>();
  const std::size_t eps = latent ? std::hash<float>{}(options.latent_norm_eps.value_or(latent->latent_norm_eps)) : 0;
  for (const auto& [what, digest] : {std::pair{"settings", config.digest + eps}, {"weights", weights}})
    if (const auto own = Index(digest >> 1); ranks.least(own) != -ranks.least(-own))
      fail("the ranks' models have different {}", what);
}

std::unique_ptr<Decoder::State> open_checkpoint(Context& ctx, const std::filesystem::path& folder,
                                                const DecoderOptions& options) {
  const Config config = read_config(folder);
  const TensorIndex tensors{folder};
  internal::check_weights(config, tensors);
  if (options.group) require_one_model(Spread{ctx, {}, options.group}, config, options, tensors.fingerprint());
  const auto loader = [&](Arena& arena, auto advance) {
    return Loader{tensors, config.fp8_block, arena, std::move(advance)};
  };
  auto state = std::make_unique<Decoder::State>(ctx, config, options, Source{folder.string(), loader});
  tensors.check_unchanged();
  return state;
}

std::unique_ptr<Decoder::State> make_up(Context& ctx, const SyntheticModel& model, const DecoderOptions& options) {
  const Config config = synthetic_config(model);
  if (options.group)
    require_one_model(Spread{ctx, {}, options.group}, config, options,
                      64 * model.seed + 2 * std::size_t(model.weights));
  RandomTensors tensors{model, config.find<RoutedExpertsConfig>() != nullptr, options.group != nullptr};
  const auto loader = [&](Arena& arena, auto advance) { return Loader{tensors, arena, std::move(advance)}; };
  return std::make_unique<Decoder::State>(ctx, config, options, Source{model.widths, loader});
}

}  // namespace

Context& outside_a_query(Context& ctx) {
  if (Call::state_of(ctx, "Decoder").workspace_query) fail("a decoder cannot be used during a workspace query");
  return ctx;
}

Decoder::State::State(Context& ctx, Config config_, const DecoderOptions& options, const Source& source)
    : ctx(outside_a_query(ctx)),
      spread(ctx, options.more_contexts, options.group),
      config(std::move(config_)),
      info(info_of(config)),
      cache_tokens(options.cache_tokens),
      drafts(options.drafts),
      routing_observer(on_host(config, options.on_routing)),
      should_stop(options.should_stop),
      arenas(arenas_for(spread)),
      device(load_model(config, options, spread, source, arenas)),
      capacity(device.capacity),
      pages(capacity),
      stepper(ctx, config, device.model, device.step, routing_observer),
      pending_lengths(options.sequences) {}

bool Decoder::State::append(std::span<const Input> inputs, const View& logits, const LogitsObserver& observer,
                            const std::function<bool()>& stops, const OnNotFinite& on_not_finite) {
  std::vector<Index> lengths;
  std::size_t recomputing = 0;
  const auto undo = [&] {
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      if (i == recomputing) pages.lose(inputs[i].sequence);
      cut_back(inputs[i].sequence, lengths[i]);
    }
  };
  bool whole = false;
  try {
    spread.together([&] {
      check("forward", inputs, logits);
      spread.require_same(digest_of(inputs, pages));
      for (const Input& input : inputs) lengths.push_back(pages.length(input.sequence));
      while (recomputing < inputs.size() && recompute_if_lost(*this, inputs[recomputing].sequence, stops))
        ++recomputing;
      whole = recomputing == inputs.size() && Appender{*this, logits, observer, on_not_finite}.run(inputs, stops);
    });
  } catch (...) {
    undo();
    throw;
  }
  if (!whole) undo();
  return whole;
}

void Decoder::State::restore(Index sequence) {
  const Index length = pages.length(sequence);
  try {
    recompute_if_lost(*this, sequence, [] { return false; });
  } catch (...) {
    pages.lose(sequence), pages.resize(sequence, length);
    throw;
  }
}

void Decoder::State::check_sequence(const char* op, Index sequence) const {
  if (sequence < 0 || sequence >= pages.sequences())
    fail("{}: there is no sequence {}; the decoder has {}", op, sequence, pages.sequences());
}

void Decoder::State::check_room(const char* op, Index tokens, std::span<const std::pair<Index, Index>> cuts) const {
  if (const Index all = pages.tokens_after(cuts) + tokens; all > cache_tokens)
    fail("{}: the caches would hold {} tokens, but cache_tokens is {}", op, all, cache_tokens);
}

// A sequence that is computed anew shares no page any more.
void Decoder::State::check(const char* op, std::span<const Input> inputs, const View& logits) const {
  check_files();
  std::vector<Index> named;
  std::vector<std::pair<Index, Index>> lost;
  Index tokens = 0;
  for (const Input& input : inputs) {
    check_sequence(op, input.sequence);
    check_tokens(info, input.tokens, pages.length(input.sequence));
    named.push_back(input.sequence);
    tokens += std::ssize(input.tokens);
    if (pages.is_lost(input.sequence)) lost.emplace_back(input.sequence, 0), tokens += pages.length(input.sequence);
  }
  std::sort(named.begin(), named.end());
  if (const auto twice = std::adjacent_find(named.begin(), named.end()); twice != named.end())
    fail("{}: sequence {} is named twice", op, *twice);
  check_room(op, tokens, lost);
  if (const Shape shape{std::ssize(inputs), info.vocabulary};
      logits && (logits.type() != Type::f32 || logits.extents() != shape))
    fail("forward: logits is {} {}; expected f32 {}", name_of(logits.type()), ferry::describe(logits.extents()),
         ferry::describe(shape));
}

Decoder::State::Described Decoder::State::describe(std::span<const Piece> pieces,
                                                   const std::vector<std::vector<std::int32_t>>& lists) {
  std::vector<std::int32_t> ids, starts{0}, lengths, table, window_table;
  Index longest = 0;
  for (const Piece& piece : pieces) {
    ids.insert(ids.end(), piece.tokens.begin(), piece.tokens.end());
    starts.push_back(std::ssize(ids));
    lengths.push_back(piece.end);
    longest = std::max(longest, piece.end);
  }
  const Index width = ceil_div(longest, kPageSize);
  for (const Piece& piece : pieces) {
    pages.append_row(piece.sequence, false, width, table);
    if (capacity.window > 0) pages.append_row(piece.sequence, true, width, window_table);
  }

  std::vector<std::int32_t> all;
  const auto place = [&](const std::vector<std::int32_t>& list) {
    all.insert(all.end(), list.begin(), list.end());
    return device.integers.slice(0, std::ssize(all) - std::ssize(list), std::ssize(list));
  };
  Described described{{std::ssize(ids),
                       {place(table).reshape({std::ssize(pieces), width}), place(lengths), place(starts)},
                       config.selects_among(longest)},
                      place(ids)};
  described.chunk.ids = described.ids;
  if (capacity.window > 0) described.chunk.window_table = place(window_table).reshape({std::ssize(pieces), width});
  for (const auto& list : lists) described.lists.emplace_back(place(list));
  ctx.upload({all.data(), {std::ssize(all)}}, device.integers.slice(0, 0, std::ssize(all)));
  return described;
}

// A smaller chunk may need more workspace, so each is asked about.
void Decoder::State::run_calls(const std::function<void()>& calls) {
  spread.reserve_workspaces(calls);
  spread.queue(calls);
}

std::string read_gguf_metadata(const std::filesystem::path& model) {
  return read_gguf(find_gguf(model).value_or(model), true)
      .metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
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
    fail("a sequence of {} tokens is past the model's context limit of {} (from max_position_embeddings)",
         length + std::ssize(tokens), model.context_limit);
}

Decoder::Decoder(Context& ctx, const std::filesystem::path& folder, const DecoderOptions& options)
    : state_(open_together(options.group, [&] { return open_checkpoint(ctx, folder, options); })) {}
Decoder::Decoder(Context& ctx, const SyntheticModel& model, const DecoderOptions& options)
    : state_(open_together(options.group, [&] { return make_up(ctx, model, options); })) {}
Decoder::Decoder(Decoder&&) noexcept = default;
Decoder& Decoder::operator=(Decoder&&) noexcept = default;
Decoder::~Decoder() = default;

Context& Decoder::context() const { return state_->ctx; }
const ModelInfo& Decoder::info() const { return state_->info; }
Type Decoder::type() const { return state_->device.model.type(); }

std::vector<Holding> Decoder::holdings() const {
  std::vector<Holding> holdings;
  for (const Arena& arena : state_->arenas) holdings.push_back({.bytes = arena.bytes()});
  for (const Layer& layer : state_->device.model.layers()) {
    const ExpertShare& share = layer.feed_forward.block->experts;
    const auto add = [&](Holding& holding, Index experts) {
      holding.experts += experts, holding.expert_bytes += experts * share.bytes_each;
    };
    holdings[layer.site].layers += layer.index < state_->info.layers;
    add(holdings[layer.site], share.own), add(holdings.back(), share.spilled);
  }
  return holdings;
}

void Decoder::forward(std::span<const Input> inputs, View logits, const LogitsObserver& observer) {
  const std::lock_guard lock{state_->turn};
  outside_a_query(state_->ctx);
  if (!state_->append(inputs, logits, observer, [&] { return state_->is_interrupted(); })) fail("forward: interrupted");
}

Index Decoder::length(Index sequence) const {
  const std::lock_guard lock{state_->turn};
  state_->check_sequence("length", sequence);
  return state_->pages.length(sequence);
}

void Decoder::truncate(Index sequence, Index length) {
  const std::lock_guard lock{state_->turn};
  state_->check_sequence("truncate", sequence);
  if (length < 0 || length > state_->pages.length(sequence))
    fail("truncate: length is {}; expected 0 to {}", length, state_->pages.length(sequence));
  state_->cut_back(sequence, length);
}

void Decoder::stop() {
  const std::lock_guard lock{state_->request_mutex};
  state_->stopping = true;
  signal(state_->ctx, static_cast<std::uint32_t*>(state_->device.step.request.data()));
}

GenerationReport Decoder::report() const {
  const std::lock_guard lock{state_->turn};
  return state_->report;
}

}  // namespace ferry
