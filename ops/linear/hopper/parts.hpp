// What Hopper's two main loops share: their items, the ring of stages in shared memory, and the epilogue.
//
// As in the streaming product, weights take the wide side of the instruction. So the other side can be as wide as a
// tile has tokens, and little of an expert's tile is padding.
#pragma once

#include "ops/linear/hopper/formats.hpp"
#include "ops/linear/tuned/product.hpp"

namespace ferry::tuned::warpgroups {

using hopper::Cursor, hopper::kGroupThreads;

constexpr int kMultiplyingWaves = 8;  // that share a stage
constexpr int kMostSlots = 10;
constexpr int kBand = 8;  // tiles that are in hand together, so that both their x and their weights come from the L2
static_assert(kWarpgroupTile == hopper::kMostColumns);

struct Job : Product {
  int row_blocks, stages, slots, slot_bytes, tasks;
  int x_box_rows;  // 0 if x is gathered
  bool read_once;
  int scale_shift[2];  // from a stage to its word of scales
  Word* tickets;
};

struct Parameters {
  CUtensorMap maps[3];  // of `first`, `second`, and x unless it is gathered
  Job job;
};

struct Item {
  FERRY_DEVICE Item(const Job& p, Word index, Word tiles) {
    const Word band = index / (kBand * p.row_blocks), rest = index - band * kBand * p.row_blocks;
    const Word width = lesser<Word>(kBand, tiles - band * kBand);
    tile = band * kBand + rest % width;
    block = int(rest / width);
  }

  Word tile;
  int block;
};

FERRY_DEVICE bool has_matrix(const Job& p, int group) { return Word(group) < Word(p.first.count); }

template <class Format>
struct Parts {
  static constexpr bool kFp8 = Format::kInputBits == 8;
  static constexpr int kRows = 16 * kMultiplyingWaves * Format::kFragments, kBoxRows = kRows / 2;
  static constexpr int kMostTokens = Format::kMostTokens, kXBytes = 128 * Format::kPieces;  // of a token, in a stage
  static constexpr int kOperands = Format::kFragments * Format::kPieces / Format::kSpan;    // in a stage

  using Weights = typename Format::Row[kRows];
  using Totals = hopper::Products[2];  // of two fragments, or of one and of its latest stage

  struct Notes {
    Word scales[Format::kScaled ? kRows : 2][Format::kScaleWords];
    hopper::Barrier full, empty;
    int members;  // in the first slot of a large item: its tokens, negated if they have no matrix; or 0, to stop
  };

  /// The slots follow `Shared`, as many as fit. Each has a stage's weights and then its pieces of x.
  struct Slot {
    template <class Shared>
    FERRY_DEVICE Slot(const Job& p, Shared& shared, int index)
        : start(reinterpret_cast<std::byte*>(&shared + 1) + index * p.slot_bytes), notes(shared.notes[index]) {
      static_assert(sizeof(Shared) % 1024 == 0);
    }
    FERRY_DEVICE Weights& weights() const { return *reinterpret_cast<Weights*>(start); }
    FERRY_DEVICE auto* x(const Job& p, int piece) const {
      return reinterpret_cast<Quad(*)[8]>(start + sizeof(Weights)) + piece * p.tiles.size;
    }
    /// Each lane arrives, since racecheck cannot follow one lane that speaks for its wave.
    FERRY_DEVICE void give_back() const { notes.empty.arrive(); }

    std::byte* start;
    Notes& notes;
  };

  /// What an item's epilogue needs.
  struct Ending {
    FERRY_DEVICE void place(const Job& p, int group, int block, int member, int token) {
      rows[member] = group * p.out_batch_stride + token * p.out_stride + box_row(p, block, 0);
      if (member == 0) rows_left = int(p.first.rows) - box_row(p, block, 0);
    }

    Index rows[kMostTokens];  // where each token's part of out starts
    Word scales[kMostTokens];
    int rows_left;
  };

  /// A stage's second box of rows follows the first, unless it is of the other matrix.
  static FERRY_DEVICE int box_row(const Job& p, int block, int box) {
    return p.gated ? block * kBoxRows : block * kRows + box * kBoxRows;
  }

  /// Gated, a fragment is 8 rows of each matrix, so that a lane has both sides of SwiGLU.
  static FERRY_DEVICE Rows rows_of(const Job& p, int fragment) {
    return {p.gated ? 8 * fragment : 16 * fragment, p.gated ? kBoxRows : 8};
  }

