#include "tests/emulator/faulty_kernels.hpp"

#include "offload/arch/flags.hpp"

namespace ferry::test {
namespace {

using namespace tile;

constexpr int kThreads = kFaultyWaves * kWaveWidth;

struct Faulty {
  Fault fault;
  Word* words;
};

struct alignas(16) Staging {
  Word words[4 * kThreads];
};

FERRY_DEVICE void misuse_lanes(Fault fault, Word& out) {
  Sums sums{};
  if (fault == Fault::barrier_in_some_lanes && lane() < 7) barrier();
  if (fault == Fault::barrier_in_some_waves && wave_index() == 1) barrier();
  if (fault == Fault::product_after_lanes_end && lane() < kWaveWidth - 1) multiply_add(sums, {}, {});
  if (fault == Fault::product_in_a_branch) {
    if (line_lane() > 0) multiply_add(sums, {}, {});
    out = shuffle(out, 0);
  }
  if (fault == Fault::shuffle_from_an_ended_lane && lane() < 16) out = shuffle(out, 16);
  if (fault == Fault::uniform_that_differs) out = uniform(lane());
  if (fault == Fault::uniform_in_a_branch) {
    if (lane() == 3) out = uniform(5);
    out += uniform(7);
  }
}

FERRY_DEVICE void misuse_copies(Fault fault, Word* shared, const Word* global, Word& out) {
  Word* run = shared + wave_index() * kWaveWidth * kCopyBytes / 4;
  if (fault == Fault::copy_over_what_is_read) {
    shared[threadIdx.x] = 1;
    barrier();
    out = shared[kThreads - 1 - threadIdx.x];
  }
  copy_async(run, global, true);
  commit_copies();
  if (fault == Fault::copy_of_the_latest_group) wait_copies<1>();
  if (fault == Fault::copy_over_what_is_read) return;
  barrier();
  out = shared[0];
}

// Workgroup 0 hands words[1] to workgroup 1, with words[0] as the flag.
FERRY_DEVICE void misuse_flags(Fault fault, Word* words, Word& out) {
  if (threadIdx.x != 0) return;
  if (fault == Fault::all_must_be_resident || fault == Fault::reset_while_polled) {
    for (flag_add(words, 1); flag_load(words) < gridDim.x;) pause();
    if (fault == Fault::reset_while_polled && blockIdx.x == 0) flag_store(words, 0);
  } else if (blockIdx.x == 0) {
    if (fault != Fault::store_after_release) words[1] = 1;
    if (fault != Fault::no_release) release();
    if (fault == Fault::store_after_release) words[1] = 1;
    if (fault != Fault::flag_never_set) flag_store(words, 1);
  } else {
    while (flag_load(words) == 0) pause();
    if (fault != Fault::no_acquire) acquire();
    out = words[1];
  }
}

__global__ void faulty(Faulty p) {
  const Fault fault = p.fault;
  const int t = int(threadIdx.x);
  Word* shared = dynamic_shared<Staging>().words;
  auto* bytes = reinterpret_cast<std::uint8_t*>(shared);
  Word out = 0;
  misuse_lanes(fault, out);
  if (fault >= Fault::copy_not_waited_for && fault <= Fault::copy_over_what_is_read)
    misuse_copies(fault, shared, p.words, out);
  if (fault >= Fault::no_release && fault <= Fault::all_must_be_resident) misuse_flags(fault, p.words, out);

  if (fault == Fault::other_waves_stores_not_finished) {
    if (blockIdx.x == 0 && t == kThreads - 1) p.words[2] = 1;
    barrier();
    misuse_flags(fault, p.words, out);
    if (blockIdx.x == 1 && t == 0) out = p.words[2];
  }

  if (fault == Fault::unwritten_shared) out = shared[t];
  if (fault == Fault::unwritten_half_of_a_word || fault == Fault::neighbouring_bytes) {
    bytes[fault == Fault::neighbouring_bytes ? t % kWaveWidth * kFaultyWaves + wave_index() : 2 * t] = 1;
    barrier();
    out = shared[t / 4];
  }
  if (fault == Fault::past_shared) shared[4 * t + 4] = 1;
  if (fault == Fault::before_shared) shared[t - 1] = 1;
  if (fault == Fault::past_global) out = p.words[kFaultyWords - kThreads + t + 1];
  if (fault == Fault::before_global) out = p.words[t - 1];
  if (fault == Fault::misaligned) out = load_quad(p.words + 2).word[0];
  if (fault >= Fault::read_without_barrier && fault <= Fault::exchange_within_a_wave) {
    shared[t] = 0;
    barrier();
    if (fault == Fault::write_without_barrier) out = shared[t ^ kWaveWidth];
    shared[t] = 1;
    if (fault != Fault::write_without_barrier)
      out = shared[t ^ (fault == Fault::read_without_barrier ? kWaveWidth : 1)];
  }
  if (fault == Fault::two_writers && t == 0) p.words[0] = blockIdx.x + 1;
  if (fault == Fault::same_value_from_all) p.words[0] = shared[0] = 7;
  if (fault == Fault::record_order && lane() == 0)
    p.words[1 + flag_add(p.words, 1)] = blockIdx.x * kFaultyWaves + wave_index();
  if (out == 12345) p.words[0] = out;  // keeps the loads
}

}  // namespace

void run(Fault fault, std::uint32_t* words, int workgroups) {
  hip::launch("faulty", faulty, {workgroups, kThreads, sizeof(Staging)}, nullptr, Faulty{fault, words});
}

}  // namespace ferry::test
