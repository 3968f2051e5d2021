// How a stage of a 16-bit operand gets into shared memory, as swizzled lines of 128 bytes.
//
// Bulk copies need lines that start on 16-byte boundaries. Other lines are copied by threads, from the boundary before
// each, and then moved into place.
#pragma once

#include "offload/alignment.hpp"
#include "ops/gemm/hopper/job.hpp"

namespace ferry::tuned::gemms {

constexpr int kDepth = 64, kLineBytes = 128, kBlockBytes = 64 * kLineBytes;

/// Of a, or of b^T. Lines are its rows; or if it is `turned` its columns, in blocks of 64 rows.
struct Operand {
  /// For tiles of `rows`.
  static Operand of(const ConstView& view, int rows) {
    const bool turned = is_turned(view);
    const ConstView runs = turned ? view.transpose(1, 2) : view;
    const int inside = int(lesser<Index>(rows, view.extent(1)));
    return {static_cast<const std::byte*>(view.data()), view.extent(0) > 1 ? 2 * view.stride(0) : 0,
            runs.extent(1) > 1 ? 2 * runs.stride(1) : 0, int(view.extent(1)), turned ? int(round_up(inside, 64)) : inside,
            turned, !rows_aligned(runs)};
  }

  /// The `members` of a cluster each copy a part of every box.
  CUtensorMap map(Index batches, Index depth, int members) const {
    return hopper::tensor_map(data, {2 * (turned ? rows : depth), turned ? depth : rows, batch_bytes ? batches : 1},
                              {line_bytes, batch_bytes}, kLineBytes, box_lines(members));
  }
  constexpr int box_lines(int members) const { return (turned ? kDepth : lines) >> (members - 1); }

  /// Calls `copy(to, byte, line, matrix)`.
  template <class Copy>
  FERRY_DEVICE void for_each_box(std::byte* stage, int batch, int row, int column, int member, int members, Copy copy) const {
    const int first = member * box_lines(members), matrix = batch_bytes ? batch : 0;
    stage += first * kLineBytes;
    if (!turned) return copy(stage, 2 * column, row + first, matrix);
    for (int top = 0; top < lines; top += 64) copy(stage + top * kLineBytes, 2 * (row + top), column + first, matrix);
  }

  /// By a warpgroup. A line that starts late ends in its Quad of `tails`. What lies past `depth` becomes zeros.
  FERRY_DEVICE void copy_lines(std::byte* stage, Quad* tails, int batch, int row, int column, int depth) const {
    const int thread = int(threadIdx.x % kGroupThreads), inside = lesser(rows - row, lines);
#pragma unroll 1
    for (int top = 0; top < (turned ? inside : 1); top += 64) {
      const std::byte* origin = data + batch * batch_bytes + (turned ? column : row) * line_bytes + 2 * (turned ? row + top : column);
      const int count = turned ? kDepth : inside, present = turned ? depth : inside;
      const int bytes = 2 * lesser(turned ? inside - top : depth, 64);
      // A thread's lines lie a multiple of 16 bytes apart.
      const auto copy = [&](Quad* to, int to_step, int line, int step, int quad) {
        const std::byte* from = origin + line * line_bytes;
        const int late = int(std::uintptr_t(from) % 16), own = lesser(greater(late + bytes - 16 * quad, 0), 16);
        if (turned && own == 0) return;
        from += 16 * quad - late;
#pragma unroll 4
        for (; line < count; line += step, from += step * line_bytes, to += to_step)
          ptx::cp_async_16(to, from, line < present ? own : 0);
      };
      const int line = thread / 8;
      copy(reinterpret_cast<Quad*>(stage) + (top + line) * 8 + hopper::swizzled(thread % 8, line), kGroupThreads, line,
           kGroupThreads / 8, thread % 8);
      if (unaligned) copy(tails + top + thread, kGroupThreads, thread, kGroupThreads, 8);
    }
  }

  /// Moves a line that `copy_lines` has brought to its start.
  FERRY_DEVICE void align_line(std::byte* stage, const Quad* tails, int batch, int line) const {
    const Word late = (Word(std::uintptr_t(data)) + Word(batch) * Word(batch_bytes) + line * Word(line_bytes)) % 16;
    Quad* quads = reinterpret_cast<Quad*>(stage) + line * 8;
    Word words[36];
#pragma unroll
    for (int i = 0; i < 9; ++i) {
      const Quad quad = i < 8 ? quads[hopper::swizzled(i, line)] : tails[line];
#pragma unroll
      for (int w = 0; w < 4; ++w) words[4 * i + w] = quad.word[w];
    }
#pragma unroll
    for (int w = 0; w < 34; ++w) words[w] = late & 8 ? words[w + 2] : words[w];
#pragma unroll
    for (int w = 0; w < 33; ++w) words[w] = late & 4 ? words[w + 1] : words[w];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      Quad quad;
#pragma unroll
      for (int w = 0; w < 4; ++w) quad.word[w] = ptx::prmt(words[4 * i + w], words[4 * i + w + 1], late & 2 ? 0x5432 : 0x3210);
      quads[hopper::swizzled(i, line)] = quad;
    }
  }

  const std::byte* data;
  Index batch_bytes, line_bytes;
  int rows, lines;  // the latter in a stage: rows past the last are slow to fill
  bool turned, unaligned;
};

}  // namespace ferry::tuned::gemms
