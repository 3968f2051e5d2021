#pragma once

#include <ferry/elementwise.hpp>
#include <ferry/view.hpp>

#include "offload/launch.hpp"
#include "offload/pass.hpp"

namespace ferry {

class Call;

/// c = activation(alpha * a * b + beta * c + bias) + addend. All have a batch dimension. The last two are optional,
/// and have c's shape and type.
struct GemmCall {
  bool is_fused() const { return bias || addend || activation != Activation::identity; }
  /// The product for some of c's rows, in dimension 1, or of its columns.
  GemmCall part(int dimension, Index first, Index count) const;

  double alpha;
  ConstView a, b;
  double beta;
  View c;
  ConstView bias = {}, addend = {};
  Activation activation = Activation::identity;
};

/// The same product, as c^T = b^T * a^T.
GemmCall transposed(const GemmCall& call);

/// For checked arguments.
void run_gemm(Call& call, const GemmCall& arguments);
/// The same product as `gemm_omp` needs it.
GemmCall prepared(GemmCall call);

/// Takes up to 20 MiB of workspace, if that is there.
void gemm_omp(const Launch& launch, const GemmCall& call, Pass& pass);
/// What that is expected to take on a GPU with so many compute units, whose `Launch::fast_f64` is given,
/// and with so many bytes of workspace.
double portable_nanoseconds(const GemmCall& call, int compute_units, bool fast_f64, Index room);
/// What the host runs in its place, given `Launch::isa`. There x and the weights of `linear` may differ in type.
void gemm_on_host(const Launch& launch, const GemmCall& call, Pass& pass);

FirstUse first_use(const GemmCall& call);

namespace gemms {

constexpr Index kMostPartialBytes = 20 << 20;

/// How a product is shared out.
struct Plan {
  static constexpr int kBundles = -3, kPacks = -2, kEntries = -1;

  int tile;             ///< A row of tiles.hpp, or one of those.
  Index splits, share;  ///< Of k: how many, and for tiles how long.
};

/// The lanes that share each of so many sums of `terms`, as a power of two: enough to keep the device busy.
inline int span_bits(const Launch& launch, Index sums, Index terms) {
  int bits = 0;
  while (1 << bits < launch.wave_width && terms >> bits >= 8 &&
         sums << bits < 4 * launch.waves_to_fill() * launch.wave_width)
    ++bits;
  return bits;
}

/// The same for `Plan::kEntries`.
int span_bits(const Launch& launch, const GemmCall& call, Index splits);

/// With more than one split, `partial` has room for the sums of each.
void run_plan(const Launch& launch, const GemmCall& call, const Plan& plan, void* partial);
/// Finishes c from contiguous sums [splits, batch, m, n]. It needs no a or b.
void add_splits(const Launch& launch, const GemmCall& call, void* partial, Index splits);
/// How many of the batch's products a team of `multiply_packs` can hold. It takes no others, and has no splits.
Index pack_size(const GemmCall& call);
void multiply_packs(const Launch& launch, const GemmCall& call);
/// Likewise.
Index bundle_size(const GemmCall& call);
void multiply_bundles(const Launch& launch, const GemmCall& call);
void multiply_fragments(const Launch& launch, const GemmCall& call, const Plan& plan, void* partial);
void multiply_tiles(const Launch& launch, const GemmCall& call, const Plan& plan, void* partial);

}  // namespace gemms
}  // namespace ferry
