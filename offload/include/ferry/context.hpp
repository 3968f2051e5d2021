#pragma once

#include <ferry/device.hpp>
#include <ferry/error.hpp>
#include <ferry/view.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace ferry {

/// The library's version, such as "0.1.0".
FERRY_API std::string_view version();

/// Which kernels a context may run. An operator that has no tuned kernel runs its portable one under all three.
/// So do `gemm`, `dense` and `multi_head_attention` where their tuned kernels decline.
///
/// On Vulkan all kernels are shaders, and an operator that has none is an error. There `portable` takes only those with
/// plain f32 arithmetic, and the others also those with cooperative matrices or dot products of bytes.
enum class Kernels {
  automatic,  ///< A tuned kernel where one takes the arguments, else the portable one.
  portable,   ///< Never a tuned kernel.
  tuned,      ///< A tuned kernel that declines is an error, and so is a library or device with none.
};

/// Whether a product with quantised weights may round its input; <ferry/linear.hpp> gives the errors. Tuned kernels can
/// round it to FP8 for FP8 and MXFP4 weights, and x86 hosts to int8 for GGUF's.
enum class Activations {
  automatic,  ///< Either, where that is faster, which depends on the device and on the tokens for each matrix.
  wide,       ///< Never. The default.
  fp8,        ///< Always. On a GPU with no FP8 matrix instruction, such as gfx90a, the tuned kernel declines.
  int8,       ///< For up to four tokens on a matrix. On a GPU it is as `wide`.
};

struct ContextOptions {
  Kernels kernels = Kernels::automatic;
  Activations activations = Activations::wide;

  /// A hipStream_t or cudaStream_t of the context's GPU. Without one, results are complete when an operator returns.
  /// With one, tuned kernels are queued on it and can be captured in a graph. A portable kernel or a copy follows the
  /// stream's work and is complete on return; but see `set_queued`. During capture a copy is an error, and so is a
  /// portable kernel on an AMD GPU. There, destroying the context or one of its Buffers waits for the device, as
  /// hipFree does.
  std::optional<void*> stream = std::nullopt;

  /// Wait for an NVIDIA GPU by spinning, which takes a core and saves some 20 us a call. The driver keeps this
  /// setting for the whole process.
  bool spin_wait = false;

  /// For debugging: each argument must lie within one Buffer of this context, or one array found by `mapped`.
  /// On Vulkan that is always checked.
  bool check_bounds = false;

  /// On the host, the most threads that an operator uses. 0 is as many as OpenMP would give a parallel region.
  int threads = 0;

  /// Hand `gemm`, and products in f64, to cuBLAS or rocBLAS, unless portable kernels are asked for. Such calls are
  /// ordered as tuned kernels are; their allocations and error bounds are the vendor's. It is an error on the host, or
  /// if the dynamic linker does not find that library.
  bool vendor_blas = false;
};

/// One kernel, and how often a context has run it.
struct KernelUse {
  std::string_view op;  ///< The operator's name; valid for the life of the process.
  bool tuned = false;
  Index calls = 0;
  bool fp8_activations = false;   ///< Whether it rounded its input to FP8.
  bool vendor = false;            ///< Whether cuBLAS or rocBLAS ran in its place.
  bool int8_activations = false;  ///< Whether it rounded the input of some tokens to int8.
};

/// A device, a queue and a workspace. One thread uses a context at a time; contexts share nothing.
///
/// Operators take views of the device's memory. They check their arguments first, and throw Error having written
/// nothing. No output may share an element with another argument, unless the operator says that it may be that
/// argument. They neither allocate nor copy, and the caller's own kernels must have finished writing their inputs (or
/// be queued on the context's stream).
///
/// On AMD GPUs and through Vulkan, a context's first use of each tuned kernel also checks it against the portable one,
/// on small cases in memory of their own, and throws Error if they differ.
class FERRY_API Context {
 public:
  /// Throws Error, saying why, if a GPU is asked for and cannot run this library's code. Never falls back to the host.
  explicit Context(Device device, const ContextOptions& options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  Device device() const;
  const DeviceInfo& info() const;
  /// The GPU's number in the CUDA or HIP runtime, which need not be OpenMP's; -1 on the host and on Vulkan. On an
  /// AMD GPU, throws Error unless the process has loaded HIP.
  int runtime_number() const;
  /// Bytes that can still be allocated. On the host, control groups and the address-space limit count.
  Index free_memory() const;

  /// Changes the choice for later calls. Throws Error on `tuned` where there are no tuned kernels.
  void set_kernels(Kernels kernels);
  void set_activations(Activations activations);
  /// Whether the linked library has tuned kernels for this device.
  bool has_tuned_kernels() const;
  /// The kernel of the latest operator call; `calls` is 0 before the first.
  KernelUse last_kernel() const;
  /// Every kernel run so far, in order of first use.
  std::vector<KernelUse> kernels_run() const;

  /// The device's copy of a host array that the caller has mapped through libomptarget (`target data`, `enter data`).
  /// Throws Error unless all of it is mapped. On the host it is the array itself.
  View mapped(View host);
  ConstView mapped(ConstView host);

  /// Copies between contiguous views of one type and size. Complete on return.
  void upload(ConstView host, View device);
  void download(ConstView device, View host);

  /// Replaces `ContextOptions::stream`. Kernels share the workspace, so it first waits for the old stream, which must
  /// still exist. If either is being captured it cannot wait, and the order between them is the caller's to keep.
  void set_stream(std::optional<void*> stream);
  /// While this is on, operators return without waiting, so that many cost one `synchronize`. They run in order on the
  /// stream, or with none on the default one, and then turning it off waits for them. Copies still wait, as do portable
  /// kernels on AMD GPUs. On the host it changes nothing.
  void set_queued(bool queued);
  /// Waits for all that is queued.
  void synchronize();

  /// The workspace in bytes that the operator calls within `calls` need on this context. They check their arguments
  /// and do not run, so their views may have null addresses.
  Index workspace_for(const std::function<void()>& calls);
  /// The workspace's size: 32 MiB at first. An operator that needs more throws Error and says how much.
  Index workspace_size() const;
  /// Grows the workspace to at least `bytes`. That moves it, so graphs captured earlier must not be replayed.
  /// Throws Error if the caller supplied the workspace and it is smaller.
  void reserve_workspace(Index bytes);
  /// Frees the context's own workspace and uses this contiguous device memory, aligned to 16 bytes, in its place.
  void use_workspace(View memory);

  struct State;  ///< Internal.

 private:
  friend class Buffer;
  friend class Call;
  std::shared_ptr<State> state_;
};

}  // namespace ferry
