#include "lib/model/load/loading.hpp"

#include <algorithm>
#include <cmath>

#include "offload/call.hpp"
#include "offload/context_state.hpp"

namespace ferry {
namespace {

// Each chunk reads nearly all experts, so the tuned kernels get long ones where there is room.
constexpr Index kChunkTokens = 512, kLongChunkTokens = 4096;
constexpr Index kObservedRows = 64, kStepRows = 256, kMostDrafts = 15;

Capacity capacity_for(const Config& config, const DecoderOptions& options) {
  if (options.type && options.type != Type::f32 && options.type != Type::bf16)
    fail("Decoder: type is {}; expected f32 or bf16", name_of(*options.type));
  if (const auto eps = options.latent_norm_eps; eps && !(*eps > 0 && std::isfinite(*eps)))
    fail("Decoder: latent_norm_eps is {}; expected a positive finite number", *eps);
  if (options.sequences < 1 || options.sequences > 1 << 20)
    fail("Decoder: sequences is {}; expected 1 to 2^20", options.sequences);
  constexpr Index kMostTokens = INT32_MAX - (kPageSize << 21);
  if (options.cache_tokens < 1 || options.cache_tokens > kMostTokens)
    fail("Decoder: cache_tokens is {}; expected 1 to {}", options.cache_tokens, kMostTokens);
  if (options.drafts < 0 || options.drafts > kMostDrafts)
    fail("Decoder: drafts is {}; expected 0 to {}", options.drafts, kMostDrafts);
  // Each sequence may leave most of a page unused.
  return {std::min(std::max(options.cache_tokens, 1 + options.drafts), kChunkTokens),
          std::min(options.cache_tokens, config.context_limit), options.sequences,
          ceil_div(options.cache_tokens, kPageSize) + options.sequences - 1, config.window()};
}

// The sequences that share a step.
Index step_sequences(const DecoderOptions& options, const Capacity& capacity) {
  return std::min(options.sequences, std::min(capacity.chunk, kStepRows) / (1 + options.drafts));
}

// Sizes that overflow stay large, and can still be added.
Index bounded(Index bytes) { return lesser(bytes, Index{1} << 56); }

class Planner {
 public:
  Planner(const Config& config, const DecoderOptions& options, const Spread& spread, const Source& source)
      : c_(config), options_(options), spread_(spread), source_(source), limits_(options.memory_limits) {
    if (std::ssize(limits_) > spread.sites() || std::ranges::any_of(limits_, [](Index bytes) { return bytes < 0; }))
      fail("Decoder: memory_limits must have at most one entry for each of the {} devices, and none negative",
           spread.sites());
    limits_.resize(spread.sites());
    for (Index site = 0; site < spread.sites(); ++site) free_.push_back(spread.context(site).free_memory());
  }

  DeviceModel load(std::span<Arena> arenas) {
    Capacity capacity = capacity_for(c_, options_);
    if (const Group* group = spread_.group()) placement_ = {true, group->rank(), group->size()};
    if (spread_.sites() > 1) spread_layers(count_weights(), capacity);
    Model counted = count_weights();
    if (const std::string why = shortage(counted, capacity, false); !why.empty())
      throw OutOfMemory{fmt::format("{}: the model does not fit on the {}", source_.name, why)};
    Capacity longer = capacity;
    longer.chunk = spread_.context(0).has_tuned_kernels() ? std::min(options_.cache_tokens, kLongChunkTokens) : 0;
    while (longer.chunk > kChunkTokens && !shortage(counted, longer, true).empty()) longer.chunk /= 2;
    if (longer.chunk > kChunkTokens) capacity = longer;
    capacity.chunk = spread_.least(capacity.chunk);

    Index done = 0, total = 0;
    for (const Arena& arena : counted_) total += arena.bytes();
    const auto advance = [&](Index bytes) {
      if (options_.should_stop && options_.should_stop()) fail("{}: loading was interrupted", source_.name);
      if (options_.progress) options_.progress(done += bytes, total);
    };
    Model model = read_weights(arenas, advance);
    return {allocate(model, capacity, arenas), std::move(model)};
  }

 private:
  Model read_weights(std::span<Arena> arenas, const std::function<void(Index)>& advance = {}) const {
    std::vector<Loader> loaders;
    for (Arena& arena : arenas) loaders.push_back(source_.loader(arena, advance));
    return {c_, options_, placement_, loaders, activation_type(options_, spread_.context(0))};
  }

  Model count_weights() {
    counted_.clear();
    for (Index site = 0; site < spread_.sites(); ++site) counted_.push_back(Arena::counting_for(spread_.context(site)));
    return read_weights(counted_);
  }

  DecoderArrays allocate(Model& model, const Capacity& capacity, std::span<Arena> arenas) const {
    model.allocate(spread_, arenas, capacity);
    return {c_, options_, capacity, model.type(), arenas[0]};
  }

  // The largest chunk stands for all in the estimate of the workspace.
  Chunk largest(const Capacity& capacity) const {
    const ConstView table{nullptr, Type::i32, {1, ceil_div(capacity.longest, kPageSize)}};
    return {.tokens = capacity.chunk,
            .batch = {table, {nullptr, Type::i32, {1}}},
            .selects = c_.selects_among(capacity.longest),
            .ids = {nullptr, Type::i32, {capacity.chunk}}};
  }

