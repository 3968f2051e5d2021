// The resident product's body. Waves share an item by columns and meet once, at its end, so a few rows keep all of them
// busy, and no other workgroup has a part of those rows' sums. The norm before it and the residual after it then need
// no stages of their own.
//
// All of this runs nine times a layer between other bodies, so it is kept small enough for the instruction cache.
#pragma once

#include "offload/arch/eight.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

struct alignas(16) MultiplierShared {
  static constexpr int kPadding = 4;  // after each token, against bank conflicts
  static FERRY_DEVICE MultiplierShared& get() { return dynamic_shared<MultiplierShared>(); }
  FERRY_DEVICE Quad* x_of(const Product& p, int token) {
    return x + token * ((kXBytes / 16 >> p.tile_shift) + kPadding);
  }

  Quad x[kXBytes / 16 + kMostTile * kPadding];
  float sums[kMostSums][16][kWaves];  // [fragment and token, row, wave]
  float squares[kMostTile][kWaves];
  Quad zeros[16];
};

/// A wave's part of a chunk of x: every so many Quads of one token. The gain is a weight, and is loaded before the
/// wait. The norm's scale is known only after the last chunk, and goes on the sums.
class Inputs {
 public:
  FERRY_DEVICE Inputs(const Product& p, const Item& item, const Chunk& chunk) {
    const int begin = chunk.first.column(p) / 8, first = (wave_index() >> p.tile_shift) * kWaveWidth;
    const int token = wave_index() & ((1 << p.tile_shift) - 1), shift = p.width_shift;
    left_ = token < item.tokens ? chunk.end.column(p) / 8 - begin - first - lane() : 0;
    step_ = kWaves * kWaveWidth >> p.tile_shift, shift_ = shift;
    from_ =
        reinterpret_cast<const Quad*>(p.x + ((item.first_token + token) * p.x_stride + item.batch * p.x_batch_stride)) +
        (begin + first + lane());
    // The Quads that a lane's weights meet come to lie kLineLanes apart.
    to_ = MultiplierShared::get().x_of(p, token) + first + (lane() & -(kLineLanes << shift)) +
          (lane() & ((1 << shift) - 1)) * kLineLanes + (lane() >> shift) % kLineLanes;
    gain_ = p.gain ? reinterpret_cast<const Quad*>(p.gain) + (begin + first + lane()) : nullptr;
    if (gain_) load(gain_, gains_);
  }

  FERRY_DEVICE void stage(float& squares) {
    if (!gain_) {
      Quad quads[kXBytes / 16 / kWaves / kWaveWidth] = {};
      load(from_, quads);
      return store(quads);
    }
#pragma unroll 1
    for (; left_ > 0; to_ += kBatch * step_, from_ += kBatch * step_, left_ -= kBatch * step_,
                      load(gain_ += kBatch * step_, gains_)) {
      Quad quads[kBatch] = {};
      load(from_, quads);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Eight values = Eight::of(quads[i]);
        squares += values.squares();
        quads[i] = values.times(Eight::of(gains_[i])).rounded();
      }
      store(quads);
    }
  }

 private:
  static constexpr int kBatch = ceil_div(768, kWaves* kWaveWidth);  // for one token, a row of 6,144 at once

  template <int kCount>
  FERRY_DEVICE void load(const Quad* from, Quad (&quads)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      if (i * step_ < left_) quads[i] = load_quad(from + i * step_);
  }
  template <int kCount>
  FERRY_DEVICE void store(const Quad (&quads)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Quad quad = shift_ == 2 ? shuffled_as_fp4(quads[i]) : quads[i];
#pragma unroll
      for (Word& pair : quad.word) pair = shift_ > 0 ? raised(pair) : pair;
      if (i * step_ < left_) to_[i * step_] = quad;
    }
  }

  const Quad *from_, *gain_;
  Quad* to_;
  int left_, step_, shift_;
  Quad gains_[kBatch] = {};
};

