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
  /// For tiles of `rows`, whose copies the `members` of a cluster share.
  static Operand of(const ConstView& view, int rows, int members) {
    const bool turned = is_turned(view);
    const ConstView runs = turned ? view.transpose(1, 2) : view;
    const auto lines_for = [&](Index count) {
      return int(round_up(count, turned ? 64 : members > 1 ? 8 * members : 1));
    };
    return {static_cast<const std::byte*>(view.data()),
            view.extent(0) > 1 ? 2 * view.stride(0) : 0,
            runs.extent(1) > 1 ? 2 * runs.stride(1) : 0,
            int(view.extent(1)),
            lines_for(lesser<Index>(rows, view.extent(1))),
            lines_for((view.extent(1) - 1) % rows + 1),
            members,
            turned,
            !rows_aligned(runs)};
  }

  /// For a stage of `count` lines. Each member copies a part of every box.
  CUtensorMap map(Index batches, Index depth, int count) const {
    return hopper::tensor_map(data, {2 * (turned ? rows : depth), turned ? depth : rows, batch_bytes ? batches : 1},
                              {line_bytes, batch_bytes}, kLineBytes, box_lines(count), line_bytes % kLineBytes == 0);
  }
  constexpr int box_lines(int count) const { return (turned ? kDepth : count) >> (members - 1); }

  /// Moves a line that a Copier has brought to its start.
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
      for (int w = 0; w < 4; ++w)
        quad.word[w] = ptx::prmt(words[4 * i + w], words[4 * i + w + 1], late & 2 ? 0x5432 : 0x3210);
      quads[hopper::swizzled(i, line)] = quad;
    }
  }

  const std::byte* data;
  Index batch_bytes, line_bytes;
  int rows, lines, last_lines;  // the latter two in a stage: of most tiles, and of the last
  int members;
  bool turned, unaligned;
};

/// One thread's bulk copies of an item's stages. They are slow to fill rows past the last, and so leave those out.
class Boxes {
 public:
  /// `maps` are for `Operand::lines` and for `last_lines`.
  FERRY_DEVICE Boxes(const Operand& of, const CUtensorMap* maps, int batch, int row, int column)
      : lines(row >= of.rows             ? 0
              : of.rows - row < of.lines ? of.last_lines
                                         : of.lines),
        map_(maps[!of.turned && lines < of.lines]),
        matrix_(of.batch_bytes ? batch : 0) {
    const int first = (int(blockIdx.x) & (of.members - 1)) * of.box_lines(lines);
    offset_ = first * kLineBytes, byte_ = 2 * (of.turned ? row : column), line_ = (of.turned ? column : row) + first;
  }

  FERRY_DEVICE void copy_next(const Operand& of, std::byte* stage, const Barrier& done) {
    const auto copy = [&](int top) {
      std::byte* to = stage + offset_ + top * kLineBytes;
      if (of.members > 1) return hopper::copy_box_to_both(to, map_, byte_ + 2 * top, line_, matrix_, done);
      hopper::copy_box(to, map_, byte_ + 2 * top, line_, matrix_, false, done);
    };
    if (lines > 0) copy(0);
#pragma unroll 1
    for (int top = 64; of.turned && top < lines; top += 64) copy(top);
    of.turned ? line_ += kDepth : byte_ += kLineBytes;
  }

  const int lines;

 private:
  const CUtensorMap& map_;
  int matrix_, offset_, byte_, line_;
};

/// A thread's part of copying an item's stages of up to kLines, with the rest of its warpgroup. A line that starts late
/// ends in its Quad of `tails`. What lies past the depth becomes zeros.
template <int kLines>
class Copier {
 public:
  FERRY_DEVICE Copier(const Operand& of, int batch, int row, int column) : inside_(lesser(of.rows - row, of.lines)) {
    const std::byte* origin =
        of.data + batch * of.batch_bytes + (of.turned ? column : row) * of.line_bytes + 2 * (of.turned ? row : column);
    body_ = origin + thread() / 8 * of.line_bytes,
    tail_ = origin + (of.turned ? thread() % 64 : thread()) * of.line_bytes;
  }

  // A thread's lines lie a multiple of 16 bytes apart.
  FERRY_DEVICE void copy_next(const Operand& of, std::byte* stage, Quad* tails, int depth) {
    constexpr int kStep = kGroupThreads / 8;
    const int line = thread() / 8, own = thread() % 8 * 16 - int(std::uintptr_t(body_) % 16),
              last = kLineBytes - int(std::uintptr_t(tail_) % 16);
    const auto within = [](int count, int byte) {
      return count > 0 ? lesser(greater(2 * lesser(count, 64) - byte, 0), 16) : 0;
    };
    Quad* to = reinterpret_cast<Quad*>(stage) + line * 8 + hopper::swizzled(thread() % 8, line);
    const std::byte* from = body_ + own;
    if (of.turned) {
#pragma unroll
      for (int i = 0; i < kDepth / kStep; ++i, from += kStep * of.line_bytes) {
#pragma unroll
        for (int top = 0; top < kLines; top += 64)
          hopper::copy_part(within(inside_ - top, own) > 0, to[(top + i * kStep) * 8], from + 2 * top,
                            line + i * kStep < depth ? within(inside_ - top, own) : 0);
      }
#pragma unroll
      for (int first = 0; first < kLines; first += kGroupThreads) {
        const int top = first + thread() / 64 * 64, bytes = within(inside_ - top, last);
        hopper::copy_part(bytes > 0, tails[first + thread()], tail_ + 2 * top + last,
                          thread() % 64 < depth ? bytes : 0);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLines / kStep; ++i, from += kStep * of.line_bytes) {
        if (i % 4 == 0 && i * kStep >= inside_) break;
        hopper::copy_part(line + i * kStep < inside_, to[i * kStep * 8], from, within(depth, own));
      }
#pragma unroll
      for (int first = 0; first < kLines; first += kGroupThreads)
        hopper::copy_part(of.unaligned && first + thread() < inside_, tails[first + thread()],
                          tail_ + first * of.line_bytes + last, within(depth, last));
    }
    const Index step = of.turned ? kDepth * of.line_bytes : kLineBytes;
    body_ += step, tail_ += step;
  }

 private:
  static FERRY_DEVICE int thread() { return int(threadIdx.x); }

  const std::byte *body_, *tail_;  // the starts of this thread's first lines
  int inside_;
};

}  // namespace ferry::tuned::gemms
