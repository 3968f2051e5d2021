// The two ways to drive a device that a node check compares: OpenMP, and whatever is native there.
#pragma once

#include <ferry/context.hpp>

#include <array>
#include <functional>
#include <memory>
#include <string>

namespace ferry::bench::node {

enum class Number { f64, f32, f16, bf16 };

/// c[m, n] = sum over k of a[k, m] * b[k, n], all of one size, a multiple of 128. `c` is f64 if `a` and `b` are, else
/// f32.
struct Gemm {
  Number type;
  Index size;
  const void *a, *b;
  void* c;

  Type operand_type() const { return std::array{Type::f64, Type::f32, Type::f16, Type::bf16}[int(type)]; }
  Type sum_type() const { return type == Number::f64 ? Type::f64 : Type::f32; }
};

constexpr double kTriadFactor = 3;
/// Arrays of `copy`, `triad` and `dot` hold a multiple of this many numbers.
constexpr Index kStreamMultiple = 4096;

/// Pointers are to the device's memory, and every call is complete on return.
class Side {
 public:
  virtual ~Side() = default;
  /// "openmp" or "native".
  virtual const char* name() const = 0;
  /// What it is made of, for a record.
  virtual const char* kind() const = 0;

  /// The least kernel whose run can be seen: it adds 1.
  virtual void tick(double* counter) = 0;
  virtual void copy(const double* a, double* out, Index count) = 0;
  /// out = a + kTriadFactor * b.
  virtual void triad(const double* a, const double* b, double* out, Index count) = 0;
  virtual double dot(const double* a, const double* b, Index count) = 0;
  virtual void gemm(const Gemm& product) = 0;
};

using Memory = std::shared_ptr<void>;

/// Of a device with memory of its own. Copies are between memory that sides of one class gave, or the host's.
class GpuSide : public Side {
 public:
  virtual Memory allocate(Index bytes) = 0;
  virtual Memory allocate_pinned(Index bytes) = 0;
  virtual void upload(const void* from, void* to, Index bytes) = 0;
  virtual void download(const void* from, void* to, Index bytes) = 0;
  virtual void send(const void* from, GpuSide& peer, void* to, Index bytes) = 0;
};

/// Work that is ready to be timed. It owns its data.
struct Trial {
  std::function<void()> call;
  /// What is wrong with the results of the calls so far; empty if nothing is.
  std::function<std::string()> fault;
};

enum class Signal { events, flags };

/// HIP or CUDA.
class NativeSide : public GpuSide {
 public:
  virtual bool is_amd() const = 0;
  /// The versions of the runtime and of the driver's interface.
  virtual std::string versions() const = 0;
  /// Makes this the thread's GPU, and gives the stream that `wait` waits for.
  virtual void* select() = 0;
  virtual void wait() = 0;

  virtual bool can_reach(const NativeSide& peer) const = 0;
  /// Turns peer access on or off in both directions, for as long as the result lives.
  virtual std::shared_ptr<void> set_peer_access(NativeSide& peer, bool on) = 0;
  /// A call sends a number to the peer and back, `rounds` times. Peer access must be on.
  virtual Trial ping_pong(NativeSide& peer, Signal signal, int rounds) = 0;
};

/// How many devices OpenMP offers to this program.
int count_openmp_devices();
std::unique_ptr<GpuSide> open_openmp_side(Context& ctx);
/// Plain threads, as many as OpenMP's and on the same processors.
std::unique_ptr<Side> open_thread_side(int threads);
/// Null in a build without tuned kernels.
std::unique_ptr<NativeSide> open_native_side(const DeviceInfo& gpu);

}  // namespace ferry::bench::node
