// The portable product of bf16 tokens on the matrix units, for quantised weights and for groups. A team takes a panel
// of weights and a tile of tokens. Each wave decodes its own rows straight into an Mma's operands, and all of them
// share the tokens in team memory.
#include <bit>

#include "offload/omp/stage.hpp"
#include "ops/gemm/kernels.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/linear/operand_formats.hpp"

namespace ferry::panels {
namespace {

constexpr int kPanelRows = 128, kFewTokens = 16, kManyTokens = 64, kLongestStage = 128;

// With `places`, a team takes the tiles that start among `step` of them. Otherwise `step` is a tile.
struct Arguments {
  Matrix weights;
  const bf16* x;
  const Place* places;
  void* out;
  Index x_batch, x_stride, out_split, out_batch, out_stride;
  int tokens, step, fan_out, steps, panels, splits, share, block_shift;
  Type out_type;
  float unit;
};

template <class Format, int kTokens>
struct PanelKernel {
  using Arguments = panels::Arguments;
  using M = team::MmaFor<bf16>;
  static constexpr int kThreads = 128, kRows = kPanelRows;
  static constexpr bool kIsGguf = std::is_same_v<Format, operand::Gguf>;
  static constexpr int kRegisters = kTokens == kManyTokens || kIsGguf ? 255 : Format::kScalesSums ? 168 : 128;
  static constexpr int kWaveRows = kRows * wave::kWidth / kThreads, kDown = kWaveRows / M::kRows,
                       kLines = kDown * M::kRuns;
  // A run has kPieces of 8 values, and kParts lanes share a row.
  static constexpr int kPieces = sizeof(typename M::Run) / 16, kParts = M::kDepth / 8 / kPieces;
  static constexpr int kValues = kParts > 1 ? Format::kValues : 32, kDepth = kValues * kParts, kQuads = kDepth / 8;
  static constexpr int kRaw = kValues * Format::kBits / 128, kRuns = (kTokens * kQuads + kThreads - 1) / kThreads;
  static constexpr bool kFetchesAhead = !kIsGguf && (!team::kFewRegisters || M::kSums > 1 || kTokens == kFewTokens);
  using Sums = team::Sums<M, kWaveRows, kTokens>;

  struct Memory {
    team::Stage<bf16, kTokens, kQuads> x[2];
  };
  struct Held {
    Quad raw[kLines][kRaw];
    std::uint32_t scales[kLines];
  };

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index item, unsigned thread) {
    auto rest = unsigned(item);
    const auto digit = [&](unsigned base) FERRY_INLINED {
      const unsigned value = rest % base;
      return rest /= base, int(value);
    };
    // Teams that run together share their weights in the cache, and mostly their tokens too.
    constexpr int kBlock = 8;
    const int block = lesser(a.steps, kBlock), within = digit(block), panel = digit(a.panels), split = digit(a.splits);
    const int first = (digit((a.steps + block - 1) / block) * block + within) * a.step, lane = thread % wave::kWidth;
    if (first >= a.tokens) return;
    std::uint64_t starts =
        !a.places ? 1 : wave::ballot(lane < lesser(a.step, a.tokens - first) && a.places[first + lane].run > 0);
    for (; starts != 0; starts &= starts - 1) {
      const int start = first + __builtin_ctzll(starts);
      const int count = a.places ? a.places[start].run : lesser(kTokens, a.tokens - start);
      multiply(a, memory, rest, a.places ? a.places[start].group : rest, Index{panel} * kRows, split, start, count,
               team::fresh(thread) % kThreads);
      team::barrier();
    }
  }

