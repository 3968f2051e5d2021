// Whole steps of a model with synthetic weights, timed by the wall clock around the decoder's own calls.
#include <ferry/decoder.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "benchmarks/case.hpp"
#include "benchmarks/lone_rank.hpp"
#include "benchmarks/native.hpp"
#include "lib/model/load/widths.hpp"
#include "lib/model/spread.hpp"
#include "tests/reference/replay.hpp"

namespace ferry::bench {
namespace {

using Ids = std::vector<std::int32_t>;

constexpr Index kContext = 4096, kRoom = 512;  // the latter for the ids that are generated

constexpr std::uint32_t kLinkNanoseconds = 2000;

// A decoder whose sequences each hold a random prompt.
struct Loaded {
  Loaded(Context& ctx, const SyntheticModel& model, const DecoderOptions& options, Index context)
      : decoder(ctx, model, options), prompts(options.sequences, Ids(context)) {
    std::mt19937_64 random{1};
    for (Index s = 0; s < options.sequences; ++s) {
      for (std::int32_t& id : prompts[s]) id = std::int32_t(random() % decoder.info().vocabulary);
      decoder.forward({{{s, prompts[s]}}}, {});
    }
  }

  // All but the last token of each prompt stays in the caches.
  std::vector<Ids> cut_back(Index batch) {
    std::vector<Ids> last;
    for (Index s = 0; s < batch; ++s)
      decoder.truncate(s, std::ssize(prompts[s]) - 1), last.push_back({prompts[s].back()});
    return last;
  }

  void generate(Index batch, Index steps, StepForm form) {
    ferry::generate(decoder, cut_back(batch),
                    {.max_new = 1 + steps, .ignore_end_ids = true, .form = form, .start = Start::append});
  }

  // The worst of a few steps, each from other ids.
  double error(Kernels kernels, Index batch, StepForm form, Index steps, Index drafts = 0) {
    internal::keep_choices(decoder);
    double worst = 0;
    for (Index step = 0; step < steps; ++step) {
      for (Ids& prompt : prompts) prompt.back() = prompt[step % prompt.size()];
      worst = std::max(worst, reference::check_step(decoder, cut_back(batch), form, kernels, drafts).worst());
    }
    return worst;
  }

  Decoder decoder;
  std::vector<Ids> prompts;
};

// The configuration of `--small`, in a folder that lasts as long as the program.
std::string small_widths() {
  static const struct Folder {
    Folder() {
      std::string name = std::filesystem::temp_directory_path() / "ferry-bench-XXXXXX";
      if (!mkdtemp(name.data())) throw Error{"cannot make a folder in " + name};
      std::ofstream{(path = name) / "config.json"}
          << R"({"model_type": "glm_moe_dsa", "vocab_size": 128, "hidden_size": 256, "num_hidden_layers": 1,
          "intermediate_size": 256, "first_k_dense_replace": 0, "mlp_layer_types": ["sparse"], "num_attention_heads": 2,
          "q_lora_rank": 128, "kv_lora_rank": 512, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 64,
          "n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 256, "n_group": 1,
          "index_n_heads": 4, "index_head_dim": 128, "index_topk": 32})";
    }
    ~Folder() {
      std::error_code ignored;
      remove_all(path, ignored);
    }
    std::filesystem::path path;
  } folder;
  return folder.path;
}

struct Costs {
  double bytes, flops;
};

