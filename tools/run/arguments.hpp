// ferry-run's command line.
#pragma once

#include <ferry/decoder.hpp>

#include "tools/common.hpp"
#include "tools/run/world.hpp"

namespace ferry::tools {

struct RunArguments {
  std::string model, device, logits, expected_logits, routing, trace;
  SyntheticModel synthetic;
  bool is_synthetic = false;
  Index drafts = 0;
  Kernels kernels = Kernels::automatic;
  Activations activations = ContextOptions{}.activations;
  bool has_threads = false;
  std::optional<Type> type;
  std::optional<float> latent_norm_eps;
  CacheOptions caches;
  std::vector<std::string> token_lists, token_files;
  Generation generation;
  std::vector<Index> memory_limits;
  bool mpi = false;
  int transport = 0;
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

inline void declare_model(CLI::App& app, RunArguments& arguments) {
  SyntheticModel& made = arguments.synthetic;
  auto* model = app.add_option("--model", arguments.model, "Folder of a Hugging Face checkpoint, or a GGUF file")
                    ->type_name("PATH");
  auto* widths =
      app.add_option("--synthetic", made.widths, "Random weights, at the widths of glm-5.3, another model or a folder");
  widths->type_name("NAME")->excludes(model);
  auto* layers = app.add_option("--layers", made.layers, "Of the synthetic model (all)");
  layers->option_text("N")->check(CLI::Range(1, 4096))->needs(widths);
  app.add_option("--dense-layers", made.dense_layers, "Those of them without experts (0)")
      ->option_text("N")
      ->needs(layers);
  std::vector<std::pair<std::string, Type>> types{{"bf16", Type::bf16}, {"fp8", Type::e4m3}, {"mxfp4", Type::e2m1x2}};
  for (Type type = Type::q4_0; is_gguf(type); type = Type(int(type) + 1)) types.emplace_back(name_of(type), type);
  add_choice(app, "--weights", made.weights,
             "Of the synthetic model: bf16, fp8, mxfp4 for experts beside fp8, or a GGUF type such as q4_k (bf16)",
             types)
      ->option_text("TYPE")
      ->needs(widths);
}

inline void declare_step(CLI::App& app, RunArguments& arguments) {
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

inline void declare_devices(CLI::App& app, RunArguments& arguments) {
  add_device_options(app, arguments.device, arguments.kernels);
  app.get_option("--device")
      ->description("auto, host, gpu:N or vulkan:N; or a list such as gpu:0,host, filled in order (auto)");
  app.add_option("--memory", arguments.memory_limits,
                 "The most to put on each device, such as 60GiB,0; 0 is what is free")
      ->option_text("SIZES")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::AsSizeValue(true));
  add_threads_option(app)->each([&](const std::string&) { arguments.has_threads = true; });
  auto* mpi = app.add_flag("--mpi", arguments.mpi, "Under mpirun: split experts and heads over the ranks");
  add_choice(app, "--transport", arguments.transport,
             "Of the ranks' sums: through the host, GPU-aware MPI or NCCL (auto)",
             {{kTransports[0], 0}, {kTransports[1], 1}, {kTransports[2], 2}, {kTransports[3], 3}})
      ->needs(mpi);
}

inline void declare(CLI::App& app, RunArguments& arguments) {
  Sampling& sampling = arguments.generation.sampling;
  declare_model(app, arguments);
  auto* tokens = app.add_option("--tokens", arguments.token_lists, "The prompt, such as 1,2,3; repeat for a batch");
  auto* files = app.add_option("--tokens-file", arguments.token_files,
                               "Like --tokens, from a file; a JSON list of lists is a batch");
  tokens->type_name("IDS")->excludes(files)->allow_extra_args(false);
  files->type_name("FILE")->allow_extra_args(false);
  app.add_option("--max-new", arguments.generation.max_new,
                 fmt::format("The most ids to generate ({})", Generation{}.max_new))
      ->option_text("N")
      ->check(CLI::Range(0, INT32_MAX));
  app.add_flag("--ignore-eos", arguments.generation.ignore_end_ids, "Go on after an end id");
  declare_devices(app, arguments);
  add_choice(app, "--dtype", arguments.type, "Of activations and wide caches (bf16 on a GPU, f32 on the host)",
             {{"f32", Type::f32}, {"bf16", Type::bf16}});
  app.add_option("--latent-norm-eps", arguments.latent_norm_eps,
                 "Of MLA's two latent norms (GLM: the config's rms_norm_eps; DeepSeek: 1e-6)");
  add_choice(app, "--cache", arguments.caches.latent, "Of attention's cache (wide)",
             {{"wide", CacheFormat::wide}, {"fp8", CacheFormat::fp8}});
  add_choice(app, "--indexer-keys", arguments.caches.keys, "Of the indexer's cache (wide)",
             {{"wide", CacheFormat::wide}, {"fp8", CacheFormat::fp8}, {"fp4", CacheFormat::fp4}});
  app.add_flag("--hadamard", arguments.caches.hadamard, "Rotate the indexer's keys before they are packed");
  add_choice(app, "--activations", arguments.activations,
             "Whether products with quantised weights round their input: to FP8 on a GPU, int8 on the host (wide)",
             {{"auto", Activations::automatic},
              {"wide", Activations::wide},
              {"fp8", Activations::fp8},
              {"int8", Activations::int8}});
  declare_step(app, arguments);
  app.add_option("--logits", arguments.logits, "Write the prompt's logits as float32 [tokens, vocabulary]")
      ->type_name("OUT.npy");
  app.add_option("--compare-logits", arguments.expected_logits, "Print the error against such a file")
      ->type_name("IN.npy");
  app.add_option("--save-routing", arguments.routing, "Write how many tokens went to each expert of each layer")
      ->type_name("OUT.json")
      ->needs("--model");
  app.add_option("--temperature", sampling.temperature, "0 is greedy (0, or 1 if a filter is given)");
  app.add_option("--top-k", sampling.top_k, "Keep the K likeliest tokens (all)");
  app.add_option("--top-p", sampling.top_p, "Keep the likeliest tokens up to this probability (1)");
  app.add_option("--min-p", sampling.min_p, "Keep tokens this many times as likely as the likeliest (0)");
  app.add_option("--seed", sampling.seed, "Of the random numbers (0)");
  app.callback([&app, &arguments, &sampling] {
    if (app.count("--model") + app.count("--synthetic") == 0) throw CLI::RequiredError("--model");
    arguments.is_synthetic = app.count("--synthetic") > 0;
    if (arguments.token_lists.empty() && arguments.token_files.empty()) throw CLI::RequiredError("--tokens");
    if (arguments.mpi && arguments.device.find(',') != std::string::npos)
      throw CLI::ValidationError("--device", "with --mpi, each rank takes one device");
    // The library cannot tell a filter that keeps every token from none.
    if (!sampling.temperature && app.count("--top-k") + app.count("--top-p") + app.count("--min-p") > 0)
      sampling.temperature = Sampling::kFilteredTemperature;
  });
}

}  // namespace ferry::tools
