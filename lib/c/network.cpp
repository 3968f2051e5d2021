// The C interface to networks.
#include <ferry/network.hpp>

#include "lib/c/arguments.hpp"

struct ferry_network {
  std::shared_ptr<ferry::c::Owned> context;
  ferry::Network network;
  std::vector<ferry::ConstView> inputs = {};  // kept, so that a call allocates nothing
  std::vector<ferry::View> outputs = {};
};

namespace ferry::c {
namespace {

constexpr std::int32_t kRowMajor = 0;

ferry_port port_in_c(const Port& port, std::optional<std::span<const Index>> shape) {
  ferry_port result{port.name.c_str(), port.type == Type::f32 ? FERRY_F32 : std::int32_t(port.type),
                    shape ? std::int32_t(shape->size()) : -1};
  if (shape) std::ranges::copy(*shape, result.extents);
  return result;
}

void give_port(const Arguments& a, const std::vector<Port>& ports, Index number, ferry_port* port) {
  const Port& own = ports[a.choice("number", number, std::ssize(ports) - 1)];
  a.given("port", port) = port_in_c(own, own.shape);
}

// A view of a column-major array has its dimensions in reverse.
template <class Array>
void take_views(const Arguments& a, const char* name, std::int32_t order, Index count, const ferry_view* views,
                std::vector<Array>& to) {
  to.clear();
  for (const ferry_view& given : a.list(name, views, count)) {
    Array& view = to.emplace_back(a.view(name, &given));
    for (int d = 0; order == FERRY_BATCH_FIRST && d < view.rank() / 2; ++d)
      view = view.transpose(d, view.rank() - 1 - d);
  }
}

ferry_network& with_inputs(const Arguments& a, ferry_network* network, std::int32_t order, Index count,
                           const ferry_view* inputs) {
  ferry_network& n = a.given("network", network);
  n.network.reverse_shapes_in_errors(order == FERRY_BATCH_LAST);
  take_views(a, "inputs", order, count, inputs, n.inputs);
  return n;
}

void give_shapes(const Arguments& a, ferry_network& n, std::int32_t order, Index count, ferry_port* outputs) {
  const std::vector<Shape> shapes = n.network.output_shapes(n.inputs);
  if (count != std::ssize(shapes)) fail("network: there is room for {} outputs; expected {}", count, shapes.size());
  for (Index i = 0; i < count; ++i) {
    ferry_port& port = a.list("outputs", outputs, count)[i] = port_in_c(n.network.outputs()[i], shapes[i]);
    if (order == FERRY_BATCH_LAST) std::reverse(port.extents, port.extents + port.rank);
  }
}

void run_network(const Arguments& a, ferry_network& n, std::int32_t order, Index count, const ferry_view* outputs) {
  take_views(a, "outputs", order, count, outputs, n.outputs);
  n.network.run(n.inputs, n.outputs);
}

}  // namespace
}  // namespace ferry::c

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_network_open(ferry_context* ctx, const char* file, ferry_network** network) {
  return enter(__func__, [&](const Arguments& a) {
    a.given("network", network) = nullptr;
    *network = new ferry_network{a.given("ctx", ctx).owned, Network{a.context(ctx), &a.given("file", file)}};
  });
}

void ferry_network_close(ferry_network* network) { delete network; }

ferry_status ferry_network_describe(const ferry_network* network, ferry_network_info* info) {
  return enter(__func__, [&](const Arguments& a) {
    const Network& n = a.given("network", network).network;
    const PlanInfo plan = n.last_plan();
    a.given("info", info) = {std::ssize(n.inputs()), std::ssize(n.outputs()), plan.steps, plan.scratch_bytes,
                             plan.live_bytes};
  });
}

ferry_status ferry_network_input(const ferry_network* network, int64_t number, ferry_port* port) {
  return enter(__func__,
               [&](const Arguments& a) { give_port(a, a.given("network", network).network.inputs(), number, port); });
}

ferry_status ferry_network_output(const ferry_network* network, int64_t number, ferry_port* port) {
  return enter(__func__,
               [&](const Arguments& a) { give_port(a, a.given("network", network).network.outputs(), number, port); });
}

ferry_status ferry_network_shapes(ferry_network* network, int64_t input_count, const ferry_view* inputs,
                                  int64_t output_count, ferry_port* outputs) {
  return enter(__func__, [&](const Arguments& a) {
    give_shapes(a, with_inputs(a, network, kRowMajor, input_count, inputs), kRowMajor, output_count, outputs);
  });
}

ferry_status ferry_network_run(ferry_network* network, int64_t input_count, const ferry_view* inputs,
                               int64_t output_count, const ferry_view* outputs) {
  return enter(__func__, [&](const Arguments& a) {
    run_network(a, with_inputs(a, network, kRowMajor, input_count, inputs), kRowMajor, output_count, outputs);
  });
}

ferry_status ferry_network_shapes_fortran(ferry_network* network, int32_t order, int64_t input_count,
                                          const ferry_view* inputs, int64_t output_count, ferry_port* outputs) {
  return enter("ferry_network_shapes", [&](const Arguments& a) {
    a.choice("order", order, 1, FERRY_BATCH_FIRST);
    give_shapes(a, with_inputs(a, network, order, input_count, inputs), order, output_count, outputs);
  });
}

ferry_status ferry_network_run_fortran(ferry_network* network, int32_t order, int64_t input_count,
                                       const ferry_view* inputs, int64_t output_count, const ferry_view* outputs) {
  return enter("ferry_network_run", [&](const Arguments& a) {
    a.choice("order", order, 1, FERRY_BATCH_FIRST);
    run_network(a, with_inputs(a, network, order, input_count, inputs), order, output_count, outputs);
  });
}
