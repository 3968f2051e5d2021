// ferry-run: token ids in, token ids out.
#include <ferry/decoder.hpp>

#include <fmt/format.h>

#include <chrono>
#include <deque>

#include "lib/checkpoint/safetensors.hpp"
#include "offload/text.hpp"
#include "tools/run/arguments.hpp"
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

using Arguments = tools::RunArguments;

// Under MPI only the first rank reads and writes files other than the model's, and reports.
bool leads(tools::World* world) { return !world || world->group().rank() == 0; }

template <class Values>
void share_from_first(Group& group, Values& values) {
  std::size_t count = values.size();
  group.broadcast(std::as_writable_bytes(std::span{&count, 1}), 0);
  values.resize(count);
  group.broadcast(std::as_writable_bytes(std::span{values}), 0);
}

Prompts read_prompts(const Arguments& arguments, const ModelInfo& model, tools::World* world) {
  Prompts prompts;
  const auto read = [&] {
    const auto add = [&](const Prompts& more) { prompts.insert(prompts.end(), more.begin(), more.end()); };
    for (const std::string& list : arguments.token_lists) add(tools::parse_tokens(list, "--tokens"));
    for (const std::string& file : arguments.token_files) add(tools::read_tokens(file));
    for (const auto& prompt : prompts) check_tokens(model, prompt);
  };
  if (!world) return read(), prompts;
  together(world->group(), [&] { leads(world) ? read() : void(); });
  std::vector<char> one_for_each(prompts.size());
  share_from_first(world->group(), one_for_each);
  prompts.resize(one_for_each.size());
  for (auto& prompt : prompts) share_from_first(world->group(), prompt);
  return prompts;
}

std::string name_rank(tools::World* world) { return world ? fmt::format("rank {}: ", world->group().rank()) : ""; }

std::deque<Context> open_devices(const Arguments& arguments, tools::World* world) {
  std::deque<Context> contexts;
  const int threads = world && !arguments.has_threads && !std::getenv("OMP_NUM_THREADS") ? world->own_processors() : 0;
  for (std::size_t first = 0, end = 0; end != std::string::npos; first = end + 1) {
    const std::string name = arguments.device.substr(first, (end = arguments.device.find(',', first)) - first);
    const DeviceChoice choice = choose_device(name, world ? std::optional{world->local_rank()} : std::nullopt);
    // The host that backs a GPU has no tuned kernels to insist on.
    const bool backs = first > 0 && !choice.device.is_gpu() && arguments.kernels == Kernels::tuned;
    if (choice.device.is_gpu() && !choice.device.is_vulkan() &&
        std::ranges::count(contexts, choice.device, &Context::device) > 0)
      fail("--device names {} twice", name_of(choice.device));
    contexts.emplace_back(choice.device, ContextOptions{.kernels = backs ? Kernels::automatic : arguments.kernels,
                                                        .activations = arguments.activations,
                                                        .spin_wait = true,
                                                        .threads = threads});
    tools::announce(contexts.back(), choice, name == "auto", name_rank(world));
  }
  return contexts;
}

void report_holdings(const Decoder& decoder, const std::deque<Context>& contexts, tools::World* world) {
  const std::vector<Holding> holdings = decoder.holdings();
  Index bytes = 0;
  for (const Holding& holding : holdings) bytes += holding.bytes;
  if (leads(world))
    fmt::print(stderr, "model: {}, {} layers, {} activations, {}\n", decoder.info().model_type, decoder.info().layers,
               name_of(decoder.type()), world ? fmt::format("{} ranks", world->group().size()) : describe_bytes(bytes));
  for (std::size_t d = 0; d < holdings.size() && (world || holdings.size() > 1); ++d) {
    const Holding& h = holdings[d];
    const Device device = contexts[d].device();
    fmt::print(stderr, "{}{} holds {} layers and {} routed experts: {} for those experts, {} in all\n",
               name_rank(world), name_of(device), h.layers, h.experts, describe_bytes(h.expert_bytes),
               describe_bytes(h.bytes));
  }
}

Decoder load(std::deque<Context>& contexts, tools::World* world, const Arguments& arguments, const ModelInfo& model,
             const Prompts& prompts, std::optional<tools::RoutingLog>& routing) {
  Context& ctx = contexts[0];
  DecoderOptions options{.type = arguments.type,
                         .sequences = std::ssize(prompts),
                         .cache_tokens = 0,
                         .caches = arguments.caches,
                         .drafts = arguments.drafts,
                         .latent_norm_eps = arguments.latent_norm_eps,
                         .memory_limits = arguments.memory_limits,
                         .group = world ? &world->group() : nullptr};
  for (std::size_t d = 1; d < contexts.size(); ++d) options.more_contexts.push_back(&contexts[d]);
  for (const auto& prompt : prompts)
    options.cache_tokens += std::min(std::ssize(prompt) + arguments.generation.max_new, model.context_limit);
  if (routing) options.on_routing = [&routing](Index layer, auto ids) { routing->take(layer, ids); };
  Decoder decoder = [&] {
    tools::ProgressBar bar;
    if (leads(world)) options.progress = [&](Index done, Index total) { bar.update(done, total); };
    return arguments.is_synthetic ? Decoder{ctx, arguments.synthetic, options} : Decoder{ctx, arguments.model, options};
  }();
  report_holdings(decoder, contexts, world);
  return decoder;
}

void print_ids(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
}

