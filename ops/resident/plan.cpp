#include "ops/resident/plan.hpp"

#include <bit>
#include <cstring>

#include "ops/attention/tuned/arguments.hpp"
#include "ops/indexer/tuned/levels.hpp"
#include "ops/indexer/tuned/score.hpp"
#include "ops/moe/tuned/route.hpp"
#include "ops/norm/tuned/norm_rows.hpp"
#include "ops/sampling/tuned/passes.hpp"

namespace ferry::resident {
namespace {

int exponent_of(Index power_of_two) { return std::countr_zero(std::uint64_t(power_of_two)); }

Matrix matrices_of(Call& call, const std::string& name, const Weights& weights) {
  const Shape shape = weights.values.rank() == 2 ? Shape{kAny, kAny} : Shape{kAny, kAny, kAny};
  const Matrix m = check_matrix(call, name, weights, shape);
  call.require(m.type != Type::f32, "{} has f32 weights, which bf16 does not hold exactly", name);
  const Index slice = m.type == Type::bf16 ? 64 : m.type == Type::e4m3 ? 128 : 256;
  call.require(m.columns % slice == 0, "{} has {} columns of {}; expected a multiple of {}", name, m.columns,
               name_of(m.type), slice);
  call.require(m.type == Type::bf16 || std::has_single_bit(std::uint64_t(m.block.rows)),
               "{} has blocks of {} rows; expected a power of two", name, m.block.rows);
  return m;
}

void describe_weights(Product& p, const Matrix& first, const Matrix& second) {
  p.values[0] = first.values, p.values[1] = second.values, p.scales[0] = first.scales, p.scales[1] = second.scales;
  p.matrix_stride = first.matrix_stride, p.scale_matrix_stride = first.scale_matrix_stride;
  p.row_stride = std::uint32_t(first.row_stride), p.scale_row_stride = std::uint32_t(first.scale_row_stride);
  p.width_shift = first.type == Type::bf16 ? 0 : first.type == Type::e4m3 ? 1 : 2;
  p.scale_row_shift = first.type == Type::e4m3 ? lesser(exponent_of(first.block.rows), 31) : 0;
  p.scale_slice_shift = first.type == Type::e4m3 ? lesser(exponent_of(first.block.columns / kSliceBytes), 31) : 0;
  p.rows = int(first.rows), p.columns = int(first.columns), p.matrices = int(first.count);
  p.inverse_columns = 1 / float(first.columns);
  p.pieces = int(ceil_div(2 * first.columns >> p.width_shift, kSlotBytes));
}

}  // namespace

Plan::Plan(Context& ctx, std::byte* memory, const Control* control)
    : call_(ctx, "resident"),
      control_(control),
      workers_(ctx.info().compute_units),
      multipliers_(workers_ - workers_ / 32),
      carver_(memory) {}

View Plan::take(Type type, const Shape& shape) {
  const View array{carver_.take<std::byte>(View{nullptr, type, shape}.bytes()), type, shape};
  bytes_ = greater(bytes_, carver_.bytes());
  return array;
}

ConstView Plan::carved(const Carver& before, const Carver& after) {
  bytes_ = greater(bytes_, after.bytes());
  return {Carver{before}.take<std::byte>(0), Type::e8m0, {after.bytes() - before.bytes()}};
}

// Weights that ids choose are copied once the `chooser` is written, and so before the stage's other needs are met.
template <class Body>
void Plan::add(const std::string& name, Kind kind, const Body& body, Index items, Accesses accesses,
               const ConstView& chooser) {
  static_assert(sizeof(Body) <= sizeof(Stage::body) && std::is_trivially_copyable_v<Body>);
  call_.require(std::ssize(stages_) < kMostStages, "a step has more than {} stages", kMostStages);
  const bool urgent = kind != Kind::product && items <= workers_ - multipliers_;
  Stage& stage = stages_.emplace_back(
      Stage{kind, int(items), urgent ? int(multipliers_ + next_spare_ % (workers_ - multipliers_ - items + 1)) : 0});
  next_spare_ += urgent;
  std::memcpy(stage.body, &body, sizeof body);
  names_.push_back(name);
  if (!control_) return;  // scratch has no addresses yet

  std::vector<int> needs = dependencies_.add(std::move(accesses), kind == Kind::ending);
  if (const int first = dependencies_.writer_of(chooser); first >= 0)
    std::erase(needs, first), needs.insert(needs.begin(), first);
  call_.require(std::ssize(needs) <= kMostNeeds, "{} waits for more than {} stages", name, kMostNeeds);
  for (std::size_t i = 0; i < needs.size(); ++i) stage.needs[i] = {needs[i], std::uint32_t(stages_[needs[i]].items)};
}

// As few rounds of items as shared memory allows, each with about one for every workgroup.
void Plan::cut_into_items(Product& p, Index workers, Index& items) {
  const int tile = p.ids || p.width_shift == 2 ? 1 : int(std::bit_ceil(unsigned(lesser(p.tokens, kMostTile))));
  const Index groups = ceil_div(p.tokens, tile) * p.batches, least = ceil_div(p.rows, 16 * kMostSums / tile >> p.gated);
  const Index parts = greater(least, round_up(groups * least, workers) / groups);
  p.tile_shift = exponent_of(tile);
  p.part_rows = int(ceil_div(p.rows, parts));
  p.parts = int(ceil_div(p.rows, p.part_rows));
  p.fragment_rows = int(ceil_div(p.part_rows, ceil_div(p.part_rows, 16)));
  p.chunk_slots = kXBytes / tile / kSlotBytes >> p.width_shift;
  items = groups * p.parts;
}

void Plan::product(const std::string& name, const ProductArguments& a) {
  const Matrix first = matrices_of(call_, name, a.weights),
               second = a.up.values ? matrices_of(call_, name, a.up) : first;
  call_.require(first.block.rows == second.block.rows && first.block.columns == second.block.columns,
                "{} has blocks of two sizes", name);
  const bool batched = a.out.rank() == 3;
  const auto in_bf16 = [](const ConstView& view) { return static_cast<const bf16*>(view.data()); };
  Product p{.gated = bool{a.up.values},
            .ids = static_cast<const std::int32_t*>(a.ids.data()),
            .factors = static_cast<const float*>(a.factors.data()),
            .batches = batched ? int(a.out.extent(1)) : 1,
            .terms = a.ids && !batched ? int(a.ids.extent(1)) : 1,
            .tokens = int(a.x.extent(0)),
            .x = in_bf16(a.x),
            .gain = in_bf16(a.gain),
            .eps = a.eps,
            .out_type = a.out.type(),
            .out = a.out.data(),
            .addends = {in_bf16(a.addends[0]), in_bf16(a.addends[1])},
            .x_stride = int(a.x.stride(0)),
            .x_batch_stride = batched && a.x.rank() == 3 ? int(a.x.stride(1)) : 0,
            .out_stride = int(a.out.stride(0)),
            .out_batch_stride = batched ? int(a.out.stride(1)) : 0};
  call_.require(greater(a.x.bytes(), a.out.bytes()) <= INT32_MAX, "{} has 2 GiB or more of rows", name);
  describe_weights(p, first, second);
  Index items = 0;
  cut_into_items(p, a.aside ? greater<Index>(workers_ - multipliers_, 1) : multipliers_, items);
  add(name, Kind::product, p, items, {{a.x, a.ids, a.factors, a.addends[0], a.addends[1]}, {a.out}}, a.ids);
  if (a.aside) stages_.back().first_worker = int(multipliers_ % workers_);
}

void Plan::route(const std::string& name, const RouteCall& call) {
  add(name, Kind::route, tuned::routing::describe_route(call), call.logits.extent(0),
      {{call.logits}, {call.ids, call.weights}});
}

void Plan::write_rows(const std::string& name, const RowJob& job, const RowTokens& tokens, Accesses accesses) {
  if (job.heads == 0) return;
  const int waves = job.waves_a_token(tokens.count);
  const Index items = ceil_div(tokens.count * waves, kWaves), spare = workers_ - multipliers_;
  add(name, Kind::rows, Rows{job, tokens, waves}, items <= 2 * spare ? lesser(items, spare) : items,
      std::move(accesses));
}

void Plan::select(const std::string& prefix, const Indexer& x, const Paging& paging, const IndexerScratch& scratch,
                  const View& selection, Carver& carver) {
  const Index tokens = selection.extent(0);
  call_.require(scratch.scores.extent(0) == tokens, "the scores of {} tokens take too much room", tokens);
  auto scores = tuned::scoring::describe_scores({scratch.q, x.weights, x.cache, paging, x.scale, scratch.scores});
  scores.shares = int(clamp_index(workers_ / tokens, 1, ceil_div(scores.columns, 16 * kWaves)));
  add(prefix + "index_scores", Kind::scores, scores, tokens * scores.shares,
      {{scratch.q, x.weights, x.cache}, {scratch.scores}});
  stages_.back().cache = kind_of(x.cache);
  const int segment = tuned::selection::kKeysAThread * kWaves * 32;
  const Carver before = carver;
  tuned::selection::for_each_level({scratch.scores, scratch.visible, selection, paging}, segment, carver,
                                   [&](const tuned::selection::Select& level) {
                                     add(prefix + "top_k", Kind::select, level, tokens * level.segments,
                                         {{scratch.scores, scratch.visible}, {selection, carved(before, carver)}});
                                   });
}

// Every layer's scratch lies in the same place.
void Plan::attend(const std::string& prefix, const Attention& a, const std::optional<Indexer>& indexer,
                  const Batch& batch, const View& selection, const View& out, const std::function<void()>& absorb) {
  Carver carver = carver_;
  const Paging paging = check_batch(call_, batch, a.q.extent(0), a.cache);
  const Indexer* selecting = indexer && selection ? &*indexer : nullptr;
  const IndexerScratch scratch{selecting, paging, carver};
  const RowsCall rows = input_rows(a, indexer, paging, scratch);
  write_rows(prefix + "latent", rows.jobs[0], rows.tokens, {{a.keys}, {a.cache}});
  if (indexer) {
    write_rows(prefix + "indexer key", rows.jobs[2], rows.tokens, {{indexer->keys}, {indexer->cache, scratch.visible}});
    write_rows(prefix + "indexer queries", rows.jobs[3], rows.tokens, {{indexer->q}, {scratch.q}});
  }
  add(prefix + "rope", Kind::rope, Rows{rows.jobs[1], rows.tokens}, rows.tokens.count,
      {{a.q_rotary}, {a.q.slice(2, out.extent(2), a.q_rotary.extent(2))}});
  absorb();
  if (selecting) select(prefix, *selecting, paging, scratch, selection, carver);

  const Carver before = carver;
  const MlaCall mla{a.q, a.cache, selection ? check_slots(call_, selection, a.cache) : paging, a.scale, out, {}};
  const auto narrow = tuned::attention::describe_narrow(mla, workers_, control_ ? control_->zeros : nullptr, carver);
  const ConstView parts = carved(before, carver);
  add(prefix + "mla", Kind::attend, narrow, Index{narrow.tokens} * narrow.workers * narrow.row_blocks,
      {{a.q, a.cache, selection}, {narrow.workers == 1 ? out : parts}});
  stages_.back().cache = kind_of(a.cache);
  if (narrow.workers == 1) return;
  auto merge = tuned::attention::merge_of(narrow);
  merge.blocks_a_job = int(clamp_index(workers_ / narrow.tokens, 1, narrow.heads));
  add(prefix + "merge", Kind::merge, merge, Index{narrow.tokens} * merge.blocks_a_job, {{parts}, {out}});
}

void Plan::sample(const SampleCall& call) {
  Carver carver = carver_;
  tuned::drawing::for_each_pass(call, workers_, carver, [&](const tuned::drawing::Draw& pass, Index items) {
    add("sample", Kind::draw, pass, items, {{call.logits}, {call.ids, carved(carver_, carver)}});
  });
}

void Plan::look_up(const ConstView& table, const ConstView& ids, const View& out) {
  call_.require(out.extent(1) <= kMostHidden, "the hidden size is {}; expected at most {}", out.extent(1), kMostHidden);
  add("embed", Kind::look_up, tuned::describe_norm({.x = table, .ids = ids, .residual = out}), ids.size(),
      {{ids}, {out}});
}

void Plan::end(const Ending& ending) { add("advance", Kind::ending, ending, 1, {}); }

}  // namespace ferry::resident
