#include "offload/call.hpp"

#include <algorithm>
#include <cmath>

#include "offload/context_state.hpp"
#include "offload/overlap.hpp"

namespace ferry {
namespace {

std::string describe_expected(const Shape& shape) {
  std::string text;
  for (const Index extent : shape) text += (text.empty() ? "" : ", ") + (extent == kAny ? "*" : std::to_string(extent));
  return "[" + text + "]";
}

std::string describe_expected(Call::Types types) {
  std::string text;
  for (const Type* type = types.begin(); type != types.end(); ++type)
    text.append(type == types.begin() ? "" : type + 1 == types.end() ? " or " : ", ").append(name_of(*type));
  return text;
}

bool same_elements(const ConstView& a, const ConstView& b) {
  bool same = a.data() == b.data() && a.type() == b.type() && a.extents() == b.extents();
  for (int d = 0; same && d < a.rank(); ++d) same = a.extent(d) == 1 || a.stride(d) == b.stride(d);
  return same;
}

}  // namespace

Context::State& Call::state_of(Context& ctx, const char* op) {
  if (!ctx.state_) fail("{}: the context has been moved from", op);
  return *ctx.state_;
}

Call::Call(Context& ctx, const char* op) : ctx_(ctx), state_(state_of(ctx, op)), op_(op) {}

void Call::reject(fmt::string_view format, fmt::format_args arguments) const {
  fail("{}: {}", op_, fmt::vformat(format, arguments));
}

void Call::positive(std::string_view name, float value) const {
  require(value > 0 && std::isfinite(value), "{} is {}; expected a positive finite number", name, value);
}

void Call::strided(std::string_view name, const ConstView& view, Types types, const Shape& shape) {
  if (!view) fail("{}: {} is missing; expected shape {}", op_, name, describe_expected(shape));
  if (!std::equal(shape.begin(), shape.end(), view.extents().begin(), view.extents().end(),
                  [](Index expected, Index actual) { return expected == kAny || expected == actual; }))
    fail("{}: {} has shape {}; expected {}", op_, name, describe(view.extents()), describe_expected(shape));
  if (std::find(types.begin(), types.end(), view.type()) == types.end())
    fail("{}: {} is {}; expected {}", op_, name, name_of(view.type()), describe_expected(types));
  if (!state_.workspace_query) state_.check_address(op_, name, view);
  Argument checked{std::string{name}, view};
  for (const Argument& earlier : arguments_)
    if (earlier.written) keep_apart(earlier, checked);
  arguments_.push_back(std::move(checked));
}

void Call::any_rank(std::string_view name, const ConstView& view, Types types) {
  require(bool(view), "{} is missing", name);
  strided(name, view, types, view.extents());
}

void Call::rows(std::string_view name, const ConstView& view, Types types, const Shape& shape) {
  strided(name, view, types, shape);
  if (const int last = view.rank() - 1; view.extent(last) > 1 && view.stride(last) != 1 && view.size() > 0)
    fail("{}: {} has strides {}; expected 1 in the last dimension", op_, name, describe(view.strides()));
}

void Call::dense(std::string_view name, const ConstView& view, Types types, const Shape& shape) {
  rows(name, view, types, shape);
  if (!view.contiguous()) fail("{}: {} has strides {}; expected it contiguous", op_, name, describe(view.strides()));
}

void Call::writes(std::string_view name, Aliases may_be) {
  Argument& output = arguments_.at(std::ranges::find(arguments_, name, &Argument::name) - arguments_.begin());
  output.written = true, output.may_be = may_be;
  if (overlaps_itself(output.view))
    fail("{}: {} overlaps itself, with shape {} and strides {}", op_, name, describe(output.view.extents()),
         describe(output.view.strides()));
  for (const Argument& other : arguments_)
    if (&other != &output) keep_apart(output, other);
}

void Call::output_rows(std::string_view name, const ConstView& view, Types types, const Shape& shape, Aliases may_be) {
  rows(name, view, types, shape);
  writes(name, may_be);
}

void Call::output_dense(std::string_view name, const ConstView& view, Types types, const Shape& shape, Aliases may_be) {
  dense(name, view, types, shape);
  writes(name, may_be);
}

void Call::keep_apart(const Argument& output, const Argument& other) const {
  if (state_.workspace_query || !overlap(output.view, other.view)) return;
  require(std::ranges::count(output.may_be, other.name) > 0 && same_elements(output.view, other.view), "{} overlaps {}",
          output.name, other.name);
}

const Launch& Call::launch() const { return state_.launch; }

bool Call::claim(Index workspace) const {
  if (std::ranges::any_of(arguments_, &Argument::written) &&
      std::ranges::none_of(arguments_, [](const Argument& a) { return a.written && a.view.size() > 0; }))
    return false;
  if (state_.workspace_query) {
    *state_.workspace_query = std::max(*state_.workspace_query, workspace);
    return false;
  }
  if (workspace > state_.workspace_bytes)
    throw WorkspaceTooSmall{
        fmt::format("{}: needs a workspace of {}, but the context has {}; call reserve_workspace first", op_,
                    describe_bytes(workspace), describe_bytes(state_.workspace_bytes))};
  if (!state_.owns_workspace)
    for (const Argument& argument : arguments_)
      keep_apart({"the workspace", {state_.workspace, Type::e8m0, {workspace}}}, argument);
  return true;
}

void Call::compose(const std::function<void(Carver&)>& steps) const {
  Carver counter;
  const auto of_steps = [&] { return round_up(ctx_.workspace_for([&] { steps(counter = Carver{}); }), 256); };
  Index inner = of_steps();
  // Steps that can do with less must leave room for the arrays between them.
  const struct Limit {
    ~Limit() { now = before; }
    Index &now, before;
  } limit{state_.room_limit, state_.room_limit};
  if (const Index left = state_.room() - counter.bytes(); inner > left)
    limit.now = left - left % 256, inner = of_steps();
  if (!claim(inner + counter.bytes())) return;
  const Range range{state_.ranges, op_};
  Carver carver{state_.workspace + inner};
  steps(carver);
}

bool Call::run_vendor(const BlasGemm& product) {
  if (!state_.blas || state_.options.kernels == Kernels::portable) return false;
  if (!claim(0)) return true;
  const BackendScope scope{*state_.backend};
  const Range range{state_.ranges, op_};
  state_.blas->gemm(product, pass(true).stream);
  if (!state_.queue()) state_.backend->wait(nullptr);
  record({.vendor = true});
  return true;
}

Pass Call::pass(bool launches) const {
  return {state_.options.stream.value_or(nullptr),
          state_.info.compute_units,
          state_.options.activations,
          state_.counters,
          Carver{launches ? state_.workspace : nullptr},
          launches,
          state_.room(),
          state_.launch.fast_f64,
          state_.options.kernels == Kernels::tuned,
          false,
          false,
          state_.backend.get(),
          state_.options.kernels == Kernels::portable};
}

void Call::run_passes(const std::function<void(Pass&)>& kernel) {
  if (!state_.backend->runs_portable())
    throw NoKernel{fmt::format("{}: the {} has no kernel for {}{}", op_, state_.info.name,
                               declined_ ? "these arguments: " : "this operator", declined_ ? declined_ : "")};
  Pass sizing = pass(false), launching = pass(true);
  kernel(sizing);
  if (!claim(sizing.carver.bytes())) return;
  Backend& backend = *state_.backend;
  const BackendScope scope{backend};
  const Range range{state_.ranges, op_};
  if (backend.queues_portable()) {
    const std::optional<void*> stream = state_.queue();
    backend.queue_portable(stream, [&] { kernel(launching); });
    if (stream && !state_.queued && !backend.capturing(*stream)) backend.wait(*stream);
  } else {
    state_.drain(op_);
    kernel(launching);
  }
  record({.int8_activations = launching.int8_activations});
}

bool Call::run_candidates(const char* tag, const void* arguments, const std::function<FirstUse()>& first_use) {
  if (state_.options.kernels == Kernels::portable && state_.backend->runs_portable()) return false;
  for (const Candidate& candidate : state_.backend->kernels.candidates) {
    if (candidate.tag != tag) continue;
    Pass sizing = pass(false), launching = pass(true);
    if (declined_ = candidate.run(sizing, arguments); declined_) continue;
    if (!claim(sizing.carver.bytes())) return true;
    if (state_.checks_first_use && !sizing.plain) check(first_use(), sizing.fp8_activations);
    const BackendScope scope{*state_.backend};
    const Range range{state_.ranges, op_};
    candidate.run(launching, arguments);
    if (!state_.queue()) state_.backend->wait(nullptr);
    record({.tuned = !sizing.portable, .fp8_activations = sizing.fp8_activations});
    return true;
  }
  if (declined_ && !portable_allowed_ && state_.options.kernels == Kernels::tuned)
    fail("{}: the tuned kernel declines these arguments: {}", op_, declined_);
  return false;
}

void Call::record(KernelUse kind) {
  kind.op = op_;
  auto& kernels = state_.kernels;
  auto use = std::find_if(kernels.begin(), kernels.end(), [&](const KernelUse& kernel) {
    return kernel.tuned == kind.tuned && kernel.op == op_ && kernel.fp8_activations == kind.fp8_activations &&
           kernel.vendor == kind.vendor && kernel.int8_activations == kind.int8_activations;
  });
  if (use == kernels.end()) use = kernels.insert(use, kind);
  ++use->calls;
  state_.last_kernel = use - kernels.begin();
}

}  // namespace ferry
