// Ferry's side of real_width.py: bf16 on tuned kernels, a prompt and then given tokens one at a time.
//
// Usage: teacher-force MODEL TOKENS_FILE PROMPT_LENGTH OUT.npy. Saves every position's logits and prints JSON.
#include <ferry/buffer.hpp>
#include <ferry/decoder.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "lib/checkpoint/npy.hpp"
#include "tests/support/files.hpp"

namespace {

using namespace ferry;

// The peak of resident memory so far. Unlike getrusage's, it does not start from the parent's.
long peak_kibibytes() {
  const std::string status = test::read_file("/proc/self/status");
  return std::stol(status.substr(status.find("VmHWM:") + 6));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw Error{"expected MODEL TOKENS_FILE PROMPT_LENGTH OUT.npy"};
  const std::vector<std::int32_t> ids = test::read_ids(argv[2]);
  const Index prompt = std::stol(argv[3]), total = std::ssize(ids);
  Context ctx{Device::gpu(0), {.kernels = Kernels::tuned, .spin_wait = true}};
  Decoder decoder{ctx, argv[1], {.type = Type::bf16, .cache_tokens = total, .latent_norm_eps = 1e-6f}};
  const long peak = peak_kibibytes();
  const auto input = [&](Index first, Index count) {
    return std::vector<Decoder::Input>{{0, std::span{ids}.subspan(first, count)}};
  };

  NpyWriter file{argv[4], total, decoder.info().vocabulary};
  const auto save = [&](Index, Index, std::span<const float> row) { file.append(row); };
  decoder.forward(input(0, prompt / 2), {}, save);  // within the indexer's k, and so dense
  decoder.forward(input(prompt / 2, prompt - prompt / 2), {}, save);
  for (Index t = prompt; t < total; ++t) decoder.forward(input(t, 1), {}, save);
  file.finish();

  // The same steps again, each with its greedy choice brought back to the host.
  const Buffer logits{ctx, Type::f32, {1, decoder.info().vocabulary}}, choice{ctx, Type::i32, {1}};
  std::vector<double> steps;
  decoder.truncate(0, prompt);
  for (Index t = prompt; t < total; ++t) {
    const auto start = std::chrono::steady_clock::now();
    std::int32_t id = 0;
    decoder.forward(input(t, 1), logits);
    sample(ctx, logits, {}, {}, choice);
    ctx.download(choice, {&id, {1}});
    steps.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(steps.begin(), steps.end());

  std::string tuned;
  for (const KernelUse& kernel : ctx.kernels_run())
    if (kernel.tuned) tuned.append(tuned.empty() ? "" : " ").append(kernel.op);
  std::printf("{\"step_ms\": %.4f, \"load_peak_mib\": %ld, \"tuned\": \"%s\"}\n", steps.at(steps.size() / 2),
              peak / 1024, tuned.c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "teacher-force: %s\n", error.what());
  return 1;
}