  /// By one thread. It announces the boxes of x too.
  static FERRY_DEVICE void copy_weight_boxes(const Job& p, const CUtensorMap* maps, const Slot& slot, int group,
                                             int block, int stage) {
    slot.notes.full.arrive_expecting(int(sizeof(Weights)) + p.x_box_rows * kXBytes);
#pragma unroll
    for (int box = 0; box < 2; ++box)
      hopper::copy_box(slot.weights()[box * kBoxRows], maps[box], stage * Format::kRowBytes, box_row(p, block, box),
                       group, p.read_once, slot.notes.full);
  }

  /// By one thread, unless x is gathered.
  static FERRY_DEVICE void copy_x_boxes(const Job& p, const CUtensorMap* maps, const Slot& slot, int group,
                                        int first_token, int stage) {
    if (p.x_box_rows == 0) return;
#pragma unroll
    for (int piece = 0; piece < Format::kPieces; ++piece)
      hopper::copy_box(slot.x(p, piece), maps[2], stage * kXBytes + 128 * piece, first_token, group, false,
                       slot.notes.full);
  }

  /// The scales of one row of an item. Rows past the last repeat it.
  class RowScales {
   public:
    RowScales() = default;
    FERRY_DEVICE RowScales(const Job& p, int group, int block, int place) {
      const int box = place / kBoxRows;
      const Word row = lesser(box_row(p, block, box) + place % kBoxRows, int(p.first.rows) - 1);
      const auto in = [&](const Matrix& matrix) {
        const Word scale_row = Format::kWeightBits == 4 ? row : row / Word(matrix.block.rows);
        return matrix.scales + group * matrix.scale_matrix_stride + scale_row * matrix.scale_row_stride;
      };
      start_ = box == 0 ? in(p.first) : in(p.second);
      shift_ = Format::kWeightBits == 4 ? 0 : box == 0 ? p.scale_shift[0] : p.scale_shift[1];
    }
    FERRY_DEVICE void copy(Word (&to)[Format::kScaleWords], int stage) const {
      hopper::copy<sizeof(to)>(to, start_ + int(sizeof(to)) * (stage >> shift_));
    }

   private:
    const std::byte* start_;
    int shift_;
  };

  /// Starts the products of a stage's operand i.
  template <int kTokens>
  static FERRY_DEVICE void start_products(const Job& p, const Slot& slot, int i, const Operand<Format::kSpan>& operand,
                                          Totals& sums) {
    const int first = i / Format::kFragments * Format::kSpan;
    const std::uint64_t x = hopper::describe_rows(slot.x(p, 0));
    hopper::begin_products();
#pragma unroll
    for (int step = 0; step < 4 * Format::kSpan; ++step)
      hopper::multiply<kTokens, kFp8>(sums[Format::kPromoted ? 1 : i % Format::kFragments], operand.steps[step],
                                      x + Word((first + step / 4) * 8 * p.tiles.size) + step % 4 * 2,
                                      !Format::kPromoted || first + step > 0);
    hopper::commit_products();
  }

  /// After the wait for a stage's products.
  template <int kTokens>
  static FERRY_DEVICE void add_stage(const float (&factors)[kStrips], Totals& sums) {
    if constexpr (Format::kPromoted) {
      hopper::settle<kTokens>(sums[1]);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i)
        sums[0][i / 4].value[i % 4] += sums[1][i / 4].value[i % 4] * factors[sum_strip(i % 4)];
    } else {
#pragma unroll
      for (int fragment = 0; fragment < Format::kFragments; ++fragment) hopper::settle<kTokens>(sums[fragment]);
    }
  }