  static FERRY_INLINE void multiply(const Arguments& a, Memory& memory, Index batch, Index group, Index first_row,
                                    int split, int start, int count, unsigned thread) {
    const Matrix& w = a.weights;
    const unsigned lane = thread % wave::kWidth, top = thread / wave::kWidth * kWaveRows;
    const int rows = int(lesser<Index>(w.rows - first_row, kRows)), part = M::run_start(lane) / 8 / kPieces;
    const int begin = split * a.share, end = group < w.count ? lesser(begin + a.share, int(w.columns)) : begin;
    const auto token = [&](int t) FERRY_INLINED {
      return a.places ? a.places[start + lesser(t, count - 1)].token : start + lesser(t, count - 1);
    };

    // A lane's weights are one run of a row, so the steps of a stage take x's runs out of order.
    const unsigned place = thread % kQuads, source = place % kParts * (kQuads / kParts) + place / kParts;
    const bf16* inputs[kRuns];
    FERRY_UNROLL for (int i = 0; i < kRuns; ++i) {
      inputs[i] = a.x + batch * a.x_batch +
                  unsigned(token((thread + i * kThreads) / kQuads)) / unsigned(a.fan_out) * a.x_stride;
    }
    const std::byte* values = w.values + group * w.matrix_stride + first_row * w.row_stride;
    const std::byte* scales = w.scales + group * w.scale_matrix_stride;
    unsigned own_rows[kLines], scale_rows[kLines];
    FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
      own_rows[i] = lesser<int>(top + i / M::kRuns * M::kRows + M::a_row(lane, i % M::kRuns), rows - 1);
      scale_rows[i] = unsigned(first_row + own_rows[i]) / (Format::kScalesSums ? unsigned(w.block.rows) : 1);
    }

    Sums sums;
    Held now = {}, next;
    const int stop = begin < end ? end + kDepth : begin;
#pragma GCC unroll 1
    for (int column = begin, turn = 0; column < stop; column += kDepth, turn ^= 1) {
      const auto add_last = [&]() FERRY_INLINED {
        if (column == begin || int(top) >= rows) return;
        if (kTokens == kManyTokens || has_large_scale(now)) {
          add_stage<true, kTokens>(sums, now, memory.x[turn ^ 1], lane);
        } else if (kTokens == kFewTokens && kFinishes && count <= kTokens / 2) {
          add_stage<false, kTokens / 2>(sums, now, memory.x[turn ^ 1], lane);
        } else {
          add_stage<false, kTokens>(sums, now, memory.x[turn ^ 1], lane);
        }
      };
      if constexpr (!kFetchesAhead) add_last();
      // Past the end it reads the last columns again, and then makes them zeros.
      const int own = lesser(column + part * kValues, end - kValues), of_x = column + 8 * int(source);
      Quad x[kRuns];
      FERRY_UNROLL for (int i = 0; i < kRuns; ++i) x[i] = load_quad(inputs[i] + lesser(of_x, end - 8));
      if constexpr (kIsGguf) {
        const std::byte* lines[kLines];
        FERRY_UNROLL for (int i = 0; i < kLines; ++i) lines[i] = team::advance(values, own_rows[i], w.row_stride),
                                                      next.scales[i] = 0;
        Format::fetch(w.type, lines, own, next.raw);
      }
      FERRY_UNROLL for (int i = 0; i < (kIsGguf ? 0 : kLines); ++i) {
        const std::byte* from = team::advance(values + own / 8 * Format::kBits, own_rows[i], w.row_stride);
        FERRY_UNROLL for (int q = 0; q < kRaw; ++q) next.raw[i][q] = team::load_leading(from + 16 * q);
        next.scales[i] = Format::scale(team::advance(scales, scale_rows[i], w.scale_row_stride), own, a.block_shift);
      }
      if constexpr (kFetchesAhead) add_last();
      now = next;
      if (column + kDepth > end) {
        FERRY_UNROLL for (int i = 0; i < kRuns; ++i) x[i] &= of_x < end ? ~0U : 0;
        FERRY_UNROLL for (int i = 0; i < kLines * kRaw; ++i) now.raw[i / kRaw][i % kRaw] &=
            column + part * kValues < end ? ~0U : 0;
      }
      FERRY_UNROLL for (int i = 0; i < kRuns; ++i) {
        if (kTokens * kQuads >= kThreads || thread < kTokens * kQuads)
          memory.x[turn].at(i * (kThreads / kQuads), thread / kQuads, place) = operand::in_order_of<Format>(x[i]);
      }
      team::barrier();
    }

