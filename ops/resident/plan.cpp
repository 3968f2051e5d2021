#include "ops/resident/plan.hpp"

#include <bit>
#include <utility>

#include "offload/context_state.hpp"
#include "ops/moe/tuned/route.hpp"
#include "ops/norm/tuned/norm_rows.hpp"
#include "ops/sampling/tuned/passes.hpp"
#include "ops/streams/tuned/arguments.hpp"

namespace ferry::resident {
namespace {

constexpr Index kFewBytes = 140 << 10;  // of a workgroup, under Room::some

Matrix matrices_of(Call& call, const std::string& name, const Weights& weights) {
  const Shape shape = weights.values.rank() == 2 ? Shape{kAny, kAny} : Shape{kAny, kAny, kAny};
  const Matrix m = check_matrix(call, name, weights, shape);
  if (is_in_spans(m.type)) {
    const char* reason = tuned::spans::Cuts::objection(m);
    call.require(!reason, "{} is {}: {}", name, name_of(m.type), reason ? reason : "");
    return m;
  }
  const Index slice = m.type == Type::bf16 ? 64 : m.type == Type::e4m3 ? 128 : 256;
  call.require(m.columns % slice == 0, "{} has {} columns of {}; expected a multiple of {}", name, m.columns,
               name_of(m.type), slice);
  call.require(m.type == Type::bf16 || std::has_single_bit(std::uint64_t(m.block.rows)),
               "{} has blocks of {} rows; expected a power of two", name, m.block.rows);
  return m;
}

}  // namespace

Plan::Plan(Context& ctx, std::byte* memory, const Control* control)
    : ctx_(ctx),
      call_(ctx, "resident"),
      control_(control),
      workers_(ctx.info().compute_units),
      multipliers_(workers_ - workers_ / 32),
      wave_width_(Call::state_of(ctx, "resident").backend->kernels.target.wave_width),
      carver_(memory) {}

View Plan::take(Type type, const Shape& shape) {
  const View array = carver_.take(type, shape);
  bytes_ = greater(bytes_, carver_.bytes());
  return array;
}

ConstView Plan::carved(const Carver& before, const Carver& after) {
  bytes_ = greater(bytes_, after.bytes());
  return {Carver{before}.take<std::byte>(0), Type::e8m0, {after.bytes() - before.bytes()}};
}

Stage& Plan::add_stage(const std::string& name, Kind kind, Index items, Ports ports) {
  call_.require(std::ssize(stages_) < kMostStages, "a step has more than {} stages", kMostStages);
  const bool urgent = kind != Kind::product && items <= spares();
  Stage& stage = stages_.emplace_back(Stage{kind, int(items),
                                            urgent ? int(multipliers_ + next_spare_ % (spares() - items + 1)) : 0,
                                            int(kind == Kind::meeting ? workers_ : multipliers_)});
  next_spare_ += urgent;
  names_.push_back(name);
  ports_.push_back(std::move(ports));
  return stage;
}

void Plan::product(const std::string& name, const ProductArguments& a) {
  const Matrix first = matrices_of(call_, name, a.weights),
               second = a.up.values ? matrices_of(call_, name, a.up) : first;
  call_.require(first.type == second.type, "{} has matrices of two types", name);
  call_.require(first.block.rows == second.block.rows && first.block.columns == second.block.columns,
                "{} has blocks of two sizes", name);
  const bool batched = a.out.rank() == 3;
  const auto in_bf16 = [](const ConstView& view) { return static_cast<const bf16*>(view.data()); };
  const auto in_f32 = [](const ConstView& view) { return static_cast<const float*>(view.data()); };
  Product p{.limit = a.limit,
            .gated = bool{a.up.values},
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
  const Index lent = a.room == Room::spare ? 0 : std::exchange(lent_, 0),
              few = ceil_div(first.rows * first.row_stride, kFewBytes);
  if (a.room == Room::some && lent == 0 && few <= multipliers_ / 2 && p.tokens == 1) lent_ = few;
  const Index workers = a.room == Room::spare ? greater<Index>(spares(), 1) : lent_ > 0 ? lent_ : multipliers_ - lent;
  const Index items = cut_product(p, first, second, workers, wave_width_);
  call_.require(p.spans.pieces <= 1 || p.terms == 1, "{} has rows of over 16384 columns", name);
  call_.require(items * p.groups < 1 << 30, "{} has too many tokens", name);
  Ports ports{
      {{a.ids, a.factors, a.addend, a.part}, {a.out}}, a.sharing == Sharing::gather ? View{} : a.out, {{}, a.ids}};
  if (const Parts unmerged = std::exchange(unmerged_, {}); unmerged.count > 0) {
    call_.require(a.x.data() == unmerged.out && first.type == Type::bf16 && batched, "{} cannot merge its input", name);
    p.x = unmerged.values, p.part_lse = unmerged.lse, p.parts = unmerged.count;
    ports.accesses.reads.push_back(unmerged.all);
  } else if (p.tile_shift == 0 && p.terms * p.pieces <= p.chunk_slots) {  // past that, tags would cost more than a flag
    ports.inputs[0] = a.x;
  } else {
    ports.accesses.reads.push_back(a.x);
  }
  add(name, Kind::product, p, items, std::move(ports));
  stages_.back().first_worker = int(a.room == Room::spare ? multipliers_ % workers_ : lent),
  stages_.back().most_workers -= int(lent);
}

void Plan::add_bias(const ConstView& out, const ConstView& bias) {
  auto stage = stages_.end();
  for (Index end = out.extent(1); end > 0;) {
    auto& p = const_cast<Product&>((--stage)->as<Product>());
    end -= p.rows, p.bias = bias.slice(0, end, p.rows).data(), p.bias_type = bias.type();
  }
}

void Plan::route(const std::string& name, const RouteCall& call) {
  add(name, Kind::route, tuned::routing::describe_route(call), call.logits.extent(0),
      {{{call.fixed.table ? call.fixed.tokens : ConstView{}}, {call.ids, call.weights}}, call.ids, {call.logits}});
}

void Plan::join_streams(const std::string& prefix, const StreamsCall& call) {
  namespace streams = tuned::streams;
  if (const Decline reason = streams::objection(call)) fail("resident: {}streams: {}", prefix, reason);
  streams::Streams p = streams::describe(call, true);
  if (!records_) records_ = take(Type::bf16, {p.tokens, p.record});
  p.records = static_cast<bf16*>(records_.data());
  add(prefix + "project streams", Kind::project_streams, p, p.blocks * ceil_div(p.tokens, p.run),
      {{{call.start ? call.y : call.mix}, {call.streams, records_}}, records_, {call.start ? ConstView{} : call.y}});
  add(prefix + "join streams", Kind::join_streams, p, p.tokens * p.parts(wave_width_),
      {{{}, {call.out}}, call.out, {records_}});
  if (!p.has_mix) return;
  unweighed_ = [=, this, mix = call.mix] {
    add(prefix + "weigh streams", Kind::weigh_streams, p, ceil_div(p.tokens, kWaves), {{{records_}, {mix}}});
  };
}

void Plan::weigh_streams() {
  if (unweighed_) std::exchange(unweighed_, {})();
}

void Plan::sample(const SampleCall& call) {
  Carver carver = carver_;
  tuned::drawing::for_each_pass(call, workers_, carver, [&](const tuned::drawing::Draw& pass, Index items) {
    add("sample", Kind::draw, pass, items, {{{call.logits}, {call.ids, carved(carver_, carver)}}});
  });
}

void Plan::look_up(const std::string& name, const NormCall& call) {
  if (is_gguf(call.x.type()) && !call.gain)
    return add(name, Kind::look_up_blocks, tuned::describe_blocks(call), call.ids.size(),
               {{{call.ids}, {call.residual}}});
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
