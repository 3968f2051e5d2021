// The streaming product, for weights that are each used once or a few times.
//
// Weights take the wide side of the matrix instruction and tokens the narrow one. An item is a tile of tokens and a
// block of rows: each wave has 16 rows of `first` and 16 of `second`. A persistent grid walks the items, so that the
// tiles of light and heavy experts share the GPU. Weights go from global memory to registers and x to shared memory,
// one stage ahead of their use, also from one item to the next. With too few items to fill the GPU, their columns are
// split.
#include "offload/arch/flags.hpp"
#include "ops/linear/tuned/product.hpp"
#include "ops/linear/tuned/stream_formats.hpp"

namespace ferry::tuned {
namespace {

using namespace tile;
using format::kLoads, format::kStageBytes, format::Raw, format::Scales;

struct Stream : Product {
  int block_rows, row_blocks, splits, stages, row_bytes;
  int scale_shift[2];  // from a stage to its block of FP8 scales
  Sums* partials;
  Word* counters;
};

struct Item {
  FERRY_DEVICE Item(const Stream& p, Word index) : begin(0), end(p.stages) {
    if (p.splits > 1) {
      const Word splits = p.splits, split = index % splits;
      begin = int(p.stages * split / splits);
      end = int(p.stages * (split + 1) / splits);
      index /= splits;
    }
    first_row = int(index % Word(p.row_blocks)) * (p.gated ? p.block_rows : 2 * p.block_rows);
    const Tile<1> tile = p.tiles.find<1>(index / Word(p.row_blocks), lane());
    group = tile.group;
    members = tile.members;
    token = tile.tokens[0];
  }

  FERRY_DEVICE bool has_matrix(const Stream& p) const { return Word(uniform(group)) < Word(p.first.count); }
  // An item with no matrix goes through one stage of the first, which keeps the pipeline regular.
  FERRY_DEVICE int stop(const Stream& p) const { return has_matrix(p) ? end : begin + 1; }
  FERRY_DEVICE int row(const Stream& p, int m, int strip) const {
    return first_row + (p.gated ? 0 : m * p.block_rows) + 16 * wave_index() + strip * kLines + line();
  }

  int begin, end, first_row, group, members;
  int token;  // the one at this lane's place in the tile
};

template <class Format, int kTokens>
struct Kernel {
  // More rows share a copy of x where it is large.
  static constexpr int kWaves = kTokens == kNarrowTile ? 4 : 8, kThreads = kWaves * kWaveWidth,
                       kBlockRows = 16 * kWaves;
  static constexpr int kQuads = kLineLanes * kLoads * Format::kQuadsALoad, kTokenStrips = kTokens / kLines;
  static constexpr int kResident = kTokens > kNarrowTile ? 1 : kTarget.stream_workgroups;  // on a compute unit
  static constexpr int kPartialSums = 2 * kTokenStrips * kThreads;
  static_assert(kTokens <= kWaveWidth);

  using Tokens = Quad[kTokens][kQuads];
  using Shared = Tokens[2];
  using Totals = Sums[2][kTokenStrips];

  // Where an item's stages come from. Rows past the last repeat it, and are never stored.
  class Source {
   public:
    FERRY_DEVICE Source(const Stream& p, const Item& item)
        : members_(uniform(item.members)), x_row_(Word(item.token) / Word(p.fan_out)) {
      const Index group = item.has_matrix(p) ? uniform(item.group) : 0;
      x_ = p.x + group * p.x_batch_stride;
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const Matrix& matrix = m == 0 ? p.first : p.second;
        const Word sharing = Format::kScales == Scales::f32 ? Word(matrix.block.rows) : 1;
        const Word first = item.first_row, first_scale = first / sharing;
        values_[m] = matrix.values + group * matrix.matrix_stride + first * matrix.row_stride;
        scales_[m] = matrix.scales + group * matrix.scale_matrix_stride + first_scale * matrix.scale_row_stride;
#pragma unroll
        for (int s = 0; s < kStrips; ++s) {
          const Word row = lesser(item.row(p, m, s), int(matrix.rows) - 1);
          value_offset_[m][s] = (row - first) * Word(matrix.row_stride);
          scale_offset_[m][s] = (row / sharing - first_scale) * Word(matrix.scale_row_stride);
        }
      }
    }

    // A copy through registers would wait for every load before it.
    FERRY_DEVICE void fetch(const Stream& p, int stage, Raw& raw, Tokens& tokens) const {
      if constexpr (!kTarget.async_copies) copy_tokens(p, stage, tokens);
      load_weights(p, stage, raw);
      if constexpr (kTarget.async_copies) copy_tokens(p, stage, tokens);
    }