/// A wave's slices of one chunk, for weights of 16 >> kWidthShift bits. Teams of waves take the slots in turn.
///
/// MXFP4 has one token. Each of a slice's 8 blocks gets a column of the product to itself, in which the x of the other
/// blocks is zero. So its scales go on the sums, like those of FP8, and not on every weight.
template <int kWidthShift, class Feed>
class Slices {
 public:
  // Lines past the item's tokens repeat the last, and are never stored.
  static FERRY_DEVICE void multiply(const Product& p, const Item& item, const Chunk& chunk, Feed& feed) {
    auto& shared = MultiplierShared::get();
    const int wave = agreed(wave_index()), team = wave / (kWaves / kTeams), first = wave % (kWaves / kTeams) * kTeams;
    const int pieces = agreed(p.pieces), last_slices = agreed(Spot{0, pieces - 1}.bytes(p) / kSliceBytes);
    const int most_rows = p.fragment_rows, gated = p.gated, sum_step = 16 * kWaves << p.tile_shift;
    const Quad* x = shared.x_of(p, lesser(line(), item.tokens - 1)) + first * kSliceQuads + line_lane();
    float* kept = &shared.sums[sum_column(0)][line()][wave];
    typename Feed::template Reader<kWidthShift> reader{feed, p, item, chunk, first};
#pragma unroll 1
    for (int f = 0, turn = team; f < item.fragments; ++f, kept += sum_step) {
      reader.open(lesser(most_rows, item.rows - (f >> gated) * most_rows));
      Sums sums = {};
      Spot spot = chunk.first;
      const Quad* own = x;
#pragma unroll 1
      for (int i = 0; i < chunk.slots; ++i, ++turn, spot.advance(pieces)) {
        const int slices = spot.piece == pieces - 1 ? last_slices : kWaves;
        if (turn % kTeams == 0) {
          Slice parts[kTeams];
          reader.take(p, item, chunk, parts);
          if (first < slices) add(parts, own, slices - first, sums);
        }
        reader.pass();
        own += slices * kSliceQuads;
      }
      if constexpr (kWidthShift == 2) join_blocks(sums);
#pragma unroll
      for (int r = 0; r < kSums; ++r) {
        float* sum = kept + (sum_offset(r) * 16 + sum_strip(r) * kLines) * kWaves;
        if (sum_column(r) < item.tokens) *sum = sums.value[r] * kFactor + (chunk.opens() ? 0 : *sum);
      }
    }
  }

 private:
  static constexpr int kTeams = Feed::kTeams;
  static constexpr int kWidening = 1 << kWidthShift, kSliceQuads = kSliceBytes / 16 * kWidening;  // Quads of x
  static constexpr float kFactor =
      kWidthShift == 0 ? 1 : power_of_two(-kRaised - (kWidthShift == 1 ? kSmallOcp : kSmallFp4));

  static FERRY_DEVICE Quad widen(const Quad& codes, int i) {
    if constexpr (kWidthShift == 2) return fp4_to_small_bf16(codes.word[i]);
    if constexpr (kWidthShift == 0) return codes;
    const Dual low = ocp_to_small_bf16(codes.word[2 * i % 4]), high = ocp_to_small_bf16(codes.word[(2 * i + 1) % 4]);
    return {{low.word[0], low.word[1], high.word[0], high.word[1]}};
  }

  static FERRY_DEVICE float scale_of(const Slice& slice, int r) {
    return kWidthShift == 0 ? 1
                            : float_of(kWidthShift == 1 ? Word(slice.scales[sum_strip(r)]) : slice.scale_byte(r) << 23);
  }

  // Only the first `count` parts lie within the row. The others hold anything, and are multiplied all the same.
  static FERRY_DEVICE void add(const Slice (&parts)[kTeams], const Quad* x, int count, Sums& sums) {
    const Quad* inputs[kTeams][kSliceLoads];
#pragma unroll
    for (int i = 0; i < kSliceLoads * kTeams; ++i) {
      const int part = i / kSliceLoads, l = i % kSliceLoads;
      const bool meets = part < count && (kWidthShift < 2 || line() == kLineLanes * l + line_lane());
      inputs[part][l] = meets ? x + part * kSliceQuads + kLineLanes * kWidening * l : MultiplierShared::get().zeros;
    }
    Sums blocks[kTeams][2] = {};
#pragma unroll
    for (int j = 0; j < kSliceLoads * kTeams * kWidening; ++j) {
      const int l = j % kSliceLoads, part = j / kSliceLoads % kTeams, i = j / kSliceLoads / kTeams;
      Fragment weights;
#pragma unroll
      for (int s = 0; s < kStrips; ++s) weights.strip[s] = widen(parts[part].values[l].strip[s], i);
      multiply_add(blocks[part][l % 2], weights, load_quad(inputs[part][l] + kLineLanes * i));
    }
#pragma unroll
    for (int i = 0; i < kSums * kTeams; ++i) {
      const int part = i / kSums, r = i % kSums;
      if (part < count)
        sums.value[r] += (blocks[part][0].value[r] + blocks[part][1].value[r]) * scale_of(parts[part], r);
    }
  }

