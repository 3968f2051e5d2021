// The resident product's arguments, and how it is cut up.
//
// An item is a tile of tokens, a batch and some bands of rows. A slot is a band by a few slices, which are runs of a
// row's bytes. Two teams of waves take the slots in turn, and each wave two slices of 16 of their rows.
//
// Weights of GGUF and f32 are in spans instead. A slice is then a span, and all waves take every slot.
#pragma once

#include <cstddef>
#include <cstdint>

#include "offload/numbers.hpp"
#include "ops/common/matrix.hpp"
#include "ops/linear/tuned/span_cuts.hpp"

namespace ferry::resident {

constexpr int kWaves = 8, kTeams = 2, kTeamWaves = kWaves / kTeams, kSliceBytes = 128;
/// Of shared memory: the bytes of x, and the bands times tokens whose sums wait for an item's end.
constexpr int kXBytes = 32 << 10, kMostSums = 32, kMostTile = 8;

/// Divides any number whose product with the divisor is well below 2^32.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(Index divisor) : factor_(std::uint32_t(UINT32_MAX / divisor)) {}
  constexpr int into(int number) const { return int(std::uint64_t{std::uint32_t(number + 1)} * factor_ >> 32); }

 private:
  std::uint32_t factor_;
};

/// What the ranks do with a product's results.
enum class Sharing {
  none,
  sum,    // each has a part of every sum
  gather  // each has `rows` of `all_rows`. Those of the last ones overlap, so that none is past the end
};

/// For each token, batch and row, where the matrix is ids[token, batch + term], or else the batch's own:
///
///     sum = the sum over terms of dot(matrix[row, :], x[token, batch, term, :])
///     out = factors[token, batch] * (gated ? swiglu of the two sums : sum) + bias[row] + part + addend
///
/// With a gain, x is first normed. The ranks share all but the addend.
struct alignas(16) Product {
  int width_shift;  // a weight has 16 >> this bits
  int x_shift;      // in shared memory, the i-th Quads of 8 runs of 2^this lie together
  tuned::spans::Cuts spans;
  float limit;  // of the SwiGLU
  int gated, rows, slices;
  int across, pieces;  // the slices of a slot, and the slots of a row
  int abreast;         // the waves of a team that share 16 rows
  int band_rows, part_rows;
  int tile_shift, tokens, batches, terms;
  int groups, chunk_slots;  // the former are tiles times batches
  Divisor by_groups, by_batches, by_band_rows, by_abreast, by_pieces;

  // A slot in a ring.
  int slot_bytes;
  int box_bytes;  // of a row of its scales; or 0 if they are copied as one run
  std::uint32_t scale_row_stride;
  int scale_row_shift, scale_slice_shift;  // from rows and slices to their blocks of scales

  const bf16 *x, *gain;
  int x_stride, x_batch_stride;
  float eps, inverse_columns;
  // If there are any, x is [parts, tokens, batches, 512], which are merged by these.
  const float* part_lse;
  int parts;

  void* out;
  const float* factors;
  const bf16* addend;  // laid out as `out`, which it may be
  const float* part;   // likewise
  const void* bias;
  Type out_type, bias_type;
  int out_stride, out_batch_stride;
  Sharing sharing;
  int exchange, all_rows;  // the former counts those of a step, from 1

  int matrices;
  const std::int32_t* ids;
  const std::byte *values[2], *scales[2];
  Index matrix_stride, scale_matrix_stride;
  std::uint32_t row_stride;
};

/// Fills in the weights and the cuts of a product whose tokens, batches and terms are known. Gives the items.
Index cut_product(Product& p, const Matrix& first, const Matrix& second, Index workers, int wave_width);

inline bool is_in_spans(Type type) { return is_gguf(type) || type == Type::f32; }

}  // namespace ferry::resident
