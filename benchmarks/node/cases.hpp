// What a node check measures.
#pragma once

#include "benchmarks/node/patterns.hpp"
#include "benchmarks/node/site.hpp"

namespace ferry::bench::node {

struct NodeCase {
  Site* site;
  Site* peer = nullptr;
  std::string name, side;  ///< Such as "gemm/f32" and "openmp".
  std::string kernel, type;
  std::vector<Index> shape;
  double bytes = 0, flops = 0;  ///< Of one step.
  int steps = 1;                ///< In a call. The time of one is reported.
  bool fits_in_cache = true;
  std::function<Trial()> prepare;
  std::optional<double> seconds;  ///< Of what happens only once, and has happened.
};

/// Thrown by `prepare` where the hardware lacks what the case measures.
struct Unavailable : Error {
  using Error::Error;
};

/// With `small`, at toy sizes.
void add_device_cases(std::vector<NodeCase>& cases, Site& site, bool small);
void add_vulkan_cases(std::vector<NodeCase>& cases, Site& site, bool small);
/// Copies from one device to the other.
void add_peer_copies(std::vector<NodeCase>& cases, Site& from, Site& to, bool small);
void add_ping_pongs(std::vector<NodeCase>& cases, Site& near, Site& far, bool small);

/// Of a copy to or from the host or a peer.
constexpr Index transfer_bytes(bool small) { return Index{1} << (small ? 18 : 27); }

/// Values that use most bits of an f64, and leave room for a triad. Outputs start as `kStale`.
constexpr Pattern kFirst{1, 50}, kSecond{2, 50}, kStale{3, 50};

inline double* doubles(const Memory& memory) { return static_cast<double*>(memory.get()); }
Memory filled(Site& site, GpuSide& owner, Index count, Pattern pattern, Number type = Number::f64);
/// Empty for none.
std::string describe_wrong(Index wrong, Index count);

}  // namespace ferry::bench::node