  // Into column 0.
  static FERRY_DEVICE void join_blocks(Sums& sums) {
#pragma unroll
    for (int first = 0; first < kSums; first += kStripSums) {
#pragma unroll
      for (int r = 1; r < kStripSums; ++r) sums.value[first] += sums.value[first + r];
      sums.value[first] = line_sum(sums.value[first]);
    }
  }
};

/// One of an item's results. What it needs besides its sums is loaded early, and looked at late.
class Output {
 public:
  Output() = default;
  FERRY_DEVICE Output(const Product& p, const Item& item, int index) : row_(index % 16) {
    const int token = index / 16 & ((1 << p.tile_shift) - 1), fragment = index / 16 >> p.tile_shift << p.gated;
    if (token >= item.tokens || row_ >= item.rows_of(p, fragment)) return;
    token_ = token, sums_ = (fragment << p.tile_shift) + token;
    at_ = (item.first_token + token) * p.out_stride + item.batch * p.out_batch_stride + item.first_row +
          item.row_of(p, fragment) + row_;
    if (p.factors) factor_ = p.factors[(item.first_token + token) * p.batches + item.batch];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (p.addends[i]) addends_[i] = p.addends[i][at_].bits;
  }

  FERRY_DEVICE void write(const Product& p) const {
    if (token_ < 0) return;
    const auto& shared = MultiplierShared::get();
    // Squares that overflow give NaN, which `generate` reports, and not zeros.
    const float squares = p.gain ? total(shared.squares[token_]) : 0;
    const float scale = p.gain ? quick_rsqrt(squares * p.inverse_columns + p.eps) + 0 * squares : 1;
    float value = total(shared.sums[sums_][row_]) * scale;
    if (p.gated)
      value *= quick_reciprocal(1 + quick_exp2(-1.44269504f * value)) *
               total(shared.sums[sums_ + (1 << p.tile_shift)][row_]) * scale;
    write_activation(p.out_type, p.out, at_,
                     value * factor_ + float_of(addends_[0] << 16) + float_of(addends_[1] << 16));
  }

 private:
  static FERRY_DEVICE float total(const float (&parts)[kWaves]) {
    const Four low = reinterpret_cast<const Four*>(parts)[0], high = reinterpret_cast<const Four*>(parts)[1];
    return (low.value[0] + low.value[1]) + (low.value[2] + low.value[3]) +
           ((high.value[0] + high.value[1]) + (high.value[2] + high.value[3]));
  }

  int row_ = 0, token_ = -1, sums_ = 0, at_ = 0;
  float factor_ = 1;
  Word addends_[2] = {};
};

template <class Feed, class Place>
FERRY_DEVICE void multiply(const Product& first, Word index, Feed& feed, Place& place) {
  constexpr int kThreads = kWaves * kWaveWidth;
  const auto p = [&]() -> const Product& { return place.again(first); };
  const Item item{first, index};
  float squares = 0;
  Output output;
#pragma unroll 1
  for (Chunk chunk{first}; chunk.slots > 0; chunk.next(p())) {
    Inputs inputs{p(), item, chunk};
    if (!chunk.opens()) barrier();
    // Waves that copy go on after a failure, so their slots must still be taken.
    if (chunk.opens() && !place.ready() && Feed::kCopyingThreads == 0) return;
    if (chunk.opens()) output = {p(), item, int(threadIdx.x)};
    inputs.stage(squares);
    if (threadIdx.x < 16) MultiplierShared::get().zeros[threadIdx.x] = {};
    barrier();
    const int shift = agreed(p().width_shift);
    if (shift == 0) Slices<0, Feed>::multiply(p(), item, chunk, feed);
    if (shift == 1) Slices<1, Feed>::multiply(p(), item, chunk, feed);
    if (shift == 2) Slices<2, Feed>::multiply(p(), item, chunk, feed);
  }
  if (p().gain) {
    squares = wave_sum(squares);
    const bool own = lane() == (wave_index() & ((1 << p().tile_shift) - 1));
    if (lane() < kMostTile) MultiplierShared::get().squares[lane()][wave_index()] = own ? squares : 0;
  }
  barrier();
#pragma unroll 1
  for (int next = kThreads;; output = {p(), item, next + int(threadIdx.x)}, next += kThreads) {
    output.write(p());
    if (next >= agreed(16 * (item.fragments >> p().gated << p().tile_shift))) break;
  }
}

}  // namespace ferry::resident
