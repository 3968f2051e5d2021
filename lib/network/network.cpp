#include <ferry/network.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "lib/network/lowering.hpp"
#include "lib/network/passes/rewriter.hpp"
#include "lib/network/plan.hpp"
#include "offload/call.hpp"
#include "offload/context_state.hpp"
#include "offload/files/file.hpp"
#include "offload/overlap.hpp"
#include "offload/replaced.hpp"

namespace ferry {

using network::Builder, network::Storage;

struct Network::State {
  static constexpr std::size_t kKept = 16;

  // A plan; or for a key with no outputs, their shapes alone.
  struct Known {
    std::vector<Index> key;
    std::vector<Shape> shapes;
    std::unique_ptr<network::Plan> plan;
  };

  State(Context& ctx, const std::filesystem::path& file)
      : ctx(ctx),
        host(Device::host(), {.threads = Call::state_of(ctx, "network").options.threads}),
        model(network::read_model(host, file)) {
    try {
      decides = network::check_model(model);
    } catch (const Error& error) {
      fail("{}: {}", file.string(), error.what());
    }
    values.resize(decides.size());
  }

  std::string in_callers_order(std::span<const Index> shape) const {
    std::vector<std::string> extents;
    for (const Index extent : shape) extents.push_back(extent < 0 ? "*" : std::to_string(extent));
    if (reversed) std::ranges::reverse(extents);
    return fmt::format("[{}]", fmt::join(extents, ", "));
  }

  void check_array(const char* side, const Port& port, const ConstView& view, bool widens) const {
    if (!view) fail("network: the {} \"{}\" is missing", side, excerpt(port.name));
    const auto is_real = [](Type type) { return type <= Type::f16 || type == Type::f64; };
    if (view.type() != port.type && !(is_real(view.type()) && is_real(port.type)) && !widens)
      fail("network: the {} \"{}\" is {}; expected {}", side, excerpt(port.name), name_of(view.type()),
           is_real(port.type) ? "f64, f32, bf16 or f16" : name_of(port.type));
    if (const Context::State& state = Call::state_of(ctx, "network"); !state.workspace_query)
      state.check_address("network", port.name, view);
  }

  void check_shape(const char* side, const Port& port, const ConstView& view, std::span<const Index> expected) const {
    const auto fits = [](Index wanted, Index extent) { return wanted < 0 || wanted == extent; };
    if (expected.empty() ? view.extents() != Shape{1} : !std::ranges::equal(expected, view.extents(), fits))
      fail("network: the {} \"{}\" has shape {}; expected {}", side, excerpt(port.name),
           in_callers_order(view.extents()), expected.empty() ? "[1]" : in_callers_order(expected));
  }

  void add_to_key(const ConstView& view) {
    key.insert(key.end(), {Index(view.type()), view.rank()});
    for (int d = 0; d < view.rank(); ++d)
      key.insert(key.end(), {view.extent(d), view.extent(d) > 1 ? view.stride(d) : 0});
  }

  void take_inputs(std::span<const ConstView> inputs) {
    const std::vector<Port>& ports = model.graph.inputs;
    if (inputs.size() != ports.size()) fail("network: {} inputs were given; expected {}", inputs.size(), ports.size());
    key.clear();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ConstView& view = inputs[i];
      check_array("input", ports[i], view, view.type() == Type::i32 && ports[i].type == Type::i64);
      if (ports[i].shape) check_shape("input", ports[i], view, *ports[i].shape);
      add_to_key(view);
      if (decides[i]) read_values(i, view);
    }
  }

  void read_values(std::size_t input, const ConstView& view) {
    const Index bytes = size_of(view.type());
    if (Call::state_of(ctx, "network").workspace_query)
      fail("network: a workspace query cannot read the input \"{}\"", excerpt(model.graph.inputs[input].name));
    std::vector<Index>& words = values[input];
    words.assign(view.size(), 0);
    const Index run = view.contiguous() ? view.size() : 1;
    for (Index i = 0; i < view.size(); i += run) {
      Index at = 0, rest = i;
      for (int d = view.rank() - 1; d >= 0; rest /= view.extent(d--)) at += rest % view.extent(d) * view.stride(d);
      ctx.download({static_cast<const std::byte*>(view.data()) + at * bytes, view.type(), {run}},
                   {reinterpret_cast<std::byte*>(words.data()) + i * bytes, view.type(), {run}});
    }
    key.insert(key.end(), words.begin(), words.end());
  }

