// The resident step: a list of stages that one launch goes through, many times over.
//
// A stage's items are dealt out to the workgroups in turn. Each stage has a flag that counts its finished items, and
// waits for the flags of the stages that it needs. Those come earlier in the list, and every workgroup keeps to its
// order, so the earliest unfinished item can always run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "offload/pass.hpp"
#include "ops/attention/row_job.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry::resident {

constexpr int kWaves = 8, kMostStages = 8192, kMostNeeds = 6, kMostHidden = 8192;

enum class Kind { product, rows, rope, scores, select, attend, merge, route, draw, look_up, ending };

struct Need {
  int stage;
  std::uint32_t items;  // 0 if there is none
};

struct alignas(16) Stage {
  template <class Body>
  constexpr const Body& as() const {
    return *reinterpret_cast<const Body*>(body);
  }

  Kind kind;
  int items, first_worker;
  CacheKind cache;         // of `scores` and `attend`
  Need needs[kMostNeeds];  // if ids choose a product's matrices, the first writes those
  std::byte body[256];
};

/// A product reads its weights in slots: up to 16 rows of kSlotBytes, of which each wave has a slice.
constexpr int kSliceBytes = 128, kSlotBytes = kWaves * kSliceBytes;
/// Of shared memory: the bytes of x, and the fragments times tokens whose sums wait for an item's end.
constexpr int kXBytes = 32 << 10, kMostSums = 32, kMostTile = 8;

/// For each token, batch and row, where the matrix is ids[token, batch + term], or else the batch's own:
///
///     sum = the sum over terms of dot(matrix[row, :], x[token, batch, term, :])
///     out = factors[token, batch] * (gated ? swiglu of the two sums : sum) + addends
///
/// With a gain, x is first normed. An item is a tile of tokens, a batch and a part of the rows.
struct Product {
  const std::byte *values[2], *scales[2];
  Index matrix_stride, scale_matrix_stride;
  std::uint32_t row_stride, scale_row_stride;
  int width_shift;                         // a weight has 16 >> this bits
  int scale_row_shift, scale_slice_shift;  // from rows and slices to their blocks of scales
  int gated, rows, columns, pieces;        // the last are a row's slots
  const std::int32_t* ids;
  const float* factors;
  int matrices, batches, terms, tokens;
  int tile_shift, parts, part_rows, fragment_rows, chunk_slots;
  const bf16 *x, *gain;
  float eps, inverse_columns;
  Type out_type;
  void* out;
  const bf16* addends[2];  // laid out as `out`, which either may be
  int x_stride, x_batch_stride, out_stride, out_batch_stride;
};

struct Rows {
  RowJob job;
  RowTokens tokens;
  int waves;  // of a token
};

/// The last stage, if there are several steps. It ends the launch at one of these ids or kNotFinite, or once `request`
/// is not 0.
struct Ending {
  AdvanceCall advance;
  const std::int32_t* end_ids;
  int ends;
  const std::uint32_t* request;
};

/// Zeros at the start of a launch. The stages' flags follow it.
struct alignas(128) Control {
  std::uint32_t arrivals, workers;
  std::uint32_t failed;   // 1 + the stage whose wait ran out
  std::uint32_t stopped;  // the steps after which `Ending` said so
  alignas(128) std::byte zeros[2 * packed::kWidth];
};
constexpr int kFlagStride = 8;

/// Nanoseconds modulo 2^32, of one worker in one stage. They are odd, or 0 if it had no item.
struct Stamps {
  std::uint32_t begin, ready, end;
};

}  // namespace ferry::resident

namespace ferry {

struct ResidentCall {
  const resident::Stage* stages;
  int count, steps, workgroups;
  std::uint32_t patience;  // looks at a flag
  resident::Control* control;
  std::uint32_t* flags;
  resident::Stamps* stamps;  // [stages, workgroups], of the last step; or null
};

FirstUse first_use(const ResidentCall& call);

}  // namespace ferry
