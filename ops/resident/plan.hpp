// Writing the stages of a resident step.
#pragma once

#include <ferry/fused.hpp>
#include <ferry/pooled.hpp>

#include <cstring>
#include <string>
#include <vector>

#include "offload/call.hpp"
#include "ops/attention/attend.hpp"
#include "ops/attention/multi_head.hpp"
#include "ops/indexer/kernels.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/norm/kernels.hpp"
#include "ops/resident/room.hpp"
#include "ops/resident/wiring.hpp"
#include "ops/streams/kernels.hpp"

namespace ferry::resident {

/// See `Product`. The matrices are one, a stack with one for each batch, or a stack that `ids` choose from.
struct ProductArguments {
  ConstView x;  // [tokens, columns], or [tokens, batches, columns]
  Weights weights, up = {};
  View out;  // likewise
  ConstView gain = {};
  float eps = 0;
  ConstView ids = {}, factors = {};  // [tokens, k]. If `out` has no batches, the k are terms
  ConstView addend = {}, part = {}, bias = {};
  Room room = Room::all;
  Sharing sharing = Sharing::none;  // to gather, the weights are this rank's rows and `out` has all
  float limit = kInfinity;          // of the SwiGLU
};

/// Arguments are those that the tuned operators take. Each function adds stages, which wait for those whose memory they
/// share. It throws Error where the resident step takes less than the operators do.
class Plan {
 public:
  /// With no memory, it only counts what is needed.
  Plan(Context& ctx, std::byte* memory, const Control* control);

  /// Lasts for the whole step.
  View take(Type type, const Shape& shape);

  void product(const std::string& name, const ProductArguments& arguments);
  /// Gives each of the latest products that wrote these columns its part of the bias.
  void add_bias(const ConstView& out, const ConstView& bias);
  void route(const std::string& name, const RouteCall& call);
  /// `absorb` adds the product that writes the start of q. The next product must be the only reader of `out`, which it
  /// may merge from parts. Without `out`, both of these only write the caches.
  void attend(const std::string& prefix, const Attention& attention, const std::optional<Indexer>& indexer,
              const Batch& batch, const View& selection, const View& out, const std::function<void()>& absorb);
  void attend(const std::string& prefix, const GroupedHeads& attention, const Batch& batch, const View& out);
  /// `find_queries` adds the product that writes q. It is called once the indexer is under way.
  void attend(const std::string& prefix, const PooledHeads& attention, const Batch& batch, const View& out,
              const std::function<void()>& find_queries);
  /// It needs y and a connection. The mix is left to `weigh_streams`, which must come before the next.
  void join_streams(const std::string& prefix, const StreamsCall& call);
  void weigh_streams();
  void sample(const SampleCall& call);
  /// Rows of x, which are copied to `residual` and normed once or twice, as far as those arguments are given.
  void look_up(const std::string& name, const NormCall& call);
  /// It follows all stages, and the next step follows it.
  void end(const Ending& ending);

  /// They are yet to be wired.
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<Ports>& ports() const { return ports_; }
  const std::vector<std::string>& names() const { return names_; }
  Index bytes() const { return bytes_; }
  Index workers() const { return workers_; }
  /// Of one step, but for the ending's.
  int exchanges() const { return exchanges_; }
  /// The most keys that one workgroup takes in a stage of MLA.
  Index longest_walk() const { return longest_walk_; }

 private:
  template <class Body>
  void add(const std::string& name, Kind kind, const Body& body, Index items, Ports ports);
  Stage& add_stage(const std::string& name, Kind kind, Index items, Ports ports);
  /// With `room`, a wave takes as many rotary ends in turn as keep the stage to so many items.
  void write_rows(const std::string& name, const RowJob& job, const RowTokens& tokens, Ports ports, Index room = 0);
  void write_rows(const std::string& prefix, const GroupedHeads& attention, const RowsCall& rows);
  void write_any_rows(const std::string& name, const RowsCall& call, const ConstView& from, const View& to);
  /// The job turns the queries `from` there.
  void select(const std::string& prefix, const RowJob& job, const RowTokens& tokens, const ConstView& from,
              const ScoresCall& call, const View& selection, Carver& carver);
  /// Of a stage that has written MLA's result in parts, or with one part into `out` and `lse` themselves.
  struct Parts {
    const void* out = nullptr;
    ConstView all;
    const bf16* values = nullptr;
    const float* lse = nullptr;
    int count = 0;
  };
  Parts attend_narrowly(const std::string& name, const MlaCall& call, const ConstView& slots, Carver& carver);
  Index spares() const { return workers_ - multipliers_; }
  /// The scratch that one copy of `carver_` has dealt out since it was `before`.
  ConstView carved(const Carver& before, const Carver& after);

  Context& ctx_;
  Call call_;
  const Control* control_;
  Index workers_, multipliers_;  // the latter take the products, and the rest what is small and urgent
  int wave_width_;
  Carver carver_;
  Index bytes_ = 0, next_spare_ = 0, longest_walk_ = 0;
  Index lent_ = 0;  // the first multipliers, which the next product leaves to the indexer
  int exchanges_ = 0;
  Parts unmerged_;
  View records_;  // of the streams
  std::function<void()> unweighed_;
  std::vector<Ports> ports_;
  std::vector<Stage> stages_;
  std::vector<std::string> names_;
};

template <class Body>
void Plan::add(const std::string& name, Kind kind, const Body& body, Index items, Ports ports) {
  static_assert(sizeof(Body) <= sizeof(Stage::body) && std::is_trivially_copyable_v<Body>);
  std::memcpy(add_stage(name, kind, items, std::move(ports)).body, &body, sizeof body);
}

}  // namespace ferry::resident
