// The resident product's epilogue, in which the ranks also exchange their results.
#pragma once

#include "ops/common/epilogue.hpp"
#include "ops/linear/tuned/spans.hpp"
#include "ops/resident/tuned/items.hpp"
#include "ops/resident/tuned/mirrors.hpp"

namespace ferry::resident {

/// One of an item's results. What it needs besides its sums is loaded early, and looked at late.
class Output {
 public:
  Output() = default;
  FERRY_DEVICE Output(const Product& p, const Item& item, int index) : token_(index & ((1 << p.tile_shift) - 1)) {
    const int row = index >> p.tile_shift, band = p.by_band_rows.into(row), within = row - band * p.band_rows;
    exists_ = token_ < item.tokens && row < item.rows;
    if (!exists_) return;
    const int token = item.first_token + token_;
    sums_ = ((band << p.gated << p.tile_shift) + token_) * ProductShared::kSumStride + (within & ~15) * p.abreast +
            within % 16;
    if (p.spans.groups > 0) sums_ = (row << p.gated) * p.spans.groups;
    row_ = item.first_row + row, at_ = token * p.out_stride + item.batch * p.out_batch_stride + row_;
    if (p.factors) factor_ = p.factors[token * p.batches + item.batch];
    if (p.addend) addend_ = p.addend[at_].bits;
    if (p.part) part_ = p.part[at_];
    if (p.bias) bias_ = read_activation(p.bias_type, p.bias, row_);
  }

  /// For whole waves.
  template <class Place>
  FERRY_DEVICE void write(const Product& p, const Item& item, const Place& place) const {
    float value = exists_ ? own_value(p) : 0;
    if (p.sharing != Sharing::none) {
      float values[kMostRanks];
      if (!exchange(values, value, exists_, item.first_token + token_, row_, p.exchange, place)) return;
      if (p.sharing == Sharing::gather) return spread(p, values);
      value = 0;
#pragma unroll
      for (const float part : values) value += part;
    }
    if (!exists_) return;
    value += float_of(addend_ << 16);
    Word* mirror = place.stage().mirror;
    if (p.out_type == Type::f32) {
      if (mirror) store_tagged(reinterpret_cast<std::uint64_t*>(mirror) + at_, with_tag(value, place.tag()));
      static_cast<float*>(p.out)[at_] = value;
    } else {
      const Word bits = pack_bf16(value, 0);
      if (mirror) store_tagged(mirror + at_, bits | place.tag());
      static_cast<bf16*>(p.out)[at_].bits = std::uint16_t(bits);
    }
  }

 private:
  FERRY_DEVICE float own_value(const Product& p) const {
    const auto& shared = ProductShared::get();
    const auto total = [](const float* parts, int step, int count) {
      float each[kWaves];
#pragma unroll
      for (int i = 0; i < kWaves; ++i) each[i] = i % kTeamWaves < count ? parts[i * step] : 0;
      return ((each[0] + each[1]) + (each[2] + each[3])) + ((each[4] + each[5]) + (each[6] + each[7]));
    };
    // Squares that overflow give NaN, which `generate` reports, and not zeros.
    const float squares = p.gain ? total(shared.squares[token_], 1, kWaves) : 0;
    const float scale = p.gain ? quick_rsqrt(squares * p.inverse_columns + p.eps) + 0 * squares : 1;
    const auto sum = [&](int second) {
      const int groups = p.spans.groups;
      if (groups > 0) return tuned::spans::total_of(shared.spans.sums + sums_ + second * groups, groups) * scale;
      return total(shared.sums[0] + sums_ + second * (ProductShared::kSumStride << p.tile_shift), 16, p.abreast) *
             scale;
    };
    float value = sum(0);
    if (p.gated) {
      value = value > p.limit ? p.limit : value;
      value *= quick_reciprocal(1 + quick_exp2(-1.44269504f * value)) * Glu{1, p.limit}.passed(sum(1));
    }
    return value * factor_ + (bias_ + part_);
  }

  // A row that two ranks have is the earlier one's.
  FERRY_DEVICE void spread(const Product& p, const float (&values)[kMostRanks]) const {
#pragma unroll
    for (int r = 0; r < kMostRanks; ++r) {
      const int first = lesser(r * p.rows, p.all_rows - p.rows);
      if (exists_ && first + row_ >= r * p.rows) static_cast<float*>(p.out)[at_ + first] = values[r];
    }
  }

  bool exists_ = false;
  int token_ = 0, row_ = 0, sums_ = 0, at_ = 0;
  float factor_ = 1, part_ = 0, bias_ = 0;
  Word addend_ = 0;
};

}  // namespace ferry::resident