   private:
    // Past the end of a row a lane reads its end again, and multiplies that by zeros.
    FERRY_DEVICE void load_weights(const Stream& p, int stage, Raw& raw) const {
#pragma unroll
      for (int j = 0; j < 2 * kStrips * kLoads; ++j) {
        const int l = j % kLoads, s = j / kLoads % kStrips, m = j / kLoads / kStrips;
        const Word at = lesser(stage * kStageBytes + kStripBytes * l + 16 * line_lane(), p.row_bytes - 16);
        raw.values[m][l].strip[s] = load_once(values_[m] + (value_offset_[m][s] + at));
        if constexpr (Format::kScales == Scales::e8m0)
          raw.scales[m][l][s] = load_byte(scales_[m] + (scale_offset_[m][s] + at / 16));
        if (Format::kScales == Scales::f32 && l == 0)
          raw.scales[m][0][s] =
              *reinterpret_cast<const Word*>(scales_[m] + (scale_offset_[m][s] + 4 * (stage >> p.scale_shift[m])));
      }
    }

    // The copies fill shared memory in order, so each lane finds the piece of x that belongs in its place.
    FERRY_DEVICE void copy_tokens(const Stream& p, int stage, Tokens& tokens) const {
      constexpr Word kRowBytes = 16 * kQuads, kWaveBytes = kWaveWidth * kCopyBytes;
      const Word bytes = members_ * kRowBytes, x_bytes = p.row_bytes * Format::kQuadsALoad;
#pragma unroll 1
      for (Word start = wave_index() * kWaveBytes; start < bytes; start += kWaves * kWaveBytes) {
        const Word place = start + lane() * kCopyBytes, member = place / kRowBytes;
        const int i = int(place % kRowBytes / 16) ^ swizzle<kQuads>(int(member));
        const Word at = stage * kRowBytes + 16 * Format::source(i / kLineLanes, i % kLineLanes) + place % 16;
        const std::byte* row = x_ + std::uint64_t{shuffle(x_row_, int(member))} * Word(p.x_stride);
        if (place < bytes)
          copy_async(reinterpret_cast<std::byte*>(tokens) + start, row + (at < x_bytes ? at : 0), at < x_bytes);
      }
      commit_copies();
    }

    const std::byte *values_[2], *scales_[2], *x_;
    Word value_offset_[2][kStrips], scale_offset_[2][kStrips];
    int members_;
    Word x_row_;
  };

  // Lines past the tile's tokens repeat the last, and are never stored.
  static FERRY_DEVICE void multiply(Totals& sums, const Raw& raw, const Tokens& tokens, int members) {
    const auto x = [&](int t, int i) {
      // Only the low bits are swizzled, and the rest becomes the instruction's offset.
      const int member = lesser(t * kLines + line(), members - 1), low = kLineLanes * i % kSwizzledQuads;
      return (tokens[member] + ((low + line_lane()) ^ swizzle<kQuads>(member)))[kLineLanes * i - low];
    };
    Format::template multiply<kTokenStrips>(sums, raw, x);
  }

  // The last workgroup to finish adds up the splits, in their order.
  static FERRY_DEVICE bool join_splits(const Stream& p, int index, int members, Totals& sums, Word& verdict) {
    const auto for_each = [&](int item, auto visit) {
#pragma unroll
      for (int j = 0; j < 2 * kTokenStrips; ++j)
        if (j / 2 * kLines < members)
          visit(sums[j % 2][j / 2], p.partials[item * kPartialSums + j * kThreads + int(threadIdx.x)]);
    };
    for_each(index, [](Sums& own, Sums& partial) {
      partial = own;
      own = {};
    });
    if (!arrive_last(p.counters + index / p.splits, p.splits, verdict)) return false;
#pragma unroll 4
    for (int split = 0; split < p.splits; ++split)
      for_each(index / p.splits * p.splits + split, [](Sums& own, Sums partial) {
#pragma unroll
        for (int r = 0; r < kSums; ++r) own.value[r] += partial.value[r];
      });
    return true;
  }

  static FERRY_DEVICE void store(const Stream& p, const Item& item, const Totals& sums) {
    const bool live = item.has_matrix(p);
    const Index base = item.group * p.out_batch_stride;
#pragma unroll
    for (int j = 0; j < kSums * kTokenStrips; ++j) {
      const int t = j / kSums, r = j % kSums, member = t * kLines + sum_column(r);
      if (r == 0 && t * kLines >= uniform(item.members)) break;
      const int token = shuffle(item.token, member);
      const int row = item.row(p, 0, sum_strip(r));
      if (member >= item.members || row >= p.first.rows) continue;
      const float scale = Format::kInputBits == 8 ? p.x_scales[Word(token) / Word(p.fan_out)] : 1;
      const float first = live ? sums[0][t].value[r] * scale : 0, second = live ? sums[1][t].value[r] * scale : 0;
      const Index at = base + token * p.out_stride + row;
      write_activation(p.out_type, p.out, at, p.gated ? swiglu(first, second, p.limit) : first);
      if (!p.gated && row + kBlockRows < p.first.rows) write_activation(p.out_type, p.out, at + kBlockRows, second);
    }
  }

