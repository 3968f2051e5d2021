#pragma once

#include <ferry/streams.hpp>

#include <optional>

#include "offload/launch.hpp"
#include "offload/pass.hpp"

namespace ferry {

constexpr int kMostStreams = 4;

/// `add_to_streams` if there is a y, and then `join_streams` if there is a connection. Where the streams `start`, each
/// becomes y, which `out` may be.
struct StreamsCall {
  bool has_mix() const { return connection && connection->base.size() > streams.extent(1); }

  ConstView y;
  bool start;
  View streams, mix;
  std::optional<HyperConnection> connection = {};
  View out = {};
  /// Only where `has_fusions`: the input is then their `weighted_sum`, with y as its addend if `has_addend`.
  ConstView terms = {}, factors = {};
  bool has_addend = true;
};

/// For checked arguments. Both in one call spare the tuned kernel a pass over the streams.
void run_streams(Context& ctx, const StreamsCall& call);

/// `projected` is z before its division.
void weigh_streams_omp(const Launch& launch, const ConstView& streams, const ConstView& projected,
                       const HyperConnection& connection, const View& pre, const View& mix);
void add_to_streams_omp(const Launch& launch, const ConstView& y, const ConstView& mix, const View& streams);

FirstUse first_use(const StreamsCall& call);

}  // namespace ferry