// Of `tokens` that each see `kContext` keys, in `sequences`. Experts count as uniform routing would touch them.
Costs costs_of(const SyntheticModel& model, const CacheOptions& caches, double tokens, double sequences, bool head,
               double ranks = 1) {
  const Config c = synthetic_config(model);
  const double each = bytes_a_weight(model.weights == Type::bf16 ? Type::bf16 : Type::e4m3);
  Costs costs{};
  const auto add = [&](double weights, double bytes, double copies = 1, double uses = 1) {
    costs.bytes += weights * bytes * copies, costs.flops += 2 * weights * tokens * uses;
  };
  for (const LayerConfig& layer : c.layers) {
    const auto& a = std::get<LatentAttentionConfig>(layer.attention);
    const double heads = a.heads / ranks, width = double(a.latent_rank + a.rope.width);
    add(c.hidden * (a.query_rank + width + heads * a.value_width) +
            heads * (a.query_rank * (a.plain_width + a.rope.width) + a.latent_rank * (a.plain_width + a.value_width)),
        each);
    add(double(std::min(a.indexer.keys, kContext)) * width, caches.latent == CacheFormat::fp8 ? 656.0 / 576 : 2,
        sequences, heads * (width + a.latent_rank) / width);
    if (a.own_indexer) {
      add(a.indexer.width * double(c.hidden + a.query_rank * a.indexer.heads), each);
      add(double(kContext * a.indexer.width), caches.keys == CacheFormat::fp8 ? 132.0 / 128 : 2, sequences,
          a.indexer.heads);
    }
    const auto* e = layer.find<RoutedExpertsConfig>();
    add(3.0 * c.hidden * (e ? e->shared * e->inner : std::get<DenseMlpConfig>(layer.feed_forward).inner) / ranks, each);
    if (!e) continue;
    add(double(c.hidden * e->count), 2);
    add(3.0 * c.hidden * e->inner / ranks, bytes_a_weight(model.weights),
        e->count * (1 - std::pow(1 - double(e->a_token) / e->count, tokens)), e->a_token);
  }
  if (head) add(double(c.hidden * c.vocabulary), 2, 1, sequences / tokens);
  return costs;
}

struct Setting {
  SyntheticModel model;
  CacheOptions caches;
  Index context, parts;  // a case's time and costs are for one of the parts of a step
  Index checks;          // the steps that are compared
  int ranks = 1;
};

Loaded& load(Data& d, const Setting& s, Index sequences, Index drafts = 0) {
  const bool is_looped_back = s.ranks > 1 && s.ranks <= 8;
  const DecoderOptions options{
      .sequences = sequences,
      .cache_tokens = sequences * (s.context + kRoom),
      .caches = s.caches,
      .drafts = drafts,
      .group = s.ranks > 1 ? &d.keep<LoneRank>(s.ranks, is_looped_back && sequences == 1) : nullptr};
  try {
    Loaded& loaded = d.keep<Loaded>(d.ctx, s.model, options, s.context);
    if (!is_looped_back) return loaded;
    const View mailbox = d.output(Type::f32, {sequences, 2 * synthetic_config(s.model).hidden});
    const auto sum = [=](const View& values, void* stream) { loop_sum(values, mailbox, kLinkNanoseconds, stream); };
    internal::loop_back(loaded.decoder, kLinkNanoseconds, sequences > 1 ? sum : QueuedSum{});
    return loaded;
  } catch (const Error& error) {
    if (std::string_view{error.what()}.find("does not fit") == std::string_view::npos) throw;
    throw DoesNotFit{error.what()};
  }
}

Case decode_case(const std::string& name, const Setting& s, Index batch, StepForm form) {
  const Costs costs = costs_of(s.model, s.caches, double(batch), double(batch), s.parts == 1, s.ranks);
  return {.name = name,
          .bytes = costs.bytes / s.parts,
          .flops = costs.flops / s.parts,
          .prepare =
              [=](Data& d, Index) {
                if (form > StepForm::launches && !d.ctx.has_tuned_kernels()) throw DoesNotFit{"it needs tuned kernels"};
                if (d.ctx.device().is_vulkan() && (form == StepForm::resident || s.ranks > 1))
                  throw DoesNotFit{"it needs CUDA or HIP"};
                Loaded& m = load(d, s, batch);
                return Work{
                    .error = [=, &m, &d] { return m.error(d.kernels, batch, form, s.checks); },
                    .run = [=, &m](Index steps) { return m.generate(batch, steps, form), double(steps * s.parts); }};
              },
          .whole = true};
}

