// The resident product's body. Waves share an item by columns and meet once, at its end, so a few rows keep all of them
// busy, and no other workgroup has a part of those rows' sums. The norm before it and the residual after it then need no
// stages of their own.
#pragma once

#include "offload/hip/eight.hpp"
#include "ops/linear/tuned/product.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

struct MultiplierShared {
  static constexpr int kPadding = 4;  // after each token, against bank conflicts
  Quad x[kXBytes / 16 + kMostTile * kPadding];
  float sums[kMostSums * kWaves][16];  // [fragment, wave, token]
  float squares[kWaves];
};

/// For weights of 16 >> kWidthShift bits.
template <class Feed, int kWidthShift>
class Multiplier {
 public:
  template <class Place>
  static FERRY_DEVICE void run(const Product& first, Word index, Feed& feed, Place place) {
    const Item item{first, index};
    if (first.ids) place.ready();
    float squares = 0;
    Extras extras[kOwnOutputs] = {};
#pragma unroll 1
    for (Chunk chunk{first}; chunk.slots > 0; chunk.next(place.again(first))) {
      typename Feed::template Reader<kWidthShift> reader{feed, place.again(first), item, chunk};
      const bool opens = chunk.done == chunk.slots;
      const Inputs inputs{place.again(first), chunk};
      opens ? place.ready() : barrier();
      inputs.stage(place.again(first), item, squares);
#pragma unroll
      for (int i = 0; i < kOwnOutputs; ++i)
        if (opens) extras[i] = Output{place.again(first), item, i}.extras(place.again(first));
      barrier();
      multiply_chunk(place.again(first), item, chunk, reader, opens);
    }
    squares = wave_sum(squares);
    if (lane() == 0) shared().squares[wave_index()] = squares;
    barrier();
#pragma unroll
    for (int i = 0; i < kOwnOutputs; ++i) Output{place.again(first), item, i}.write(place.again(first), extras[i]);
  }

 private:
  static constexpr int kThreads = kWaves * kWaveWidth, kOwnOutputs = 16 * kMostSums / kThreads;
  static constexpr int kWidening = 1 << kWidthShift;  // Quads of x for one of weights

  static FERRY_DEVICE MultiplierShared& shared() { return dynamic_shared<MultiplierShared>(); }
  static FERRY_DEVICE int token_quads(const Product& p) { return (kXBytes / 16 >> p.tile_shift) + shared().kPadding; }

  // A wave's part of a chunk of x: every so many Quads of one token. The gain is a weight, and is loaded before the
  // wait. The norm's scale is known only after the last chunk, and goes on the sums.
  class Inputs {
   public:
    FERRY_DEVICE Inputs(const Product& p, const Chunk& chunk)
        : begin_(chunk.first.column(p) / 8),
          count_(chunk.end.column(p) / 8 - begin_),
          first_((wave_index() >> p.tile_shift) * kWaveWidth),
          step_(kThreads >> p.tile_shift) {
      if (p.gain) load(p.gain, gains_);
    }

    FERRY_DEVICE void stage(const Product& p, const Item& item, float& squares) const {
      const int token = wave_index() & ((1 << p.tile_shift) - 1);
      if (token >= item.tokens) return;
      Quad quads[kEach] = {};
      load(p.x + ((item.first_token + token) * p.x_stride + item.batch * p.x_batch_stride), quads);
      // The Quads that a lane's weights meet come to lie 4 apart.
      const int turned = lane() / (4 * kWidening) * (4 * kWidening) + lane() % kWidening * 4 + lane() / kWidening % 4;
      Quad* to = shared().x + token * token_quads(p) + turned;
      const bool normed = p.gain;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (first_ + i * step_ + lane() >= count_) break;
        if (normed) {
          const Eight values = Eight::of(quads[i]);
          squares += values.squares();
          quads[i] = values.times(Eight::of(gains_[i])).rounded();
        }
        to[first_ + i * step_] = kWidthShift == 2 ? shuffled_as_fp4(quads[i]) : quads[i];
      }
    }

   private:
    static constexpr int kEach = kXBytes / 16 / kThreads;

    FERRY_DEVICE void load(const bf16* row, Quad (&quads)[kEach]) const {
      const Quad* own = reinterpret_cast<const Quad*>(row) + (begin_ + first_ + lane());
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        if (first_ + i * step_ + lane() < count_) quads[i] = load_quad(own + i * step_);
    }

