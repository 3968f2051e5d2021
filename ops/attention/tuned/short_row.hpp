// The row jobs of latent attention in few instructions, for when latency sets the pace. RowBlock takes any job.
//
// A run of 32 lanes has a block of 128 bf16, four to a lane; or two heads, if they are 64 wide. Further lanes repeat
// those, and write nothing.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/attention/tuned/short_rows.hpp"

namespace ferry::tuned {

class ShortRow {
 public:
  /// A lane's own four, and those at its place in each block of a latent.
  static constexpr int kFours = 1 + packed::kRank / packed::kBlock;

  /// For item `item` of a token's `short_waves`.
  FERRY_DEVICE ShortRow(const RowJob& job, int item, int token) : token_(token), lane_(tile::lane() % 32) {
    const bool is_latent = job.width == packed::kWidth, is_paired = job.width < packed::kBlock;
    head_ = is_latent ? 0 : is_paired ? 2 * item + lane_ / 16 : item;
    column_ = is_latent ? item * packed::kBlock + 4 * lane_ : 4 * lane_ & (job.width - 1);
    exists_ = head_ < job.heads && column_ < job.width && tile::lane() < 32;
    head_ = lesser(head_, job.heads - 1), column_ -= column_ < job.width ? 0 : 2 * kShortPairs;
  }

  /// Does all that needs no value of the row.
  FERRY_DEVICE void prepare(const RowJob& job, const RowTokens& tokens) {
    const float frequency = tokens.frequencies[lane_];
    if (column_ < job.normed) {
      gains_ = *reinterpret_cast<const Dual*>(static_cast<const bf16*>(job.gain) + column_);
      if (job.bias) biases_ = *reinterpret_cast<const Dual*>(static_cast<const bf16*>(job.bias) + column_);
    }
    place_ = tokens.place(token_);
    const Turn turn{greater(place_.visible - 1, 0), frequency, tokens.magnitude, job.pairing, kShortPairs, lane_};
    const int entry = 4 * (lane_ % 16);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool interleaved = job.pairing == Pairing::interleaved,
                 leads = interleaved ? i % 2 == 0 : entry < kShortPairs;
      const int pair = interleaved ? (entry + i) / 2 : (entry + i) % kShortPairs;
      cosines_[i] = tile::shuffle(turn.cosine, pair), sines_[i] = tile::shuffle(turn.sine, pair) * (leads ? -1 : 1);
    }
  }

  /// Goes on by so many items, in a job of rotary ends.
  FERRY_DEVICE void skip(const RowJob& job, int items) {
    head_ += 2 * items, exists_ &= head_ < job.heads, head_ = lesser(head_, job.heads - 1);
  }

  static FERRY_DEVICE int fours(const RowJob& job) { return job.normed > packed::kBlock ? kFours : 1; }
  /// Where four i lies, counted from `job.from`.
  FERRY_DEVICE int from(const RowJob& job, int i) const {
    return token_ * int(job.from_token) + head_ * int(job.from_head) +
           (i == 0 ? column_ : (i - 1) * packed::kBlock + 4 * lane_);
  }

  /// `also(index, four)` is given what is written anywhere but to a cache.
  template <class Also = tile::Ignore>
  FERRY_DEVICE void finish(const RowJob& job, const RowTokens& tokens, const Dual (&fours)[kFours], Also also = {}) {
#pragma unroll
    for (int i = 0; i < 4; ++i) values_[i] = value_of(fours[0], i);
    if (job.normed > 0) norm(job, fours);
    turn(job);
    if (job.hadamard) rotate();
    if (tokens.visible && job.bias && tile::lane() == 0) tokens.visible[token_] = place_.visible;
    const Dual rounded{{tile::pack_bf16(values_[0], values_[1]), tile::pack_bf16(values_[2], values_[3])}};
    if (job.page_size > 0) return write_slot(job, rounded);
    if (!exists_) return;
    const int at = token_ * int(job.to_token) + head_ * int(job.to_head) + column_;
    also(at, rounded);
    *reinterpret_cast<Dual*>(static_cast<bf16*>(job.to) + at) = rounded;
  }