  void take_outputs(std::span<const ConstView> inputs, std::span<const View> outputs) {
    const std::vector<Port>& ports = model.graph.outputs;
    if (outputs.size() != ports.size())
      fail("network: {} outputs were given; expected {}", outputs.size(), ports.size());
    const bool has_addresses = !Call::state_of(ctx, "network").workspace_query;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const auto meets = [&](const ConstView& other) { return has_addresses && overlap(outputs[i], other); };
      check_array("output", ports[i], outputs[i], outputs[i].type() == Type::i64 && ports[i].type == Type::i32);
      if (overlaps_itself(outputs[i]) || std::ranges::any_of(inputs, meets) ||
          std::ranges::any_of(outputs.first(i), meets))
        fail("network: the output \"{}\" overlaps itself or another array", excerpt(ports[i].name));
      add_to_key(outputs[i]);
    }
  }

  std::vector<network::Tensor> lower(Builder& b, std::span<const ConstView> inputs) {
    std::vector<network::Tensor> given;
    std::vector<std::string> shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = model.graph.inputs[i];
      const bool is_scalar = port.shape && port.shape->empty();
      network::Tensor t = b.port(Storage::input, int(i), inputs[i], is_scalar);
      if (decides[i]) {
        auto held = std::make_shared<Buffer>(host, t.type, Shape{t.size()});
        std::copy_n(reinterpret_cast<const std::byte*>(values[i].data()), held->bytes(),
                    static_cast<std::byte*>(held->data()));
        t = b.constant({held, t.shape});
      }
      given.push_back(b.cast(t, network::held_type(port.type)));
      shapes.push_back(fmt::format("\"{}\" {}", excerpt(port.name), in_callers_order(inputs[i].extents())));
    }
    try {
      return network::lower(b, model, given);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("network: it cannot run on {}: {}{}", inputs.empty() ? "no input" : fmt::to_string(fmt::join(shapes, ", ")),
           error.what(), reversed ? " (a node's shapes have the batch first)" : "");
    }
  }

  // For the key.
  Known& find(std::span<const ConstView> inputs, std::span<const View> outputs) {
    std::list<Known>& known = outputs.empty() ? known_shapes : plans;
    if (const auto found = std::ranges::find(known, key, &Known::key); found != known.end())
      return known.splice(known.begin(), known, found), known.front();
    Builder b{host, Call::state_of(ctx, "network").launch, 4 * model.constant_bytes + (Index{256} << 20)};
    const std::vector<network::Tensor> results = lower(b, inputs);
    Known made{key};
    for (const network::Tensor& t : results) made.shapes.push_back(t.shape);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      check_shape("output", model.graph.outputs[i], outputs[i], results[i].shape);
      if (is_integral(results[i].type) != is_integral(outputs[i].type()))
        fail("network: the output \"{}\" comes out as {}, which is not its declared type",
             excerpt(model.graph.outputs[i].name), name_of(results[i].type));
      b.copy(results[i], b.port(Storage::output, int(i), outputs[i], results[i].rank() == 0));
    }
    if (!outputs.empty()) {
      network::optimise(b);
      // The plan outlasts a query, so its constants must really be copied.
      const Replaced<Index*> no_query{Call::state_of(ctx, "network").workspace_query, nullptr};
      made.plan = std::make_unique<network::Plan>(ctx, std::move(b.program), residents);
    }
    if (known.size() == kKept) known.pop_back();
    residents.forget_unused();
    return known.emplace_front(std::move(made));
  }

  void clear_fault() {
    const std::int32_t none = 0;
    ctx.upload({&none, {1}}, fault);
  }

  void run(network::Plan& plan, std::span<const ConstView> inputs, std::span<const View> outputs) {
    Call call{ctx, "network"};
    const Index bytes = plan.info().scratch_bytes;
    if (bytes > scratch.size()) scratch = {}, scratch = Buffer{ctx, Type::e8m0, {bytes}};
    const bool checks = plan.has_indices() && !Call::state_of(ctx, "network").workspace_query;
    if (checks && !fault) fault = Buffer{ctx, Type::i32, {1}}, clear_fault();
    plan.bind(inputs, outputs, scratch.data());
    last = plan.info();
    call.run_portable(
        [&](const Launch& launch, Pass& pass) { plan.run(launch, pass, static_cast<std::int32_t*>(fault.data())); });
    std::int32_t faulted = 0;
    if (checks) ctx.download(fault, {&faulted, {1}});
    if (faulted)
      clear_fault(), fail("network: an index of a gather or a scatter is out of range; indices count from 0");
  }

  Context& ctx;
  Context host;  // folds constants, and holds them
  network::Model model;
  std::vector<bool> decides;               // for each input, whether its values are in the key
  std::vector<std::vector<Index>> values;  // and their bytes
  std::vector<Index> key;
  network::Residents residents;
  std::list<Known> plans, known_shapes;  // the latest first
  Buffer scratch, fault;
  PlanInfo last;
  bool reversed = false;
};

Network::Network(Context& ctx, const std::filesystem::path& file) : state_(std::make_unique<State>(ctx, file)) {}
Network::Network(Network&&) noexcept = default;
Network& Network::operator=(Network&&) noexcept = default;
Network::~Network() = default;

const std::vector<Port>& Network::inputs() const { return state_->model.graph.inputs; }
const std::vector<Port>& Network::outputs() const { return state_->model.graph.outputs; }
PlanInfo Network::last_plan() const { return state_->last; }
void Network::reverse_shapes_in_errors(bool reversed) { state_->reversed = reversed; }

std::vector<Shape> Network::output_shapes(std::span<const ConstView> inputs) {
  state_->take_inputs(inputs);
  return state_->find(inputs, {}).shapes;
}

void Network::run(std::span<const ConstView> inputs, std::span<const View> outputs) {
  state_->take_inputs(inputs);
  state_->take_outputs(inputs, outputs);
  state_->run(*state_->find(inputs, outputs).plan, inputs, outputs);
}

}  // namespace ferry