// Random drafts are almost never accepted, so each step gives one id and costs what it would if all were.
Case draft_case(const std::string& name, const Setting& s, Index drafts, StepForm form) {
  const Costs costs = costs_of(s.model, s.caches, 1.0 + drafts, 1, s.parts == 1);
  return {.name = name,
          .bytes = costs.bytes / s.parts,
          .flops = costs.flops / s.parts,
          .prepare =
              [=](Data& d, Index) {
                Loaded& m = load(d, s, 1, drafts);
                // The last few steps have fewer drafts, in the short run as in the long one.
                const auto run = [=, &m](Index steps) {
                  m.generate(1, drafts + steps, form);
                  return double(m.decoder.report().steps * s.parts);
                };
                return Work{.error = [=, &m, &d] { return m.error(d.kernels, 1, form, s.checks, drafts); }, .run = run};
              },
          .whole = true};
}

Case prefill_case(const Setting& s) {
  const Costs costs = costs_of(s.model, s.caches, double(s.context), 1, true);
  return {.name = fmt::format("model/bf16/prefill{}", kContext),
          .bytes = costs.bytes,
          .flops = costs.flops,
          .prepare =
              [=](Data& d, Index) {
                Loaded& m = load(d, s, 1);
                const View logits = d.output(Type::f32, {1, m.decoder.info().vocabulary});
                const auto run = [=, &m](Index times) {
                  for (Index i = 0; i < times; ++i)
                    m.decoder.truncate(0, 0), m.decoder.forward({{{0, m.prompts[0]}}}, logits);
                  return double(times);
                };
                const auto error = [&m] {
                  const std::array<Decoder::Input, 1> inputs{{{0, m.prompts[0]}}};
                  m.decoder.truncate(0, 0);
                  return reference::Recording::of_forward(m.decoder, inputs).replay(m.decoder, inputs).worst();
                };
                return Work{.error = error, .run = run};
              },
          .whole = true};
}

}  // namespace

void add_model_cases(std::vector<Case>& cases, const Widths& w) {
  const bool small = w.divisor > 1;
  const Index context = w.scaled(kContext), layers = small ? 1 : 12, checks = small ? 1 : 4;
  Setting wide{{small ? small_widths() : "glm-5", small ? 1 : 3, !small}, {}, context, 1, checks};
  cases.push_back(decode_case("model/bf16/decode", wide, 1, StepForm::automatic));
  cases.push_back(prefill_case(wide));

  const Setting narrow{{small ? small_widths() : "glm-5.2", layers, 0, Type::e2m1x2, 128},
                       {CacheFormat::fp8, CacheFormat::fp8, true},
                       context,
                       layers,
                       checks};
  cases.push_back(decode_case("model/mxfp4/layer", narrow, 1, StepForm::automatic));
  for (const auto& [name, form] :
       {std::pair{"launches", StepForm::launches}, {"graph", StepForm::graph}, {"resident", StepForm::resident}})
    for (const Index batch : {1, 4, 8, 32})
      cases.push_back(decode_case(fmt::format("model/mxfp4/layer/{}/batch{}", name, batch), narrow,
                                  small ? 1 + (batch > 1) : batch, form));
  cases.push_back(draft_case("model/mxfp4/layer/drafts3", narrow, 3, StepForm::automatic));
  for (const int ranks : {8, 16, 32, 64}) {
    Setting part = narrow;
    part.ranks = small ? 2 : ranks, part.model.vocabulary = 32;  // too few to share
    for (const Index batch : {1, 32})
      cases.push_back(decode_case(fmt::format("model/mxfp4/layer/ranks{}/batch{}", ranks, batch), part,
                                  small ? 1 : batch, StepForm::automatic));
  }
}

}  // namespace ferry::bench