 private:
  static FERRY_DEVICE float value_of(const Dual& four, int i) {
    return float_of(i % 2 ? four.word[i / 2] & 0xFFFF0000 : four.word[i / 2] << 16);
  }
  static FERRY_DEVICE float total(float value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) value += tile::shuffle_xor(value, step);
    return value;
  }

  FERRY_DEVICE void norm(const RowJob& job, const Dual (&fours)[kFours]) {
    const bool is_latent = job.normed > packed::kBlock;
    float shrink = 1, mean = 0, variance = 0;
#pragma unroll 1
    for (;; shrink = kShrink) {
      if (job.bias)
        mean = total((values_[0] * shrink + values_[1] * shrink) + (values_[2] * shrink + values_[3] * shrink)) /
               packed::kBlock;
      float squares[2] = {};
#pragma unroll
      for (int i = 0; i < 4 * kFours; ++i) {
        const float value = value_of(fours[i / 4], i % 4) * shrink - mean;
        squares[i >= 4] += value * value;
      }
      variance = total(is_latent ? squares[1] * (1.0f / packed::kRank) : squares[0] * (1.0f / packed::kBlock));
      if (tile::uniform(variance < kInfinity || shrink != 1)) break;
    }
    const float scale = inverse_deviation(variance, job.eps, shrink);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (column_ < job.normed)
        values_[i] = (values_[i] * shrink - mean) * scale * value_of(gains_, i) + value_of(biases_, i);
  }

  FERRY_DEVICE void turn(const RowJob& job) {
    float others[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      others[i] = job.pairing == Pairing::interleaved ? values_[i ^ 1] : tile::shuffle_xor(values_[i], kShortPairs / 4);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (Word(column_ - job.first_turned) < 2 * kShortPairs)
        values_[i] = values_[i] * cosines_[i] + others[i] * sines_[i];
  }

  FERRY_DEVICE void rotate() {
    const float a = values_[0] + values_[1], b = values_[0] - values_[1], c = values_[2] + values_[3],
                d = values_[2] - values_[3];
    values_[0] = a + c, values_[1] = b + d, values_[2] = a - c, values_[3] = b - d;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
#pragma unroll
      for (float& value : values_) value = tile::shuffle_xor(value, step) + (lane_ & step ? -value : value);
    }
#pragma unroll
    for (float& value : values_) value *= 0.0883883476f;  // 128^-1/2
  }

  // As RowBlock's, for runs of 32 values or of 128.
  FERRY_DEVICE float scale_runs(bool fp4) {
    const Word largest = bits_of(fp4 ? 6 : 448);
    Word peak = bits_of(fp4 ? 6 * 0x1p-126f : 448 * 0x1p-13f);
#pragma unroll
    for (const float value : values_) peak = greater(peak, bits_of(value) & 0x7FFFFFFF);
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const Word other = tile::shuffle_xor(peak, step);
      if (step < 8 || !fp4) peak = greater(peak, other);
    }
    const int exponent = (int(peak - largest) + 0x7FFFFF) >> 23;
#pragma unroll
    for (float& value : values_) value = peak < kInfinityBits ? value * power_of_two(-exponent) : 0;
    return peak < kInfinityBits ? power_of_two(exponent) : float_of(kNanBits);
  }

  FERRY_DEVICE void write_slot(const RowJob& job, const Dual& rounded) {
    const Index slot = place_.slot, latent = slot * packed::kLatentBytes;
    const bool fp4 = job.kind == CacheKind::keys_fp4, is_wide = job.kind == CacheKind::wide;
    const float scale = is_wide ? 1 : scale_runs(fp4);
    if (!exists_ || slot < 0) return;
    auto* bytes = static_cast<std::uint8_t*>(job.to);
    if (is_wide || column_ >= packed::kRank) {
      *reinterpret_cast<Dual*>(bytes + (is_wide ? 2 * slot * job.width : latent + packed::kRotary - 2 * packed::kRank) +
                               2 * column_) = rounded;
      return;
    }
    const Word page = Word(slot) / Word(job.page_size);
    const packed::KeyPlace place =
        job.kind == CacheKind::latent_fp8
            ? packed::KeyPlace{latent, latent + packed::kScales + column_ / packed::kBlock * 4}
            : packed::key_place(job.kind, page, Word(slot) - page * job.page_size, job.page_size);
    Word codes = 0;
    if (fp4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) codes |= to_e2m1(values_[i]) << 4 * i;
      *reinterpret_cast<std::uint16_t*>(bytes + place.values + column_ / 2) = std::uint16_t(codes);
      if (lane_ % 8 == 0) bytes[place.scales + lane_ / 8] = std::uint8_t(bits_of(scale) >> 23);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) codes |= Word{to_e4m3(values_[i])} << 8 * i;
      *reinterpret_cast<Word*>(bytes + place.values + column_) = codes;
      if (lane_ == 0) *reinterpret_cast<float*>(bytes + place.scales) = scale;
    }
  }

  int token_, lane_, head_, column_;
  bool exists_;
  TokenPlace place_ = {};
  Dual gains_ = {}, biases_ = {};
  float cosines_[4] = {}, sines_[4] = {}, values_[4] = {};
};

}  // namespace ferry::tuned