void report_kernels(const std::deque<Context>& contexts) {
  std::vector<KernelUse> kernels;
  for (const Context& ctx : contexts)
    for (const KernelUse& use : ctx.kernels_run())
      if (std::ranges::none_of(kernels, [&](const KernelUse& other) {
            return other.op == use.op && other.tuned == use.tuned && other.fp8_activations == use.fp8_activations &&
                   other.int8_activations == use.int8_activations;
          }))
        kernels.push_back(use);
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
  if (!report.fallback.empty()) fmt::print(stderr, "steps are not resident over these ranks: {}\n", report.fallback);
  if (drafts)
    fmt::print(stderr, "drafts: {} of {} accepted; accepted length {:.2f}\n", report.accepted, report.drafts,
               1 + double(report.accepted) / double(report.steps));
}

// A checkpoint's files count even where they are absent, since the next run would take the output for one.
void check_outputs(const Arguments& arguments) {
  std::vector<std::filesystem::path> inputs{arguments.token_files.begin(), arguments.token_files.end()};
  inputs.emplace_back(arguments.expected_logits), inputs.emplace_back(arguments.model);
  for (const std::filesystem::path folder : {arguments.model, arguments.synthetic.widths})
    for (const char* name : {"config.json", "generation_config.json", kSingleFile, kIndexFile})
      if (!folder.empty()) inputs.push_back(folder / name);
  check_outputs_apart(std::vector<std::filesystem::path>{arguments.logits, arguments.routing, arguments.trace}, inputs);
}

void run(Arguments& arguments, tools::World* world) {
  if (!leads(world)) arguments.logits = arguments.expected_logits = arguments.routing = arguments.trace = "";
  check_outputs(arguments);
  const ModelInfo model =
      arguments.is_synthetic ? read_model_info(arguments.synthetic) : read_model_info(arguments.model);
  const Prompts prompts = read_prompts(arguments, model, world);
  Index prompt_tokens = 0;
  for (const auto& prompt : prompts) prompt_tokens += std::ssize(prompt);
  tools::PromptLogits logits{arguments.logits, arguments.expected_logits, prompt_tokens, model.vocabulary};
  std::optional<tools::RoutingLog> routing;
  if (!arguments.routing.empty()) routing.emplace(arguments.routing, arguments.model);
  std::optional<tools::Trace> trace;
  if (!arguments.trace.empty()) trace.emplace(arguments.trace);

  std::deque<Context> contexts = open_devices(arguments, world);
  Context& ctx = contexts[0];
  Generation& generation = arguments.generation;
  ctx.workspace_for([&] {  // finds a bad sampling flag before the load
    sample(ctx, {nullptr, Type::f32, {1, 1}}, generation.sampling, {nullptr, Type::i64, {1}},
           {nullptr, Type::i32, {1}});
  });
  Decoder decoder = load(contexts, world, arguments, model, prompts, routing);

  // A single sequence is printed as it comes.
  Index produced = 0;
  const Clock::time_point start = Clock::now();
  Clock::time_point first_token;
  generation.on_token = [&](Index, std::int32_t id) {
    if (produced == 0) first_token = Clock::now();
    if (prompts.size() == 1 && leads(world)) print_ids((produced > 0 ? "," : "") + std::to_string(id));
    ++produced;
  };
  if (logits.wanted()) generation.on_prompt_logits = [&](Index, Index, auto row) { logits.take(row); };
  if (trace) generation.on_timeline = [&](const Timeline& timeline) { trace->take(timeline); };
  const Prompts results = generate(decoder, prompts, generation);
  const Clock::time_point end = Clock::now();
  if (!leads(world)) return;
  for (const auto& ids : results) print_ids((prompts.size() == 1 ? "" : fmt::format("{}", fmt::join(ids, ","))) + "\n");
  logits.finish();
  if (routing) routing->finish();

  for (Index s = 0; s < std::ssize(results); ++s)
    if (std::ssize(results[s]) < generation.max_new && decoder.length(s) == model.context_limit)
      fmt::print(stderr, "note: sequence {} stopped at the context limit of {}\n", s, model.context_limit);
  report_kernels(contexts);
  if (world) fmt::print(stderr, "transport: {}\n", tools::kTransports[world->transport()]);
  report_speed("prefill", prompt_tokens, (produced > 0 ? first_token : end) - start);
  report_speed("decode", produced - std::ssize(prompts), end - first_token);
  report_steps(decoder.report(), arguments.drafts > 0);
  if (trace) fmt::print(stderr, "{}", trace->finish());
  if (const auto error = logits.error()) fmt::print(stderr, "logit error: {:.2e} of the largest logit\n", *error);
}

// A failure is printed once, and before MPI ends, after which the launcher may stop any rank.
int run_ranks(Arguments& arguments) {
  const std::unique_ptr<tools::World> world = tools::start_world(arguments.transport);
  try {
    together(world->group(), [&] { run(arguments, world.get()); });
    return 0;
  } catch (const Error& error) {
    if (leads(world.get())) fmt::print(stderr, "ferry-run: {}\n", error.what());
    return tools::kFailure;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Generates from a GLM, DeepSeek or Llama checkpoint. Prints the new ids, a line for each prompt.",
               "ferry-run"};
  Arguments arguments;
  declare(app, arguments);
  return tools::run_program(app, argc, argv,
                            [&] { return arguments.mpi ? run_ranks(arguments) : (run(arguments, nullptr), 0); });
} catch (...) {
  return tools::kFailure;
}
