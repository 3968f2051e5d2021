// ferry-run: token ids in, token ids out.
#include <ferry/decoder.hpp>

#include <fmt/format.h>

#include <chrono>

#include "offload/text.hpp"
#include "tools/common.hpp"
#include "tools/run/kernel_list.hpp"
#include "tools/run/progress_bar.hpp"
#include "tools/run/prompt_logits.hpp"
#include "tools/run/routing_log.hpp"
#include "tools/run/token_list.hpp"
#include "tools/run/trace.hpp"

namespace {

using namespace ferry;
using Clock = std::chrono::steady_clock;
using Prompts = std::vector<std::vector<std::int32_t>>;

struct Arguments {
  std::string model, device, dtype, logits, expected_logits, routing, trace;
  SyntheticModel synthetic;
  bool is_synthetic = false;
  Index drafts = 0;
  Kernels kernels = Kernels::automatic;
  Activations activations = Activations::automatic;
  CacheOptions caches;
  std::vector<std::string> token_lists, token_files;
  std::optional<float> temperature;
  Generation generation;
};

template <class Value>
CLI::Option* add_choice(CLI::App& app, const char* name, Value& value, const char* help,
                        const std::vector<std::pair<std::string, Value>>& choices) {
  const auto choose = [&value, choices](const std::string& chosen) {
    for (const auto& [word, meaning] : choices)
      if (word == chosen) value = meaning;
  };
  return app.add_option_function<std::string>(name, choose, help)->check(CLI::IsMember(choices));
}

void declare_model(CLI::App& app, Arguments& arguments) {
  SyntheticModel& made = arguments.synthetic;
  auto* model = app.add_option("--model", arguments.model, "Folder of a Hugging Face checkpoint")->type_name("DIR");
  auto* widths =
      app.add_option("--synthetic", made.widths, "Random weights, at the widths of glm-5.3, another model or a folder");
  widths->type_name("NAME")->excludes(model);
  auto* layers = app.add_option("--layers", made.layers, "Of the synthetic model (all)");
  layers->option_text("N")->check(CLI::Range(1, 4096))->needs(widths);
  app.add_option("--dense-layers", made.dense_layers, "Those of them without experts (0)")
      ->option_text("N")
      ->needs(layers);
  add_choice(app, "--weights", made.weights, "Of the synthetic model; mxfp4 is for experts, beside fp8 (bf16)",
             {{"bf16", Type::bf16}, {"fp8", Type::e4m3}, {"mxfp4", Type::e2m1x2}})
      ->needs(widths);
}

void declare_step(CLI::App& app, Arguments& arguments) {
  app.add_option("--draft", arguments.drafts, "Verify up to N drafts of the MTP layer in each step (0)")
      ->option_text("N")
      ->check(CLI::Range(0, 15));
  add_choice(app, "--step", arguments.generation.form, "How a decode step runs (auto)",
             {{"auto", StepForm::automatic},
              {"launches", StepForm::launches},
              {"graph", StepForm::graph},
              {"resident", StepForm::resident}});
  app.add_option("--trace", arguments.trace, "Write the last resident step's timeline, for Perfetto")
      ->type_name("OUT.json");
}

void declare(CLI::App& app, Arguments& arguments) {
  Sampling& sampling = arguments.generation.sampling;
  declare_model(app, arguments);
  auto* tokens = app.add_option("--tokens", arguments.token_lists, "The prompt, such as 1,2,3; repeat for a batch");
  auto* files = app.add_option("--tokens-file", arguments.token_files, "Like --tokens, from a file");
  tokens->type_name("IDS")->excludes(files)->allow_extra_args(false);
  files->type_name("FILE")->allow_extra_args(false);
  app.add_option("--max-new", arguments.generation.max_new, "The most ids to generate (32)")
      ->option_text("N")
      ->check(CLI::Range(0, INT32_MAX));
  app.add_flag("--ignore-eos", arguments.generation.ignore_end_ids, "Go on after an end id");
  tools::add_device_options(app, arguments.device, arguments.kernels);
  app.add_option("--dtype", arguments.dtype, "Of activations and wide caches (bf16 on a GPU, f32 on the host)")
      ->check(CLI::IsMember({"f32", "bf16"}));
  add_choice(app, "--cache", arguments.caches.latent, "Of attention's cache (wide)",
             {{"wide", CacheFormat::wide}, {"fp8", CacheFormat::fp8}});
  add_choice(app, "--indexer-keys", arguments.caches.keys, "Of the indexer's cache (wide)",
             {{"wide", CacheFormat::wide}, {"fp8", CacheFormat::fp8}, {"fp4", CacheFormat::fp4}});
  app.add_flag("--hadamard", arguments.caches.hadamard, "Rotate the indexer's keys before they are packed");
  add_choice(app, "--activations", arguments.activations,
             "Whether tuned products with quantised weights round their input to FP8 (auto)",
             {{"auto", Activations::automatic}, {"wide", Activations::wide}, {"fp8", Activations::fp8}});
  declare_step(app, arguments);
  app.add_option("--logits", arguments.logits, "Write the prompt's logits as float32 [tokens, vocabulary]")
      ->type_name("OUT.npy");
  app.add_option("--compare-logits", arguments.expected_logits, "Print the error against such a file")
      ->type_name("IN.npy");
  app.add_option("--save-routing", arguments.routing, "Write how many tokens went to each expert of each layer")
      ->type_name("OUT.json")
      ->needs("--model");
  app.add_option("--temperature", arguments.temperature, "0 is greedy (0, or 1 if a filter is given)");
  app.add_option("--top-k", sampling.top_k, "Keep the K likeliest tokens (all)");
  app.add_option("--top-p", sampling.top_p, "Keep the likeliest tokens up to this probability (1)");
  app.add_option("--min-p", sampling.min_p, "Keep tokens this many times as likely as the likeliest (0)");
  app.add_option("--seed", sampling.seed, "Of the random numbers (0)");
  app.callback([&app, &arguments, &sampling] {
    if (app.count("--model") + app.count("--synthetic") == 0) throw CLI::RequiredError("--model");
    arguments.is_synthetic = app.count("--synthetic") > 0;
    if (arguments.token_lists.empty() && arguments.token_files.empty()) throw CLI::RequiredError("--tokens");
    const bool filtered = app.count("--top-k") + app.count("--top-p") + app.count("--min-p") > 0;
    sampling.temperature = arguments.temperature.value_or(filtered ? 1.0f : 0.0f);
  });
}

Prompts read_prompts(const Arguments& arguments, const ModelInfo& model) {
  Prompts prompts;
  for (const std::string& list : arguments.token_lists) prompts.push_back(tools::parse_tokens(list, "--tokens"));
  for (const std::string& file : arguments.token_files) prompts.push_back(tools::read_tokens(file));
  for (const auto& prompt : prompts) check_tokens(model, prompt);
  return prompts;
}

Decoder load(Context& ctx, const Arguments& arguments, const ModelInfo& model, const Prompts& prompts,
             std::optional<tools::RoutingLog>& routing) {
  DecoderOptions options{
      .sequences = std::ssize(prompts), .cache_tokens = 0, .caches = arguments.caches, .drafts = arguments.drafts};
  const bool real_gpu = ctx.info().wave_width > 1;
  options.type = arguments.dtype == "bf16" || (arguments.dtype.empty() && real_gpu) ? Type::bf16 : Type::f32;
  for (const auto& prompt : prompts)
    options.cache_tokens += std::min(std::ssize(prompt) + arguments.generation.max_new, model.context_limit);
  if (routing) options.on_routing = [&routing](Index layer, auto ids) { routing->take(layer, ids); };
  Decoder decoder = [&] {
    tools::ProgressBar bar;
    options.progress = [&](Index done, Index total) { bar.update(done, total); };
    return arguments.is_synthetic ? Decoder{ctx, arguments.synthetic, options} : Decoder{ctx, arguments.model, options};
  }();
  fmt::print(stderr, "model: {}, {} layers, {} activations, {}\n", model.model_type, model.layers,
             name_of(options.type), describe_bytes(decoder.bytes()));
  return decoder;
}

void print_ids(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
}

void report_kernels(const Context& ctx) {
  const std::vector<KernelUse> kernels = ctx.kernels_run();
  fmt::print(stderr, "tuned kernels: {}\nportable kernels: {}\n", tools::list_kernels(kernels, true),
             tools::list_kernels(kernels, false));
}

void report_speed(const char* phase, Index tokens, Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  if (tokens > 0)
    fmt::print(stderr, "{}: {} tokens in {:.3f} s, {:.1f} tokens/s\n", phase, tokens, seconds, tokens / seconds);
}

void report_steps(const GenerationReport& report, bool drafts) {
  if (report.steps == 0) return;
  fmt::print(stderr, "steps: {}, {}\n", report.steps,
             report.form == StepForm::resident ? "resident"
             : report.form == StepForm::graph  ? "as a graph"
                                               : "as launches");
  if (drafts)
    fmt::print(stderr, "drafts: {} of {} accepted; accepted length {:.2f}\n", report.accepted, report.drafts,
               1 + double(report.accepted) / double(report.steps));
}

int run(Arguments& arguments) {
  const ModelInfo model =
      arguments.is_synthetic ? read_model_info(arguments.synthetic) : read_model_info(arguments.model);
  const Prompts prompts = read_prompts(arguments, model);
  Index prompt_tokens = 0;
  for (const auto& prompt : prompts) prompt_tokens += std::ssize(prompt);
  tools::PromptLogits logits{arguments.logits, arguments.expected_logits, prompt_tokens, model.vocabulary};
  std::optional<tools::RoutingLog> routing;
  if (!arguments.routing.empty()) routing.emplace(arguments.routing, arguments.model);
  std::optional<tools::Trace> trace;
  if (!arguments.trace.empty()) trace.emplace(arguments.trace);

  const DeviceChoice choice = choose_device(arguments.device);
  Context ctx{choice.device, {.kernels = arguments.kernels, .activations = arguments.activations, .spin_wait = true}};
  tools::announce(ctx, choice, arguments.device == "auto");
  Generation& generation = arguments.generation;
  ctx.workspace_for([&] {  // finds a bad sampling flag before the load
    sample(ctx, {nullptr, Type::f32, {1, 1}}, generation.sampling, {nullptr, Type::i64, {1}},
           {nullptr, Type::i32, {1}});
  });
  Decoder decoder = load(ctx, arguments, model, prompts, routing);

  // A single sequence is printed as it comes.
  Index produced = 0;
  const Clock::time_point start = Clock::now();
  Clock::time_point first_token;
  generation.on_token = [&](Index, std::int32_t id) {
    if (produced == 0) first_token = Clock::now();
    if (prompts.size() == 1) print_ids((produced > 0 ? "," : "") + std::to_string(id));
    ++produced;
  };
  if (logits.wanted()) generation.on_prompt_logits = [&](Index, Index, auto row) { logits.take(row); };
  if (trace) generation.on_timeline = [&](const Timeline& timeline) { trace->take(timeline); };
  const Prompts results = generate(decoder, prompts, generation);
  const Clock::time_point end = Clock::now();
  for (const auto& ids : results) print_ids((prompts.size() == 1 ? "" : fmt::format("{}", fmt::join(ids, ","))) + "\n");
  logits.finish();
  if (routing) routing->finish();

  for (Index s = 0; s < std::ssize(results); ++s)
    if (std::ssize(results[s]) < generation.max_new && decoder.length(s) == model.context_limit)
      fmt::print(stderr, "note: sequence {} stopped at the context limit of {}\n", s, model.context_limit);
  report_kernels(ctx);
  report_speed("prefill", prompt_tokens, (produced > 0 ? first_token : end) - start);
  report_speed("decode", produced - std::ssize(prompts), end - first_token);
  report_steps(decoder.report(), arguments.drafts > 0);
  if (trace) fmt::print(stderr, "{}", trace->finish());
  if (const auto error = logits.error()) fmt::print(stderr, "logit error: {:.2e} of the largest logit\n", *error);
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Generates from a GLM or DeepSeek checkpoint. Prints the new ids, a line for each prompt.", "ferry-run"};
  Arguments arguments;
  declare(app, arguments);
  return tools::run_program(app, argc, argv, [&] { return run(arguments); });
} catch (...) {
  return tools::kFailure;
}
