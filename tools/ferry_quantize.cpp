// ferry-quantize: a checkpoint in, the same with 4-bit experts out.
#include <ferry/decoder.hpp>

#include "lib/model/config.hpp"
#include "lib/quantize/job.hpp"
#include "offload/text.hpp"
#include "tools/common.hpp"
#include "tools/run/progress_bar.hpp"
#include "tools/run/token_list.hpp"

namespace {

using namespace ferry;

struct Arguments {
  std::string model, out, experts, rest, mlps, method, calibration, device = "auto";
  bool overwrite = false;
};

void declare(CLI::App& app, Arguments& arguments) {
  const auto named = [](const std::string& name) { return name.empty() ? "the name is empty" : std::string{}; };
  app.add_option("--model", arguments.model, "Folder of a checkpoint in safetensors")->required()->type_name("DIR");
  app.add_option("--out", arguments.out, "Folder for the new one")->required()->type_name("DIR")->check(named);
  app.add_option("--experts", arguments.experts, "The format of the routed experts")
      ->required()
      ->check(CLI::IsMember({"mxfp4"}));
  app.add_option("--rest", arguments.rest, "The format of the other projections (keep)")
      ->check(CLI::IsMember({"keep", "fp8"}));
  app.add_option("--mlps", arguments.mlps,
                 "bf16 keeps FP8 out of the dense, shared and MTP MLPs, as SGLang needs (rest)")
      ->check(CLI::IsMember({"rest", "bf16"}));
  app.add_option("--calibration", arguments.calibration, "Token ids of typical text")->type_name("FILE")->check(named);
  app.add_option("--method", arguments.method, "How scales are chosen (weighted with --calibration, else even)")
      ->check(CLI::IsMember({"floor", "even", "round-up", "search", "weighted"}));
  app.add_flag("--overwrite", arguments.overwrite,
               "Replace a checkpoint that Ferry wrote in --out, once the new one is complete");
  app.add_option("--device", arguments.device, "auto, host or gpu:N (auto)")->type_name("DEVICE");
  tools::add_threads_option(app);
  app.callback([&arguments] {
    const bool calibrated = !arguments.calibration.empty();
    if (arguments.method.empty()) arguments.method = calibrated ? "weighted" : "even";
    if (calibrated != (arguments.method == "weighted"))
      throw CLI::ValidationError{"--method " + arguments.method,
                                 calibrated ? "takes no --calibration" : "needs --calibration"};
  });
}

ScaleRule rule_of(const std::string& method) {
  if (method == "floor") return ScaleRule::floor;
  if (method == "even") return ScaleRule::even;
  return method == "round-up" ? ScaleRule::round_up : ScaleRule::least_error;
}

// One stream, which is cut into short sequences, so no context limit applies.
std::vector<std::int32_t> read_calibration(const std::string& path, Index vocabulary) {
  std::vector<std::int32_t> tokens;
  for (const auto& list : tools::read_tokens(path, tools::Lines::one_stream))
    tokens.insert(tokens.end(), list.begin(), list.end());
  try {
    check_tokens({.vocabulary = vocabulary, .context_limit = std::ssize(tokens)}, tokens);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
  return tokens;
}

int run(const Arguments& arguments) {
  const Config model = read_model_config(arguments.model);
  quantizer::Job job{.model = arguments.model,
                     .out = arguments.out,
                     .calibration_file = arguments.calibration,
                     .method = arguments.method,
                     .rule = rule_of(arguments.method),
                     .rest_fp8 = arguments.rest == "fp8",
                     .wide_mlps = arguments.mlps == "bf16",
                     .overwrite = arguments.overwrite};
  if (!arguments.calibration.empty()) job.calibration = read_calibration(arguments.calibration, model.vocabulary);
  const DeviceChoice choice = choose_device(arguments.device);
  Context ctx{choice.device};
  tools::announce(ctx, choice, arguments.device == "auto");
  fmt::print(stderr, "model: {}, {} layers; method: {}\n", model.model_type, model.layers.size(), job.method);

  std::optional<tools::ProgressBar> bar;
  job.notice = [&](const std::string& text) {
    bar.reset();  // ends its line
    fmt::print(stderr, "note: {}\n", text);
  };
  job.progress = [&](Index done, Index total) {
    if (!bar) bar.emplace(stderr, std::chrono::seconds{1}, "quantising");
    bar->update(done, total);
  };
  const std::string report = quantizer::run_job(ctx, job);
  bar.reset();
  if (std::fputs(report.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    fail("the checkpoint is complete, but its report cannot be written: {}", std::generic_category().message(errno));
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Writes a checkpoint again with 4-bit experts. Repeat a command that was stopped to resume it.",
               "ferry-quantize"};
  Arguments arguments;
  declare(app, arguments);
  return tools::run_program(app, argc, argv, [&] { return run(arguments); });
} catch (...) {
  return tools::kFailure;
}