    const auto write = [&]<class Stored>(Stored* out) FERRY_INLINED {
      out += split * a.out_split + batch * a.out_batch + first_row + top;
      FERRY_UNROLL_ALL for (int n = 0; n < Sums::kAcross * M::kSums / M::kRuns; ++n) {
        constexpr int kOwn = M::kSums / M::kRuns;
        const int t = n / kOwn * M::kColumns + M::sum_column(lane, n % kOwn);
        Stored* line = out + token(t) * a.out_stride;
        FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
          const int s = i % M::kRuns * kOwn + n % kOwn, row = i / M::kRuns * M::kRows + M::sum_row(lane, s);
          if (t < count && int(top) + row < rows)
            store(line + row, sums.parts[i / M::kRuns][n / kOwn].value[s] * a.unit);
        }
      }
    };
    a.out_type == Type::f32 ? write(static_cast<float*>(a.out)) : write(static_cast<bf16*>(a.out));
  }

  static constexpr bool kFinishes = Format::kBits == 4 && team::kMultipliesPairs;
  static FERRY_INLINE bool has_large_scale(const Held& held) {
    std::uint32_t largest = 0;
    FERRY_UNROLL for (int i = 0; i < kLines; ++i) largest = greater(largest, held.scales[i]);
    return kFinishes && wave::ballot(largest > operand::Mxfp4::kQuick) != 0;
  }

  // Of the first kUsed tokens.
  template <bool kLarge, int kUsed>
  static FERRY_INLINE void add_stage(Sums& sums, const Held& held, team::Stage<bf16, kTokens, kQuads>& x,
                                     unsigned lane) {
    // Multiply-adds scale each step's sums, and so need no second set.
    constexpr bool kScalesSteps = Format::kScalesSums && M::kSums == 1;
    Sums unscaled;
    Sums& target = Format::kScalesSums ? unscaled : sums;
    FERRY_UNROLL for (int step = 0; step < kDepth / M::kDepth; ++step) {
      typename M::Run weights[kDown][M::kRuns];
      FERRY_UNROLL for (int i = 0; i < kLines; ++i) {
        Quad pieces[kPieces];
        FERRY_UNROLL for (int p = 0; p < kPieces; ++p) pieces[p] =
            Format::decode(held.raw[i], step * kPieces + p, held.scales[i]);
        if constexpr (kLarge && kFinishes) pieces[0] = Format::finish(pieces[0], held.scales[i]);
        weights[i / M::kRuns][i % M::kRuns] = __builtin_bit_cast(typename M::Run, pieces);
      }
      FERRY_UNROLL for (int j = 0; j < kUsed / M::kColumns; ++j) {
        const auto tokens = x.template run<M>(j * M::kColumns, M::b_row(lane), step, lane);
        FERRY_UNROLL for (int i = 0; i < kDown; ++i) {
          M::multiply_add(target.parts[i][j], weights[i], tokens);
          if constexpr (kScalesSteps)
            sums.parts[i][j].value[0] += target.parts[i][j].value[0] * float_of(held.scales[i]),
                target.parts[i][j] = {};
        }
      }
    }
    if constexpr (Format::kScalesSums && !kScalesSteps) {
      FERRY_UNROLL_ALL for (int n = 0; n < kDown * Sums::kAcross; ++n) {
        const int i = n / Sums::kAcross, j = n % Sums::kAcross;
        FERRY_UNROLL for (int s = 0; s < M::kSums; ++s) {
          sums.parts[i][j].value[s] +=
              unscaled.parts[i][j].value[s] * float_of(held.scales[i * M::kRuns + s * M::kRuns / M::kSums]);
        }
      }
    }
  }
};

}  // namespace