  // What a site has for the model, once its workspace has this size. With a `margin`, a sixteenth stays free.
  Index room(Index site, Index workspace, bool margin) const {
    const Index growth = greater<Index>(workspace - spread_.context(site).workspace_size(), 0);
    const Index free = bounded(free_[site] - (margin ? free_[site] / 16 : 0)) - growth;
    return limits_[site] > 0 ? lesser(limits_[site], free) : free;
  }

  // Empty if all fits.
  std::string shortage(Model& model, const Capacity& capacity, bool margin) const {
    std::vector<Arena> rest(spread_.sites());
    allocate(model, capacity, rest);
    const auto workspaces = spread_.workspaces_for([&] { model.forward(largest(capacity)); });
    for (Index site = 0; site < spread_.sites(); ++site) {
      const Index weights = bounded(counted_[site].bytes()), bytes = weights + bounded(rest[site].bytes());
      if (const Index has = room(site, workspaces[site], margin); bytes > 0 && bytes > has)
        return fmt::format("{}: {} are needed, of which the weights take {}, and {} are {}",
                           spread_.context(site).info().name, describe_bytes(bytes), describe_bytes(weights),
                           describe_bytes(greater<Index>(has, 0)), has == limits_[site] ? "allowed" : "free");
    }
    return {};
  }

  // Only its rank among the kinds of device, which no timing can change: the host's is 0.
  int speed_of(Index site) const {
    Context& ctx = spread_.context(site);
    const Backend& backend = *Call::state_of(ctx, "Decoder").backend;
    return !ctx.device().is_gpu() ? 0 : backend.is_software() ? 1 : backend.is_integrated() ? 2 : 3;
  }

  // Sizes are taken from the model as it would be on the first site. Its arrays besides the layers stand for any
  // site's.
  void spread_layers(Model model, const Capacity& capacity) {
    std::vector<Arena> rest(spread_.sites());
    allocate(model, capacity, rest);
    std::vector<LayerSize> layers;
    Index arrays = bounded(rest[0].bytes()), ends = bounded(counted_[0].bytes()), experts = 0;
    const Index all = arrays + ends;
    for (const Layer& layer : model.layers()) {
      const ExpertShare& share = layer.feed_forward.block->experts;
      layers.push_back({layer.bytes - share.own * share.bytes_each + layer.cache_bytes, share.bytes_each});
      arrays -= layer.cache_bytes, ends -= layer.bytes, experts = greater(experts, share.own);
    }
    std::vector<Index> rooms;
    std::string offers;
    for (Index site = 0; site < spread_.sites(); ++site) {
      Context& ctx = spread_.context(site);
      const Spread alone{ctx};
      Arena unused;
      model.allocate(alone, {&unused, 1}, capacity);
      const Index has = room(site, ctx.workspace_for([&] { model.forward(largest(capacity)); }), true);
      const Index left = has - arrays - (site == 0 ? ends : 0);
      rooms.push_back(left < -model.scratch_bytes() ? left : greater<Index>(left, 0));
      offers += fmt::format("; the {} has room for {}", ctx.info().name, describe_bytes(greater<Index>(has, 0)));
    }
    const auto placed = place_layers(std::span{layers}.first(c_.layers.size()),
                                     options_.drafts > 0 ? std::optional{layers.back()} : std::nullopt, experts, rooms,
                                     speed_of(spread_.sites() - 1) < greater(speed_of(0), 1));
    if (!placed)
      throw OutOfMemory{fmt::format(
          "{}: the model does not fit on these devices: it takes {}, of which {} must be on "
          "the first{}",
          source_.name, describe_bytes(all), describe_bytes(arrays + ends - model.scratch_bytes()), offers)};
    placement_ = *placed;
  }

  const Config& c_;
  const DecoderOptions& options_;
  const Spread& spread_;
  const Source& source_;
  std::vector<Index> limits_, free_;
  Placement placement_;
  std::vector<Arena> counted_;  // with the weights under that placement
};

}  // namespace

DecoderArrays::DecoderArrays(const Config& config, const DecoderOptions& options, Capacity capacity, Type type,
                             Arena& arena)
    : capacity(capacity),
      step(arena, config, capacity, step_sequences(options, capacity) * (1 + options.drafts),
           step_sequences(options, capacity)) {
  const Index pieces = std::min(options.sequences, capacity.chunk);
  integers = arena.take(Type::i32, {2 * capacity.chunk + 1 + pieces * (4 + capacity.table_entries())});
  last_states = arena.take(type, {pieces, config.hidden});
  observed = arena.take(Type::f32, {std::min(kObservedRows, capacity.chunk), config.vocabulary});
  pending = arena.take(type, {options.drafts > 0 ? options.sequences : 0, config.streams() * config.hidden});
}

DeviceModel load_model(const Config& config, const DecoderOptions& options, const Spread& spread, const Source& source,
                       std::span<Arena> arenas) {
  return Planner{config, options, spread, source}.load(arenas);
}

}  // namespace ferry