  /// A lane has two tokens of a row. In bf16 they are turned over, so that it stores neighbours of one token.
  static FERRY_DEVICE void store(const Job& p, const Ending& ending, int members, int fragment,
                                 const hopper::Products& sums) {
    const int row = rows_of(p, fragment).first, rows_left = ending.rows_left - row;
    const auto for_each_strip = [&](auto visit) {
#pragma unroll
      for (int j = 0; j < kMostTokens / 8; ++j) {
        if ((Format::kFew || j % 4 == 0) && 8 * j >= members) break;
        Sums values = sums[j];
#pragma unroll
        for (int r = 0; r < 4; ++r) values.value[r] *= kFp8 ? float_of(ending.scales[8 * j + sum_column(r)]) : 1;
        visit(8 * j, values.value);
      }
    };
    if (hopper::agreed(rows_left) <= 0) return;
    if (p.gated) {
      const auto quick_swiglu = [&](float gate, float up) {
        gate = hopper::least_or_nan(gate, p.limit);
        return __fdividef(gate, 1 + __expf(-gate)) * -hopper::least_or_nan(-hopper::least_or_nan(up, p.limit), p.limit);
      };
      const int word = (int(p.first.rows) - rows_left) % 128 / 2 + line_lane();
      const int moved = p.reorders_out ? word % 16 * 4 + word / 16 - word : 0;
      bf16* out = static_cast<bf16*>(p.out) + row + 2 * (line_lane() + moved);
      for_each_strip([&](int first, const float* v) {
        const Word pair = hopper::transpose(pack_bf16(quick_swiglu(v[0], v[2]), quick_swiglu(v[1], v[3])));
        auto* to = reinterpret_cast<Word*>(out + ending.rows[first + line()]);
        if (first < members - line()) *to = pair;
      });
    } else if (p.out_type == Type::bf16) {
      const bool odd = line_lane() % 2;
      const int column = odd * 8 + line_lane() / 2 * 4, mine = column < rows_left ? members - line() : 0;
      bf16* out = static_cast<bf16*>(p.out) + row + column;
      for_each_strip([&](int first, const float* v) {
        const Word upper = hopper::transpose(pack_bf16(v[0], v[1])), lower = hopper::transpose(pack_bf16(v[2], v[3]));
        const Word other = shuffle_xor(odd ? upper : lower, 1);
        auto* to = reinterpret_cast<Dual*>(out + ending.rows[first + line()]);
        if (first < mine) *to = {{odd ? other : upper, odd ? lower : other}};
      });
    } else {
      float* out = static_cast<float*>(p.out) + row + line();
      for_each_strip([&](int first, const float* v) {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          float* to = out + ending.rows[first + sum_column(r)] + 8 * sum_strip(r);
          if (first < members - sum_column(r) && 8 * sum_strip(r) < rows_left) *to = v[r];
        }
      });
    }
  }

  /// For a kernel whose own shared memory takes `bytes`.
  static Parameters parameters_for(Pass& pass, const Product& product, int bytes) {
    Parameters parameters{.job = {product}};
    Job& p = parameters.job;
    p.row_blocks = int(ceil_div(p.first.rows, p.gated ? kBoxRows : kRows));
    p.stages = int(p.first.columns * Format::kWeightBits / 8 / Format::kRowBytes);
    // The narrowest instruction that holds a tile reads this many rows of the last piece.
    const int last_rows = int(round_up(p.tiles.size, Format::kFew ? 16 : 32));
    p.slot_bytes = int(sizeof(Weights)) + p.tiles.size * (kXBytes - 128) + last_rows * 128;
    p.slots = lesser((kTarget.shared_bytes - bytes) / p.slot_bytes, kMostSlots);
    // Rows of 64 bytes are fetched four stages at a time, and must last that long.
    p.read_once = (p.tiles.sorted() || p.tiles.in_batch == 1) && Format::kRowBytes == 128;
    p.tickets = pass.counters + p.gated;  // down may start while gate and up still draw theirs
    for (int box = 0; box < 2; ++box) {
      const Matrix& m = box == 0 ? p.first : p.second;
      parameters.maps[box] = hopper::tensor_map(m.values, {m.columns * Format::kWeightBits / 8, m.rows, m.count},
                                                {m.row_stride, m.matrix_stride}, Format::kRowBytes, kBoxRows);
      p.scale_shift[box] = int(clamp_index(__builtin_ctzll(m.block.columns) - 7, 0, 31));
    }
    if (p.tiles.sorted() || (Format::kCanGatherWords && !p.reordered)) return parameters;
    p.x_box_rows = lesser(p.tiles.size, p.tiles.tokens);  // rows past the end are slow to fill
    parameters.maps[2] = hopper::tensor_map(p.x, {p.first.columns * Format::kInputBits / 8, p.x_rows, p.first.count},
                                            {p.x_stride, p.x_batch_stride}, 128, p.x_box_rows);
    return parameters;
  }
};

void few_tokens(Pass& pass, const Product& p);
void many_tokens(Pass& pass, const Product& p);

}  // namespace ferry::tuned::warpgroups
