#include "benchmarks/native.hpp"

#include <algorithm>
#include <type_traits>

#include "offload/arch/tile.hpp"

#define FERRY_CALL(name, ...) hip::check(FERRY_RUNTIME(name)(__VA_ARGS__), #name)

namespace ferry::bench {
namespace {

constexpr int kChains = 8, kRounds = 4096, kThreads = 256;

// `never` is null, which the compiler cannot know.
__global__ __launch_bounds__(kThreads) void multiply_tiles(float* never) {
  const auto pair = [](unsigned i) { return ((threadIdx.x + 977 * i) * 0x9E3779B9 & 0x80FF80FF) | 0x3C003C00; };
  const auto quad = [&](unsigned i) { return Quad{{pair(i), pair(i + 1), pair(i + 2), pair(i + 3)}}; };
  tile::Fragment a;
  for (int s = 0; s < tile::kStrips; ++s) a.strip[s] = quad(4 * s);
  Sums sums[kChains] = {};
  for (int round = 0; round < kRounds; ++round)
#pragma unroll
    for (int c = 0; c < kChains; ++c) tile::multiply_add(sums[c], a, quad(8 + 4 * c));
  float total = 0;
#pragma unroll
  for (int i = 0; i < tile::kSums * kChains; ++i) total += sums[i / tile::kSums].value[i % tile::kSums];
  if (never || total == 1e30f) *never = total;
}

struct LoopedSum {
  float* values;
  std::uint64_t* mailbox;
  Index count;
  Word latency;
};

// Each value is stored with a tag, and loaded once it would have crossed a link: first to the rank that adds it up, and
// then back.
__global__ __launch_bounds__(kThreads) void loop_back(LoopedSum p) {
  const Index at = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (at >= p.count) return;
  float value = p.values[at];
  for (std::uint64_t shot = 1; shot <= 2; ++shot) {
    tile::store_tagged(p.mailbox + at, shot << 32 | bits_of(value));
    for (const Word sent = tile::nanoseconds(); tile::nanoseconds() - sent < p.latency;) continue;
    value = float_of(Word(tile::load_tagged(p.mailbox + at)));
  }
  p.values[at] = value;
}

class Runtime final : public Native {
 public:
  explicit Runtime(const DeviceInfo& gpu) : compute_units_(gpu.compute_units) {
    int device = 0;
    FERRY_CALL(DeviceGetByPCIBusId, &device, gpu.pci_address.c_str());
    FERRY_CALL(SetDevice, device);
    FERRY_CALL(StreamCreateWithFlags, &stream_, FERRY_RUNTIME(StreamNonBlocking));
    FERRY_CALL(EventCreate, &start_);
    FERRY_CALL(EventCreate, &stop_);
  }
  ~Runtime() override {
    (void)FERRY_RUNTIME(EventDestroy)(start_);
    (void)FERRY_RUNTIME(EventDestroy)(stop_);
    (void)FERRY_RUNTIME(StreamDestroy)(stream_);
  }

  void* stream() const override { return stream_; }

  std::function<double()> capture(const std::function<void()>& calls) override {
    FERRY_RUNTIME(Graph_t) graph = nullptr;
    FERRY_CALL(StreamBeginCapture, stream_, FERRY_RUNTIME(StreamCaptureModeThreadLocal));
    try {
      calls();
    } catch (...) {
      (void)FERRY_RUNTIME(StreamEndCapture)(stream_, &graph);
      (void)FERRY_RUNTIME(GraphDestroy)(graph);
      throw;
    }
    FERRY_CALL(StreamEndCapture, stream_, &graph);
    FERRY_RUNTIME(GraphExec_t) made = nullptr;
    FERRY_CALL(GraphInstantiateWithFlags, &made, graph, 0);
    FERRY_CALL(GraphDestroy, graph);
    const std::shared_ptr<std::remove_pointer_t<decltype(made)>> executable{made, FERRY_RUNTIME(GraphExecDestroy)};
    return [this, executable] {
      FERRY_CALL(EventRecord, start_, stream_);
      FERRY_CALL(GraphLaunch, executable.get(), stream_);
      FERRY_CALL(EventRecord, stop_, stream_);
      FERRY_CALL(EventSynchronize, stop_);
      float milliseconds = 0;
      FERRY_CALL(EventElapsedTime, &milliseconds, start_, stop_);
      return 1e-3 * milliseconds;
    };
  }

  double matrix_rate() override {
    const int blocks = 4 * compute_units_;
    const auto replay =
        capture([&] { hip::launch<float*>("matrix_rate", multiply_tiles, {blocks, kThreads}, stream_, nullptr); });
    // On every target a product is 128 multiply-adds a lane.
    return 2.0 * 128 * blocks * kThreads * kRounds * kChains / std::min({replay(), replay(), replay()});
  }

 private:
  int compute_units_;
  hip::Stream stream_ = nullptr;
  FERRY_RUNTIME(Event_t) start_ = nullptr, stop_ = nullptr;
};

}  // namespace

std::unique_ptr<Native> open_native(const DeviceInfo& gpu) { return std::make_unique<Runtime>(gpu); }

void loop_sum(const View& values, const View& mailbox, std::uint32_t nanoseconds, void* stream) {
  hip::launch("sum", loop_back, {ceil_div(values.size(), kThreads), kThreads}, stream,
              LoopedSum{static_cast<float*>(values.data()), static_cast<std::uint64_t*>(mailbox.data()), values.size(),
                        nanoseconds});
}

}  // namespace ferry::bench