int tile_tokens(const Launch& launch, const ConstView& x, const Matrix& w, Index tokens, bool grouped) {
  const bool fp8 = w.type == Type::e4m3 || w.type == Type::e4m3_fnuz;
  const bool format =
      is_gguf(w.type) ||
      (w.aligned && (w.type == Type::bf16 || w.type == Type::e2m1x2 || (fp8 && w.block.columns >= kLongestStage)));
  // It counts in 32 bits.
  const bool fits =
      greater(greater(w.row_stride, w.scale_row_stride), greater(greater(w.rows, w.columns), tokens)) < 1 << 30;
  if (!launch.has_teams() || x.type() != Type::bf16 || !format || !fits || !rows_aligned(x) || w.columns % 32 != 0 ||
      w.columns == 0 || tokens <= (grouped ? 4 * kTileTokens : kTileTokens))
    return 0;
  return tokens / (grouped ? greater<Index>(w.count, 1) : 1) > kFewTokens ? kManyTokens : kFewTokens;
}

void multiply(const Launch& launch, const Product& p, int tile, Pass& pass) {
  const Matrix& w = p.weights;
  const Index batches = p.out.extent(0), tokens = p.out.extent(1), panels = ceil_div(w.rows, kPanelRows);
  const Index step = p.places ? clamp_index(tokens / greater<Index>(w.count, 1), 1, lesser(tile, 32)) : tile;
  const Index steps = ceil_div(tokens, step), items = batches * panels * round_up(steps, lesser<Index>(steps, 8));
  // Splits fill the device, where each has enough weights to outweigh its sums.
  const Index room = lesser<Index>(pass.room - pass.carver.bytes(), 16 << 20) / greater<Index>(4 * p.out.size(), 1);
  const Index wanted = p.places ? 1 : (tile == kFewTokens ? 4 : 2) * launch.compute_units / greater<Index>(items, 1);
  const Index share = round_up(
      ceil_div(w.columns, clamp_index(lesser(wanted, w.columns / 512), 1, greater<Index>(room, 1))), kLongestStage);
  const Index splits = ceil_div(w.columns, share);
  float* partial = pass.carver.take<float>(splits > 1 ? splits * p.out.size() : 0, 1);
  if (!pass.launches || p.out.size() == 0) return;

  const View out = splits > 1 ? View{partial, p.out.extents()} : p.out;
  const float unit = w.type == Type::e4m3 ? format::Fp8::kUnit : w.type == Type::e4m3_fnuz ? format::Fp8::kUnit / 2 : 1;
  const Arguments arguments{w,
                            static_cast<const bf16*>(p.x.data()),
                            p.places,
                            out.data(),
                            p.x.stride(0),
                            p.x.stride(1),
                            out.size(),
                            out.stride(0),
                            out.stride(1),
                            int(tokens),
                            int(step),
                            int(p.fan_out),
                            int(steps),
                            int(panels),
                            int(splits),
                            int(share),
                            std::countr_zero(std::uint64_t(w.block.columns)),
                            out.type(),
                            unit};
  const auto in_format = [&]<class Format>(Format) {
    (tile == kFewTokens ? team::launch<PanelKernel<Format, kFewTokens>>
                        : team::launch<PanelKernel<Format, kManyTokens>>)(launch, items * splits, arguments);
  };
  w.type == Type::bf16     ? in_format(operand::Bf16{})
  : w.type == Type::e2m1x2 ? in_format(operand::Mxfp4{})
  : is_gguf(w.type)        ? in_format(operand::Gguf{})
                           : in_format(operand::Fp8{});
  if (splits > 1) gemms::add_splits(launch, {1, {}, {}, 0, p.out}, partial, splits);
}

}  // namespace ferry::panels
