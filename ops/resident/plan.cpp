#include "ops/resident/plan.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "ops/attention/tuned/arguments.hpp"
#include "ops/attention/tuned/head_job.hpp"
#include "ops/attention/tuned/short_rows.hpp"
#include "ops/indexer/tuned/levels.hpp"
#include "ops/indexer/tuned/score.hpp"
#include "ops/moe/tuned/route.hpp"
#include "ops/norm/tuned/norm_rows.hpp"
#include "ops/sampling/tuned/passes.hpp"

namespace ferry::resident {
namespace {

constexpr Index kFewParts = 32;     // of MLA, which a product merges in one trip to memory
constexpr Index kFewestKeys = 128;  // that are worth a split of ordinary attention
constexpr int kMostHeadsInTurn = 3;

Matrix matrices_of(Call& call, const std::string& name, const Weights& weights) {
  const Shape shape = weights.values.rank() == 2 ? Shape{kAny, kAny} : Shape{kAny, kAny, kAny};
  const Matrix m = check_matrix(call, name, weights, shape);
  call.require(m.type != Type::f32, "{} has f32 weights, which bf16 does not hold exactly", name);
  call.require(!is_gguf(m.type), "{} is {}, which has no tuned kernels", name, name_of(m.type));
  const Index slice = m.type == Type::bf16 ? 64 : m.type == Type::e4m3 ? 128 : 256;
  call.require(m.columns % slice == 0, "{} has {} columns of {}; expected a multiple of {}", name, m.columns,
               name_of(m.type), slice);
  call.require(m.type == Type::bf16 || std::has_single_bit(std::uint64_t(m.block.rows)),
               "{} has blocks of {} rows; expected a power of two", name, m.block.rows);
  return m;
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

template <class Body>
void Plan::add(const std::string& name, Kind kind, const Body& body, Index items, Ports ports) {
  static_assert(sizeof(Body) <= sizeof(Stage::body) && std::is_trivially_copyable_v<Body>);
  call_.require(std::ssize(stages_) < kMostStages, "a step has more than {} stages", kMostStages);
  const bool urgent = kind != Kind::product && items <= spares();
  Stage& stage = stages_.emplace_back(Stage{kind, int(items),
                                            urgent ? int(multipliers_ + next_spare_ % (spares() - items + 1)) : 0,
                                            int(kind == Kind::meeting ? workers_ : multipliers_)});
  next_spare_ += urgent;
  std::memcpy(stage.body, &body, sizeof body);
  names_.push_back(name);
  ports_.push_back(std::move(ports));
}

void Plan::product(const std::string& name, const ProductArguments& a) {
  const Matrix first = matrices_of(call_, name, a.weights),
               second = a.up.values ? matrices_of(call_, name, a.up) : first;
  call_.require(first.block.rows == second.block.rows && first.block.columns == second.block.columns,
                "{} has blocks of two sizes", name);
  const bool batched = a.out.rank() == 3;
  const auto in_bf16 = [](const ConstView& view) { return static_cast<const bf16*>(view.data()); };
  const auto in_f32 = [](const ConstView& view) { return static_cast<const float*>(view.data()); };
  Product p{.gated = bool{a.up.values},
            .tokens = int(a.x.extent(0)),
            .batches = batched ? int(a.out.extent(1)) : 1,
            .terms = a.ids && !batched ? int(a.ids.extent(1)) : 1,
            .x = in_bf16(a.x),
            .gain = in_bf16(a.gain),
            .x_stride = int(a.x.stride(0)),
            .x_batch_stride = batched && a.x.rank() == 3 ? int(a.x.stride(1)) : 0,
            .eps = a.eps,
            .out = a.out.data(),
            .factors = in_f32(a.factors),
            .addend = in_bf16(a.addend),
            .part = in_f32(a.part),
            .bias = a.bias.data(),
            .out_type = a.out.type(),
            .bias_type = a.bias.type(),
            .out_stride = int(a.out.stride(0)),
            .out_batch_stride = batched ? int(a.out.stride(1)) : 0,
            .sharing = a.sharing,
            .exchange = a.sharing == Sharing::none ? 0 : ++exchanges_,
            .all_rows = int(a.out.extent(1)),
            .ids = static_cast<const std::int32_t*>(a.ids.data())};
  call_.require(greater(a.x.bytes(), a.out.bytes()) <= INT32_MAX, "{} has 2 GiB or more of rows", name);
  const Index lent = std::exchange(lent_, 0),
              items = cut_product(p, first, second, a.aside ? greater<Index>(spares(), 1) : multipliers_ - lent);
  call_.require(items * p.groups < 1 << 30, "{} has too many tokens", name);
  Ports ports{
      {{a.ids, a.factors, a.addend, a.part}, {a.out}}, a.sharing == Sharing::gather ? View{} : a.out, {{}, a.ids}};
  if (const Unmerged unmerged = std::exchange(unmerged_, {}); unmerged.count > 0) {
    call_.require(a.x.data() == unmerged.out && first.type == Type::bf16 && batched, "{} cannot merge its input", name);
    p.x = unmerged.parts, p.part_lse = unmerged.lse, p.parts = unmerged.count;
    ports.accesses.reads.push_back(unmerged.all);
  } else if (p.tile_shift == 0 && p.terms * p.pieces <= p.chunk_slots) {  // past that, tags would cost more than a flag
    ports.inputs[0] = a.x;
  } else {
    ports.accesses.reads.push_back(a.x);
  }
  add(name, Kind::product, p, items, std::move(ports));
  stages_.back().first_worker = int(a.aside ? multipliers_ % workers_ : lent), stages_.back().most_workers -= int(lent);
}

void Plan::add_bias(const ConstView& out, const ConstView& bias) {
  auto stage = stages_.end();
  for (Index end = out.extent(1); end > 0;) {
    auto& p = const_cast<Product&>((--stage)->as<Product>());
    end -= p.rows, p.bias = bias.slice(0, end, p.rows).data(), p.bias_type = bias.type();
  }
}

void Plan::route(const std::string& name, const RouteCall& call) {
  call_.require(call.routing.scoring != Scoring::sqrt_softplus && !call.fixed.table,
                "{} has a score or a table that no stage has", name);
  add(name, Kind::route, tuned::routing::describe_route(call), call.logits.extent(0),
      {{{}, {call.ids, call.weights}}, call.ids, {call.logits}});
}

void Plan::write_rows(const std::string& name, const RowJob& job, const RowTokens& tokens, Ports ports, Index room) {
  if (job.heads == 0) return;
  call_.require(tuned::is_short(job, tokens.count), "{} has rows of {} entries with {} pairs to turn", name, job.width,
                job.pairs);
  const Index all = tuned::short_waves(job), most = room * kWaves / tokens.count,
              waves = most > 0 ? lesser(all, most) : all;
  add(name, Kind::rows, Rows{job, tokens, int(waves), int(ceil_div(all, waves))},
      ceil_div(tokens.count * waves, kWaves), std::move(ports));
}

// The queries and the scores each have multipliers of their own, which can so get ready while they wait. If those are
// few, the next product goes on beside them.
void Plan::select(const std::string& prefix, const Indexer& x, const RowsCall& rows, const IndexerScratch& scratch,
                  const View& selection, Carver& carver) {
  const Index tokens = selection.extent(0);
  const Paging& paging = rows.tokens.paging;
  call_.require(scratch.scores.extent(0) == tokens, "the scores of {} tokens take too much room", tokens);
  call_.require(std::has_single_bit(unsigned(paging.page_size)) && paging.page_size >= 4,
                "pages have {} slots; expected a power of two from 4 up", paging.page_size);
  write_rows(prefix + "indexer queries", rows.jobs[3], rows.tokens, {{{}, {scratch.q}}, {}, {x.q}});
  const Index writers = stages_.back().items;
  stages_.back().first_worker = 0;
  auto scores = tuned::scoring::describe_scores({scratch.q, x.weights, x.cache, paging, x.scale, scratch.scores});
  scores.shares = int(clamp_index(multipliers_ / tokens, 1, ceil_div(scores.columns, 32 * kWaves)));
  add(prefix + "index_scores", Kind::scores, scores, tokens * scores.shares,
      {{{scratch.q, x.weights, x.cache}, {scratch.scores}}});
  stages_.back().cache = kind_of(x.cache);
  const Index busy = writers + tokens * scores.shares;
  stages_.back().first_worker = int(busy <= multipliers_ ? writers : 0);
  if (busy <= multipliers_ / 4) lent_ = busy;

  const Carver before = carver;
  tuned::selection::for_each_level({scratch.scores, {}, selection}, kSegment, carver,
                                   [&](tuned::selection::Select level) {
                                     level.paging = paging, next_spare_ = 0;
                                     add(prefix + "top_k", Kind::select, level, tokens * level.segments,
                                         {{{scratch.scores}, {selection, carved(before, carver)}}});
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
  write_rows(prefix + "latent", rows.jobs[0], rows.tokens, {{{}, {a.cache}}, {}, {a.keys}});
  if (indexer)
    write_rows(prefix + "indexer key", rows.jobs[2], rows.tokens,
               {{{}, {indexer->cache, scratch.visible}}, {}, {indexer->keys}});
  if (!out) return;
  if (selecting) select(prefix, *selecting, rows, scratch, selection, carver);
  absorb();
  const View rotary = a.q.slice(2, out.extent(2), a.q_rotary.extent(2));
  const Index taken = selecting ? lesser(rows.tokens.count, spares()) : 0;  // by the top-k
  write_rows(prefix + "rope", rows.jobs[1], rows.tokens, {{{}, {rotary}}, rotary, {a.q_rotary}}, spares() - taken);
  stages_.back().first_worker = stages_.back().items <= spares() - taken ? int(multipliers_ + taken) : 0;

  const Carver before = carver;
  const MlaCall mla{a.q, a.cache, selection ? check_slots(call_, selection, a.cache) : paging, a.scale, out, {}};
  const Index blocks = a.q.extent(0) * ceil_div(a.q.extent(1), tuned::attention::kNarrowHeads);
  const Index workers = lesser(multipliers_, blocks * greater(kFewParts, mla.paging.most_keys() / 128));
  const auto narrow = tuned::attention::describe_narrow(mla, workers, control_ ? control_->zeros : nullptr, carver);
  const ConstView parts = carved(before, carver);
  add(prefix + "mla", Kind::attend, narrow, blocks * narrow.workers,
      {{{a.cache, selection}, {narrow.workers == 1 ? out : parts}}, {}, {a.q.slice(2, 0, out.extent(2)), rotary}});
  stages_.back().cache = kind_of(a.cache);
  longest_walk_ = greater(longest_walk_, ceil_div(blocks, multipliers_) * mla.paging.most_keys() / narrow.workers);
  if (narrow.workers > 1) unmerged_ = {out.data(), parts, narrow.parts.out, narrow.parts.lse, narrow.workers};
}

// Each job has workgroups of its own. The spare ones can find their sines during the product before, which repays a few
// heads in turn.
void Plan::write_rows(const std::string& prefix, const GroupedHeads& a, const RowsCall& rows) {
  const auto waves_of = [](const RowJob& job, int each) { return job.blocks() * int(ceil_div(job.heads, each)); };
  const auto items_of = [&](const RowJob& job, int each) {
    return ceil_div(rows.tokens.count * waves_of(job, each), kWaves);
  };
  int each = 1;
  while (each <= kMostHeadsInTurn && items_of(rows.jobs[0], each) + 2 * items_of(rows.jobs[1], each) > spares()) ++each;
  Index first = multipliers_;
  if (each > kMostHeadsInTurn) each = 1, first = 0;
  const std::pair<const char*, ConstView> results[] = {{"queries", a.turned}, {"keys", a.keys}, {"values", a.values}};
  for (int j = 0; j < std::ssize(results); ++j) {
    const RowJob& job = rows.jobs[j];
    if (job.heads == 0) continue;
    add(prefix + results[j].first, Kind::any_rows, Rows{job, rows.tokens, waves_of(job, each), each},
        items_of(job, each), {{{a.projected}, {results[j].second}}});
    stages_.back().first_worker = int(std::exchange(first, first + stages_.back().items) % workers_);
  }
}

void Plan::attend(const std::string& prefix, const GroupedHeads& a, const Batch& batch, const View& out) {
  const GroupedCalls calls{call_, a, batch, out};
  write_rows(prefix, a, calls.rows);
  if (!out) return;
  tuned::heads::Job p;
  if (const Decline reason = describe_job(calls.heads, p)) fail("resident: {}attention: {}", prefix, reason);
  const Index group = p.heads / p.key_heads, rows = Index{p.queries} * p.heads;
  p.run = int(lesser<Index>(group, kMostHeads)), p.parts = int(ceil_div(group, p.run));
  p.tokens = 1, p.bands = p.queries, p.section = p.sources;
  const Index unsplit = Index{p.sources} * p.parts * p.bands;
  p.splits = int(clamp_index(multipliers_ / unsplit, 1, ceil_div(p.window, kFewestKeys)));
  Carver carver = carver_;
  p.records = carver.take<tuned::heads::Record>(rows * p.splits);
  const ConstView records = carved(carver_, carver);
  add(prefix + "attention", Kind::heads, p, unsplit * p.splits, {{{a.turned, a.keys, a.values}, {records}}});
  add(prefix + "join", Kind::join, p, ceil_div(rows, kJoinedRows), {{{records}, {out}}, out});
}

void Plan::sample(const SampleCall& call) {
  Carver carver = carver_;
  tuned::drawing::for_each_pass(call, workers_, carver, [&](const tuned::drawing::Draw& pass, Index items) {
    add("sample", Kind::draw, pass, items, {{{call.logits}, {call.ids, carved(carver_, carver)}}});
  });
}

void Plan::look_up(const std::string& name, const NormCall& call) {
  const Index hidden = call.x.extent(1);
  call_.require(hidden <= kMostHidden, "the hidden size is {}; expected at most {}", hidden, kMostHidden);
  call_.require(call.x.type() == Type::bf16, "{} has rows of {}; expected bf16", name, name_of(call.x.type()));
  add(name, Kind::look_up, tuned::describe_norm(call), call.ids ? call.ids.size() : call.x.extent(0),
      {{{call.ids ? call.ids : call.x}, {call.residual, call.out, call.second_out}}});
}

// Every workgroup has an item of the meeting, and comes to it after all of its others.
void Plan::end(const Ending& ending) {
  add("meeting", Kind::meeting, 0, workers_, {});
  add("advance", Kind::ending, ending, 1, {});
}

}  // namespace ferry::resident
