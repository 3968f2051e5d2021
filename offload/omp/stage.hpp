// A stage is a tile of an operand in team memory, laid out for an Mma. A team moves it there through its registers,
// so that the next one's loads are in flight while it multiplies.
#pragma once

#include "offload/omp/source.hpp"
#include "offload/omp/team.hpp"

namespace ferry::team {

/// kRows rows of kQuads times 16 bytes. Those of a row change places, so that neither a row's nor a column's share a
/// bank.
template <class T, int kRows, int kQuads>
struct Stage {
  static_assert(kQuads == 4 || kQuads % 8 == 0);
  static constexpr int kRun = 16 / sizeof(T), kDepth = kQuads * kRun;

  template <class M>
  static constexpr bool kByMatrices = sizeof(T) == 2 && std::is_same_v<M, mma::Nvidia<T>>;
  template <class M>
  static constexpr bool kByDoubles = sizeof(T) == 8 && std::is_same_v<M, mma::Nvidia<T>>;

  static FERRY_INLINE unsigned place(unsigned row, unsigned quad) {
    return row * kQuads + (quad ^ (row & 2) ^ (row >> 2 & 1) ^ (kQuads > 4 ? (row & 1) << 2 : 0));
  }
  /// `first` is a constant, which so becomes an offset of the instruction.
  FERRY_INLINE Quad& at(unsigned first, unsigned row, unsigned quad) {
    return (quads + place((first & 7) + row, quad))[Index(first & ~7U) * kQuads];
  }

  /// A lane's run for one `step` of an Mma along the row `first + row`.
  template <mma::Mma M>
  FERRY_INLINE typename M::Run run(unsigned first, unsigned row, unsigned step, unsigned lane) {
    Quad parts[sizeof(typename M::Run) / 16];
    FERRY_UNROLL for (unsigned i = 0; i < sizeof parts / 16; ++i) {
      parts[i] = at(first, row, step * (M::kDepth / kRun) + M::run_start(lane) / kRun + i);
    }
    return __builtin_bit_cast(typename M::Run, parts);
  }

  /// The two operands of one `step`, from the row `first` on. They share an order of columns, which may not be `run`'s:
  /// NVIDIA's instruction wants its two rows' words in turn, which loads of 16 bytes would leave to be moved.
  template <mma::Mma M>
  FERRY_INLINE void left(unsigned first, unsigned step, unsigned lane, typename M::Run (&runs)[M::kRuns]) {
    FERRY_UNROLL for (int r = 0; r < M::kRuns; ++r) {
      if constexpr (kByMatrices<M>) {
        const auto words = matrix::load_matrices(&at(first, lane % 16, 4 * step + 2 * r + lane / 16));
        FERRY_UNROLL for (int w = 0; w < 4; ++w) runs[w % 2].value[2 * r + w / 2] = words.value[w];
      } else if constexpr (kByDoubles<M>) {
        runs[r] = doubles(first + 8 * r, step, lane);
      } else {
        runs[r] = run<M>(first + M::a_row(0, r), M::a_row(lane, 0), step, lane);
      }
    }
  }
  template <mma::Mma M>
  FERRY_INLINE typename M::Run right(unsigned first, unsigned step, unsigned lane) {
    if constexpr (kByMatrices<M>) {
      return matrix::load_matrices(&at(first, lane % 8, 4 * step + lane / 8));
    } else if constexpr (kByDoubles<M>) {
      return doubles(first, step, lane);
    } else {
      return run<M>(first, M::b_row(lane), step, lane);
    }
  }

  FERRY_INLINE matrix::Values<matrix::Register, 4> doubles(unsigned first, unsigned step, unsigned lane) {
    using Double [[gnu::may_alias]] = double;
    const auto column = [&](unsigned quad) { return reinterpret_cast<Double*>(&at(first, lane / 4, quad))[lane % 2]; };
    const matrix::Values<double, 2> pair{{column(4 * step + lane / 2 % 2), column(4 * step + 2 + lane / 2 % 2)}};
    return __builtin_bit_cast(matrix::Values<matrix::Register, 4>, pair);
  }

