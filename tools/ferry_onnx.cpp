// ferry-onnx: runs an ONNX model on .npy files, or describes it.
#include <ferry/arithmetic.hpp>
#include <ferry/buffer.hpp>
#include <ferry/network.hpp>

#include <deque>

#include "lib/checkpoint/npy.hpp"
#include "offload/text.hpp"
#include "tools/common.hpp"

namespace {

using namespace ferry;
namespace fs = std::filesystem;

struct Arguments {
  std::string model, out, device = "auto";
  std::vector<std::string> inputs;
};

void describe_ports(const char* side, const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    std::string shape;
    for (const Index extent : port.shape.value_or(std::vector<Index>{}))
      shape += (shape.empty() ? "" : ", ") + (extent < 0 ? "*" : std::to_string(extent));
    fmt::print("{:<6} {}: {} {}\n", side, excerpt(port.name), name_of(port.type),
               port.shape ? "[" + shape + "]" : "of any shape");
  }
}

// A name may itself have an equals sign, so the longest that fits is taken.
std::vector<fs::path> input_files(const std::vector<Port>& ports, const std::vector<std::string>& given) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + excerpt(port.name);
  std::vector<fs::path> files(ports.size());
  for (const std::string& pair : given) {
    const Port* best = nullptr;
    for (const Port& port : ports)
      if (pair.starts_with(port.name + "=") && (!best || port.name.size() > best->name.size())) best = &port;
    if (!best) fail("--input {}: expected NAME=FILE, where the model's inputs are: {}", excerpt(pair), names);
    if (!std::exchange(files[best - ports.data()], pair.substr(best->name.size() + 1)).empty())
      fail("the input {} is given twice", excerpt(best->name));
  }
  for (std::size_t i = 0; i < ports.size(); ++i)
    if (files[i].empty()) fail("the input {0} is missing: add --input {0}=FILE.npy", excerpt(ports[i].name));
  return files;
}

// Exporters name outputs like paths.
fs::path output_file(const fs::path& folder, std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c == '/' || c < ' '; }, '_');
  return folder / (name + ".npy");
}

// Integers are converted where the port's type holds them.
ConstView upload_input(Context& ctx, const Port& port, const fs::path& file, std::deque<Buffer>& held) {
  const NpyArray array{file};
  const Shape flat{std::ssize(array.bytes) / size_of(array.type)};
  ctx.upload({array.bytes.data(), array.type, flat}, held.emplace_back(ctx, array.type, flat));
  const std::span wide{reinterpret_cast<const Index*>(array.bytes.data()),
                       array.type == Type::i64 ? std::size_t(flat[0]) : 0};
  const bool fits =
      port.type != Type::i32 || std::ranges::all_of(wide, [](Index value) { return value == std::int32_t(value); });
  if ((array.type == Type::i64 || array.type == Type::i32) && array.type != port.type && port.type != Type::boolean &&
      fits) {
    const View integers = held.back();
    copy(ctx, integers, held.emplace_back(ctx, port.type, flat));
  }
  const View& all = held.back();
  return array.shape.rank() == 0 ? all : View{all.data(), all.type(), array.shape, array.strides};
}

void run_model(Context& ctx, Network& network, const Arguments& arguments) {
  std::vector<fs::path> sources = input_files(network.inputs(), arguments.inputs), targets;
  std::deque<Buffer> held;
  std::vector<ConstView> inputs;
  inputs.reserve(sources.size());
  for (std::size_t i = 0; i < sources.size(); ++i)
    inputs.push_back(upload_input(ctx, network.inputs()[i], sources[i], held));
  const std::vector<Shape> shapes = network.output_shapes(inputs);
  std::vector<View> outputs;
  for (const Port& port : network.outputs()) {
    const Shape& shape = shapes[outputs.size()];
    outputs.push_back(
        held.emplace_back(ctx, port.type == Type::bf16 ? Type::f32 : port.type, shape.rank() > 0 ? shape : Shape{1}));
    targets.push_back(output_file(arguments.out, port.name));
  }
  sources.emplace_back(arguments.model);
  check_outputs_apart(targets, sources);
  network.run(inputs, outputs);

  fs::create_directories(arguments.out);
  std::deque<NpyWriter> files;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::string bytes(outputs[i].bytes(), '\0');
    ctx.download(outputs[i], {bytes.data(), outputs[i].type(), outputs[i].extents()});
    files.emplace_back(targets[i], outputs[i].type(), shapes[i]).append(bytes);
  }
  for (NpyWriter& file : files) file.finish();
  for (std::size_t i = 0; i < outputs.size(); ++i)
    fmt::print("{}: {} {}\n", targets[i].string(), name_of(outputs[i].type()), describe(shapes[i]));
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{
      "Runs an ONNX model on .npy files. With no inputs it describes the model, and says whether Ferry can run it.",
      "ferry-onnx"};
  Arguments arguments;
  app.add_option("model", arguments.model, "The model")->required()->type_name("MODEL.onnx");
  CLI::Option* out =
      app.add_option("--out", arguments.out, "Folder that gets NAME.npy for each output")
          ->type_name("DIR")
          ->check([](const std::string& name) { return name.empty() ? "the name is empty" : std::string{}; });
  app.add_option("--input", arguments.inputs, "One for each of the model's inputs")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->needs(out);
  app.add_option("--device", arguments.device, "auto, host or gpu:N (auto)")->type_name("DEVICE");
  tools::add_threads_option(app);
  return tools::run_program(app, argc, argv, [&] {
    const DeviceChoice choice = choose_device(arguments.device);
    Context ctx{choice.device};
    Network network{ctx, arguments.model};
    if (arguments.out.empty() || (arguments.inputs.empty() && !network.inputs().empty())) {
      describe_ports("input", network.inputs()), describe_ports("output", network.outputs());
      fmt::print("Ferry can run it.\n");
    } else {
      tools::announce(ctx, choice, arguments.device == "auto");
      run_model(ctx, network, arguments);
    }
    if (std::fflush(stdout) != 0) fail("standard output cannot be written");
    return 0;
  });
} catch (...) {
  return tools::kFailure;
}