    int begin_, count_, first_, step_;
    Quad gains_[kEach] = {};
  };

  template <bool kQuick>
  static FERRY_DEVICE void multiply_slice(const Slice& slice, const Quad* x, Sums (&sums)[2]) {
#pragma unroll
    for (int j = 0; j < 2 * kWidening; ++j) {
      const int l = j % 2, i = j / 2;
      Fragment weights;
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        const Quad& codes = slice.values[l].strip[s];
        if constexpr (kWidthShift == 2) {
          weights.strip[s] = fp4_to_shuffled_bf16(codes.word[i], fp4_scale<kQuick>(slice.scales[l][s]));
        } else {
          weights.strip[s] = kWidthShift == 1 ? ocp_to_bf16(codes, i) : codes;
        }
      }
      multiply_add(sums[l], weights, load_quad(x + 4 * (l * kWidening + i)));
    }
  }

  static FERRY_DEVICE void add_slice(const Slice& slice, const Quad* x, Sums (&sums)[2]) {
    if constexpr (kWidthShift == 1) {
      Sums block[2] = {};
      multiply_slice<true>(slice, x, block);
#pragma unroll
      for (int r = 0; r < 4; ++r)
        sums[0].value[r] += (block[0].value[r] + block[1].value[r]) * (float_of(slice.scales[0][sum_strip(r)]) * kOcpFactor);
      return;
    }
    if constexpr (kWidthShift == 2 && kQuickFp4Scales < 255) {
      Word largest = 0;
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) largest = greater(largest, slice.scales[i % 2][i / 2]);
      if (ballot(largest > kQuickFp4Scales)) return multiply_slice<false>(slice, x, sums);
    }
    multiply_slice<true>(slice, x, sums);
  }

  // Lines past the item's tokens repeat the last, and are never stored.
  template <class Reader>
  static FERRY_DEVICE void multiply_chunk(const Product& p, const Item& item, const Chunk& chunk, Reader& reader,
                                          bool opens) {
    constexpr int kSliceQuads = kSliceBytes / 16 * kWidening;
    const Quad* x = shared().x + lesser(line(), item.tokens - 1) * token_quads(p) + wave_index() * kSliceQuads + quarter();
    const int pieces = p.pieces, last_slices = Spot{0, pieces - 1}.bytes(p) / kSliceBytes, tile_shift = p.tile_shift;
#pragma unroll 1
    for (int f = 0; f < item.fragments; ++f) {
      const int rows = item.rows_of(p, f);
      Sums sums[2] = {};
      Spot spot = chunk.first;
      const Quad* own = x;
#pragma unroll 1
      for (int i = 0; i < chunk.slots; ++i, spot.advance(pieces)) {
        const Slice slice = reader.take(p, item, chunk, rows);
        const int slices = spot.piece == pieces - 1 ? last_slices : kWaves;
        if (wave_index() < slices) add_slice(slice, own, sums);
        own += slices * kSliceQuads;
      }
      auto* kept = shared().sums + ((f * kWaves + wave_index()) << tile_shift);
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (sum_column(r) >= item.tokens) continue;
        float& sum = kept[sum_column(r)][sum_strip(r) * kLines + line()];
        sum = (opens ? 0 : sum) + (sums[0].value[r] + sums[1].value[r]);
      }
    }
  }

  // What an output needs besides its sums. It is loaded early and looked at late.
  struct Extras {
    float factor;
    Word addends[2];
  };

  // A thread's i-th.
  class Output {
   public:
    FERRY_DEVICE Output(const Product& p, const Item& item, int i) {
      const int place = (i * kThreads + int(threadIdx.x)) / 16;
      token_ = place & ((1 << p.tile_shift) - 1), fragment_ = place >> p.tile_shift << p.gated;
      exists_ = token_ < item.tokens && row() < item.rows_of(p, fragment_);
      choice_ = (item.first_token + token_) * p.batches + item.batch;
      at_ = Index{item.first_token + token_} * p.out_stride +
            (item.batch * p.out_batch_stride + item.first_row + item.row_of(p, fragment_) + row());
    }

    FERRY_DEVICE Extras extras(const Product& p) const {
      return {exists_ && p.factors ? p.factors[choice_] : 1,
              {exists_ && p.addends[0] ? p.addends[0][at_].bits : 0U,
               exists_ && p.addends[1] ? p.addends[1][at_].bits : 0U}};
    }

    FERRY_DEVICE void write(const Product& p, const Extras& extras) const {
      if (!exists_) return;
      float scale = 1;
      if (p.gain) {
        float squares = 0;
#pragma unroll
        for (int wave = 0; wave < kWaves; ++wave)
          squares += (wave & ((1 << p.tile_shift) - 1)) == token_ ? shared().squares[wave] : 0;
        scale = 1 / sqrtf(squares / float(p.columns) + p.eps);
      }
      float value = total(p, fragment_) * scale;
      if (p.gated) value = tuned::swiglu(value, total(p, fragment_ + 1) * scale);
      write_activation(p.out_type, p.out, at_,
                       value * extras.factor + float_of(extras.addends[0] << 16) + float_of(extras.addends[1] << 16));
    }

   private:
    static FERRY_DEVICE int row() { return int(threadIdx.x % 16); }

    FERRY_DEVICE float total(const Product& p, int fragment) const {
      float sum = 0;
#pragma unroll
      for (int wave = 0; wave < kWaves; ++wave)
        sum += shared().sums[((fragment * kWaves + wave) << p.tile_shift) + token_][row()];
      return sum;
    }

    int token_, fragment_, choice_;
    bool exists_;
    Index at_;
  };
};

}  // namespace ferry::resident