  static FERRY_DEVICE void run(const Stream& p) {
    auto& shared = dynamic_shared<Shared>();
    const int items = p.tiles.count() * p.row_blocks * p.splits;
    int index = int(blockIdx.x), buffer = 0;
    if (index >= items) return;
    Item item(p, index);
    Source source{p, item};
    Raw next;
    source.fetch(p, item.begin, next, shared[0]);

#pragma unroll 1
    for (bool more = true; more; index += int(gridDim.x)) {
      more = index + int(gridDim.x) < items;
      const Item following(reread(p), more ? index + gridDim.x : index);
      const int stop = item.stop(p), members = uniform(item.members);
      Totals sums = {};
#pragma unroll 1
      for (int stage = item.begin; stage < stop; ++stage, buffer ^= 1) {
        const Raw raw = next;
        wait_copies<0>();
        barrier();  // this stage's x has arrived, and every wave has finished with the one before
        const bool last = stage + 1 == stop;
        if (last && more) source = {reread(p), following};
        if (more || !last) source.fetch(p, last ? following.begin : stage + 1, next, shared[buffer ^ 1]);
        multiply(sums, raw, shared[buffer], members);
      }
      // A workgroup with a split has no other item, so its shared memory is free.
      if (p.splits == 1 || join_splits(reread(p), index, members, sums, shared[0][0][0].word[0]))
        store(reread(p), item, sums);
      item = following;
    }
  }
};

template <class Format, int kTokens>
__global__ __launch_bounds__((Kernel<Format, kTokens>::kThreads),
                             (Kernel<Format, kTokens>::kResident)) void stream_weights(Stream p) {
  if constexpr (Format::kInputBits == 16 || kTarget.fp8_products) {
    begin_kernel();
    Kernel<Format, kTokens>::run(p);
  }
}

template <class Format, int kTokens>
void launch(Pass& pass, const Product& product) {
  using K = Kernel<Format, kTokens>;
  Stream p{product};
  p.block_rows = K::kBlockRows;
  p.row_blocks = int(ceil_div(p.first.rows, p.gated ? p.block_rows : 2 * p.block_rows));
  p.row_bytes = int(p.first.columns * Format::kWeightBits / 8);
  p.stages = int(ceil_div(p.row_bytes, kStageBytes));
  p.scale_shift[0] = lesser(__builtin_ctzll(p.first.block.columns) - 7, 31);
  p.scale_shift[1] = lesser(__builtin_ctzll(p.second.block.columns) - 7, 31);

  const Index items = Index{p.tiles.most} * p.row_blocks, slots = Index{pass.compute_units} * K::kResident;
  const Index room = lesser(slots, kMostPartialBytes / Index(K::kPartialSums * sizeof(Sums)));
  static_assert(kMostPartialBytes / (K::kPartialSums * sizeof(Sums)) <= kCounters);
  p.splits = int(greater<Index>(lesser<Index>(room / items, lesser(p.row_bytes / 384, 16)), 1));
  p.partials = pass.carver.take<Sums>(p.splits > 1 ? items * p.splits * K::kPartialSums : 0);
  p.counters = pass.counters;
  pass.launch("stream_weights", stream_weights<Format, kTokens>,
              {lesser(items * p.splits, slots), K::kThreads, sizeof(typename K::Shared)}, p);
}

template <int kTokens>
void launch_in_bf16(Pass& pass, const Product& p) {
  if (p.first.type == Type::bf16) return launch<format::A16W16, kTokens>(pass, p);
  if (p.first.type == Type::e4m3) return launch<format::A16W8, kTokens>(pass, p);
  launch<format::A16W4, kTokens>(pass, p);
}

}  // namespace

// FP8 activations gain nothing while memory sets the pace, so they have only the widest kernel.
void stream_product(Pass& pass, const Product& p) {
  if (p.x_is_fp8 && p.first.type == Type::e4m3) return launch<format::A8W8, kWideTile>(pass, p);
  if (p.x_is_fp8) return launch<format::A8W4, kWideTile>(pass, p);
  if (p.tiles.size <= kNarrowTile) return launch_in_bf16<kNarrowTile>(pass, p);
  if (p.tiles.size <= kMiddleTile) return launch_in_bf16<kMiddleTile>(pass, p);
  launch_in_bf16<kWideTile>(pass, p);
}

}  // namespace ferry::tuned