  /// Zeroes the columns from `depth` on.
  FERRY_INLINE void clear_from(int depth, unsigned thread, unsigned threads) {
    const int kept = (depth - int(thread % kQuads) * kRun) * int(sizeof(T));  // bytes
    if (kept >= 16) return;
    Quad mask;
    FERRY_UNROLL for (int w = 0; w < 4; ++w) mask[w] = kept > 4 * w + 2 ? ~0U : kept > 4 * w ? 0xFFFF : 0;
#pragma GCC unroll 1
    for (unsigned row = thread / kQuads; row < kRows; row += threads / kQuads) at(0, row, thread % kQuads) &= mask;
  }

  Quad quads[kRows * kQuads];
};

/// One thread's share of a stage on its way. No load is under a condition: past an edge, it repeats what is there.
template <class T, int kRows, int kQuads, int kThreads>
class Courier {
 public:
  using Target = Stage<T, kRows, kQuads>;
  /// If not, its threads are too few for single elements of 16 bits.
  static constexpr bool kTakesAnyWalk =
      kThreads % kRows == 0 && kThreads % (kQuads * 16 / greater<int>(sizeof(T), 4)) == 0;

  /// Starts to read `rows` x `depth` elements, at least one, from `origin`.
  FERRY_INLINE void fetch(Walk walk, const Source& from, const std::byte* origin, unsigned rows, unsigned depth,
                          unsigned thread) {
    fetch(
        walk, origin, rows, depth, thread,
        [&](const std::byte* base, unsigned row)
            FERRY_INLINED { return advance(base, lesser(row, rows - 1), from.row_stride); },
        [&](const std::byte* base, unsigned column)
            FERRY_INLINED { return advance(base, lesser(column, depth - 1), from.column_stride); });
  }

  /// The same for any matrix: two functions move an address to a row or a column, and keep it inside.
  template <class InRow, class InColumn>
  FERRY_INLINE void fetch(Walk walk, const std::byte* origin, unsigned rows, unsigned depth, unsigned thread,
                          InRow in_row, InColumn in_column) {
    thread = fresh(thread) % kThreads;
    if (walk == Walk::runs) {
      const std::byte* first = origin + lesser(thread % kQuads * 16, unsigned(depth * sizeof(T)) - 16);
      FERRY_UNROLL for (unsigned i = 0; i < kRuns; ++i) {
        held_[i] = Run(load_quad(in_row(first, thread / kQuads + i * (kThreads / kQuads))));
      }
    } else if (walk == Walk::along) {
      const unsigned column = thread % kRowWords * kPacked;
      const std::byte *first = in_column(origin, column), *second = in_column(origin, column + 1);
      FERRY_UNROLL_ALL for (unsigned i = 0; i < kWords; ++i) {
        const unsigned row = thread / kRowWords + i * (kThreads / kRowWords);
        hold(i, load_word(in_row(first, row), in_row(second, row)));
      }
    } else if (kPairs && walk == Walk::pairs) {
      const std::byte* first = origin + 2 * lesser(thread % (kRows / 2) * 2, rows - 2);
      FERRY_UNROLL_ALL for (unsigned i = 0; i < kWords; ++i) {
        hold(i, *reinterpret_cast<const Word*>(in_column(first, quad_of<kRows / 2>(thread, i / 8) * 8 + i % 8)));
      }
    } else {
      const std::byte* first = in_row(origin, thread % kRows);
      FERRY_UNROLL_ALL for (unsigned i = 0; i < kWords; ++i) {
        const unsigned column = (quad_of<kRows>(thread, i / kQuadWords) * kQuadWords + i % kQuadWords) * kPacked;
        hold(i, load_word(in_column(first, column), in_column(first, column + 1)));
      }
    }
  }

  FERRY_INLINE void deliver(Walk walk, Target& stage, unsigned thread) const {
    thread = fresh(thread) % kThreads;
    if (walk == Walk::runs) {
      FERRY_UNROLL for (unsigned i = 0; i < kRuns; ++i) {
        stage.at(i * (kThreads / kQuads), thread / kQuads, thread % kQuads) = Quad(held_[i]);
      }
    } else if (walk == Walk::along) {
      FERRY_UNROLL_ALL for (unsigned i = 0; i < kWords; ++i) {
        Quad& to = stage.at(i * (kThreads / kRowWords), thread / kRowWords, thread % kRowWords / kQuadWords);
        reinterpret_cast<Word*>(&to)[thread % kQuadWords] = word(i);
      }
    } else if (kPairs && walk == Walk::pairs) {
      // Half of the lanes store their odd row first, lest they meet the others in a bank.
      FERRY_UNROLL for (unsigned i = 0; i < kRuns; ++i) {
        const unsigned odd = (i ^ thread >> 2) & 1;
        Quad run;
        FERRY_UNROLL for (int w = 0; w < 4; ++w) {
          run[w] = join_halves(word(i / 2 * 8 + 2 * w), word(i / 2 * 8 + 2 * w + 1), odd);
        }
        stage.at(0, thread % (kRows / 2) * 2 + odd, quad_of<kRows / 2>(thread, i / 2)) = run;
      }
    } else {
      FERRY_UNROLL for (unsigned i = 0; i < kRuns; ++i) stage.at(0, thread % kRows, quad_of<kRows>(thread, i)) =
          Quad(held_[i]);
    }
  }

