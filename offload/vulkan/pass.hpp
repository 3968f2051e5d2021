// How a Vulkan kernel dispatches its shaders.
#pragma once

#include <span>

#include "offload/backend.hpp"
#include "offload/vulkan/adapter.hpp"
#include "offload/vulkan/schedule.hpp"

namespace ferry::vulkan {

/// SPIR-V, which the generated shaders.hpp names.
using Shader = std::span<const std::uint32_t>;

// `Dispatch::work` counts operations of the matrix units. These are worth so many of them.
constexpr double kWorkOfAFlop = 8, kWorkOfAByte = 128;

/// What is pushed ahead of a shader's arguments.
struct Preamble {
  Index first_workgroup;  ///< Of the grid, of which a dispatch may be a run.
  Address spare_word;     ///< The first of four zeros, which a shader may read in place of an array that is absent.
};

struct Dispatch {
  const Shader& shader;
  std::vector<int> constants;
  Index groups;
  double work;
  Address spare_word;
  std::span<const std::byte> arguments;
  std::span<const Access> accesses;
};

/// What kernels ask of the backend.
class Dispatcher : public Backend {
 public:
  virtual const Adapter& adapter() const = 0;
  virtual void dispatch(const Dispatch& dispatch) = 0;
  /// Bytes from an address to the end of its allocation.
  virtual Index rest_of(Address address) const = 0;
  /// The device's copy of a static array.
  virtual Address constant(std::span<const std::uint32_t> words) = 0;
};

/// A shader gets its addresses from `in` and `out`, and the barriers before and after the next `run` follow from them.
class Pass : public ferry::Pass {
 public:
  explicit Pass(const ferry::Pass& pass) : ferry::Pass(pass) { plain = true; }

  const Adapter& adapter() const { return device().adapter(); }
  /// Whether a kernel may use a shader that is not plain, or one on cooperative matrices. One that asks last is taken
  /// to do so.
  bool takes_tuned() { return plain = plain && portable, !portable; }
  bool has_matrices() const { return !portable && adapter().matrices.m > 0; }
  bool takes_matrices() { return has_matrices() && takes_tuned(); }

  /// 0 for what is absent. Without a count of bytes, a shader may touch all up to the end of the allocation.
  Address in(const void* start, Index bytes = -1) { return note(start, bytes, false); }
  Address out(void* start, Index bytes = -1) { return note(start, bytes, true); }
  Address in(const ConstView& view) { return note(view, false); }
  Address out(const View& view) { return note(view, true); }
  Address constant(std::span<const std::uint32_t> words) {
    return launches && !words.empty() ? device().constant(words) : 0;
  }

  /// `groups` workgroups of `threads`, with the specialisation constants from the id 2 on. The queue cuts up a dispatch
  /// with much work, which is by default a few hundred bytes a thread.
  struct Grid {
    Index groups;
    int threads;
    std::vector<int> constants = {};
    double work = 256 * kWorkOfAByte * double(groups) * threads;
  };
  /// With a thread for each of the items.
  static Grid each(Index items, std::vector<int> constants = {}) {
    return {ceil_div(items, kLeastThreads), kLeastThreads, std::move(constants)};
  }

  template <class Arguments>
  void run(const Shader& shader, const Grid& grid, const Arguments& arguments) {
    static_assert(sizeof(Preamble) + sizeof(Arguments) <= kPushBytes);
    run_bytes(shader, grid, std::as_bytes(std::span{&arguments, 1}));
  }

 private:
  Dispatcher& device() const { return static_cast<Dispatcher&>(*backend); }
  Address note(const void* start, Index bytes, bool writes);
  Address note(const ConstView& view, bool writes);
  void run_bytes(const Shader& shader, const Grid& grid, std::span<const std::byte> arguments);

  std::vector<Access> accesses_;
};

/// Shaders count the elements of a row, and rows, in 32 bits.
inline bool are_short(std::initializer_list<Index> extents) { return std::max(extents) < 1 << 30; }
constexpr Decline kTooLong = "it takes extents under 2^30";

/// In ops/vulkan_kernels.cpp.
KernelTable list_kernels();

}  // namespace ferry::vulkan
