// Writing the stages of a resident step.
#pragma once

#include <ferry/fused.hpp>

#include <string>
#include <vector>

#include "offload/call.hpp"
#include "ops/attention/attend.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/resident/kernels.hpp"

namespace ferry::resident {

/// Stages, by their place in the list.
using Stages = std::vector<int>;

inline Stages operator+(Stages some, const Stages& more) {
  some.insert(some.end(), more.begin(), more.end());
  return some;
}

/// See `Product`. The matrices are one, a stack with one for each batch, or a stack that `ids` choose from.
struct ProductArguments {
  ConstView x;  // [tokens, columns], or [tokens, batches, columns]
  Weights weights, up = {};
  View out;  // likewise
  ConstView gain = {};
  float eps = 0;
  ConstView ids = {}, factors = {};  // [tokens, k]. If `out` has no batches, the k are terms
  ConstView addends[2] = {};
  bool aside = false;  // so small that it is left to the workgroups that take no other product
};

/// Arguments are those that the tuned operators take. Each function adds stages that wait for `needs`, and gives those
/// that finish its work. It throws Error where the resident step takes less than they do.
///
/// A stage may write what another reads only if one of them comes after the other by a chain of needs.
class Plan {
 public:
  /// With no memory, it only counts what is needed.
  Plan(Context& ctx, std::byte* memory, const Control* control);

  /// Lasts for the whole step.
  View take(Type type, const Shape& shape);

  Stages product(const std::string& name, const ProductArguments& arguments, const Stages& needs);
  Stages route(const std::string& name, const RouteCall& call, const Stages& needs);

  /// What the arguments of `attend` wait for.
  struct Sources {
    Stages keys, queries, indexer_weights;  // `queries` are the rotary parts and the indexer's
    std::function<Stages()> absorb;         // adds what writes the rest of q
  };
  Stages attend(const std::string& prefix, const Attention& attention, const std::optional<Indexer>& indexer,
                const Batch& batch, const View& selection, const View& out, const Sources& sources);

  Stages sample(const SampleCall& call, Stages needs);
  Stages look_up(const ConstView& table, const ConstView& ids, const View& out, const Stages& needs);
  void end(const Ending& ending, const Stages& needs);

  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<std::string>& names() const { return names_; }
  Index bytes() const { return bytes_; }

 private:
  template <class Body>
  Stages add(const std::string& name, Kind kind, const Body& body, Index items, const Stages& needs);
  Stages write_rows(const std::string& name, const RowJob& job, const RowTokens& tokens, const Stages& needs);
  Stages select(const std::string& prefix, const Indexer& indexer, const Paging& paging, const IndexerScratch& scratch,
                const View& selection, Carver& carver, Stages needs);
  static void cut_into_items(Product& p, Index workers, Index& items);

  Call call_;
  const Control* control_;
  Index workers_, multipliers_;  // the latter take the products, and the rest what is small and urgent
  Carver carver_;
  Index bytes_ = 0, next_spare_ = 0;
  std::vector<Stage> stages_;
  std::vector<std::string> names_;
};

}  // namespace ferry::resident