 private:
  using Word [[gnu::may_alias]] = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  static constexpr unsigned kRuns = kRows * kQuads / kThreads, kQuadWords = 16 / sizeof(Word);
  static constexpr unsigned kWords = kRuns * kQuadWords, kRowWords = kQuads * kQuadWords;
  static constexpr unsigned kPacked = sizeof(Word) / sizeof(T);
  static constexpr bool kPairs = kPacked == 2 && kRuns % 2 == 0;
  static_assert(kRuns > 0 && kThreads % (kRows / kPacked) == 0);

  // Where the threads stand kAbreast to a column.
  template <unsigned kAbreast>
  static FERRY_INLINE unsigned quad_of(unsigned thread, unsigned turn) {
    return thread / kAbreast + turn * (kThreads / kAbreast);
  }
  static FERRY_INLINE Word load_word(const std::byte* first, const std::byte* second) {
    if constexpr (kPacked == 1) return *reinterpret_cast<const Word*>(first);
    return *reinterpret_cast<const std::uint16_t*>(first) | Word{*reinterpret_cast<const std::uint16_t*>(second)} << 16;
  }
  FERRY_INLINE void hold(unsigned i, Word word) { held_[i / kQuadWords][i % kQuadWords] = word; }
  FERRY_INLINE Word word(unsigned i) const { return held_[i / kQuadWords][i % kQuadWords]; }

  using Run [[gnu::vector_size(16), gnu::may_alias]] = Word;
  Run held_[kRuns] = {};
};

/// A wave's sums, kRows x kColumns, in the fragments of an Mma.
template <mma::Mma M, int kRows, int kColumns>
struct Sums {
  static constexpr int kDown = kRows / M::kRows, kAcross = kColumns / M::kColumns;

  /// Calls `visit(sum, row, column, i)`, where i numbers the kDown * M::kRuns rows of which the lane has a part.
  template <class Visit>
  FERRY_INLINE void each(unsigned lane, Visit visit) {
    FERRY_UNROLL for (int i = 0; i < kDown; ++i) {
      FERRY_UNROLL_ALL for (int j = 0; j < kAcross; ++j) {
        FERRY_UNROLL for (int s = 0; s < M::kSums; ++s) {
          visit(parts[i][j].value[s], i * M::kRows + M::sum_row(lane, s), j * M::kColumns + M::sum_column(lane, s),
                i * M::kRuns + s * M::kRuns / M::kSums);
        }
      }
    }
  }

  /// Adds one `step` of the Mma along rows of two stages, from the rows `top` and `left` on, both multiples of 8.
  template <class A, class B>
  FERRY_INLINE void add(A& a, unsigned top, B& b, unsigned left, unsigned step, unsigned lane) {
    // Multiply-adds hold their operands widened, so they take a few bands of rows at a time.
    constexpr int kBands = M::kSums == 1 && sizeof(typename M::Operand) == 2 ? lesser(kDown, 4) : kDown;
    FERRY_UNROLL for (int band = 0; band < kDown; band += kBands) {
      if constexpr (kBands < kDown) lane = fresh(lane) % wave::kWidth;
      typename M::Run rows[kBands][M::kRuns];
      FERRY_UNROLL for (int i = 0; i < kBands; ++i)
          a.template left<M>(top + (band + i) * M::kRows, step, lane, rows[i]);
      FERRY_UNROLL_ALL for (int j = 0; j < kAcross; ++j) {
        const auto column = b.template right<M>(left + j * M::kColumns, step, lane);
        FERRY_UNROLL for (int i = 0; i < kBands; ++i) M::multiply_add(parts[band + i][j], rows[i], column);
      }
    }
  }

  typename M::Sums parts[kDown][kAcross] = {};
};

}  // namespace ferry::team
