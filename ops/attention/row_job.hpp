// Norm, RoPE, Hadamard rotation and the write of a key or a query. Kernels of both kinds share this body.
#pragma once

#include <cmath>

#include "offload/numbers.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/common/paging.hpp"
#include "ops/common/shrink.hpp"
#include "ops/common/turn.hpp"

namespace ferry {

/// What is done to the rows [tokens, heads, width], in this order.
struct RowJob {
  /// A wave takes this many heads of one block of columns, so that they share its sines.
  static constexpr int heads_a_wave(Index tokens) { return tokens > 64 ? 8 : 1; }
  constexpr int blocks() const { return (width + packed::kBlock - 1) / packed::kBlock; }
  constexpr int waves_a_token(Index tokens) const {
    return blocks() * ((heads + heads_a_wave(tokens) - 1) / heads_a_wave(tokens));
  }

  const void* from;
  Type from_type;
  Index from_token, from_head;  // strides
  int heads, width;
  int normed;               // the first entries get an RMS norm, or a layer norm if there is a bias
  const void *gain, *bias;  // of from_type
  float eps;
  int first_turned, pairs;
  Pairing pairing;
  bool hadamard;
  void* to;
  Type to_type;
  CacheKind kind;
  Index to_token, to_head;  // strides; in a cache, the heads fill a row, and the first is of its pages
  std::int32_t page_size;   // of a cache; else 0
};

/// A token's place. Without a key of its own it has the position 0.
struct TokenPlace {
  std::int32_t visible, slot;
};

/// What the jobs of one call share.
struct RowTokens {
  constexpr TokenPlace place(Index token) const {
    const Keys keys = paging.keys(token);
    return {std::int32_t(keys.count), keys.count > 0 ? keys.slot(keys.count - 1) : -1};
  }

  /// That; or with a ratio, the place of the group that it ends, whose position is that of its first token.
  constexpr TokenPlace place_of_row(Index token) const {
    if (ratio == 0) return place(token);
    const Keys keys = paging.keys(token);
    const auto seen = std::int32_t(keys.count), groups = seen / ratio;
    return {seen - ratio + 1, seen == groups * ratio ? keys.slot_of_group(groups - 1, ratio) : -1};
  }

  Index count;
  Paging paging;          // a token's key is the last that it sees, or the one that is listed
  std::int32_t* visible;  // optional: the job of the indexer's keys writes each token's count here
  const float* frequencies;
  float magnitude;
  std::int32_t ratio = 0;
};

/// One wave's block of columns, of which each lane has a run. `Wave` gives kWidth, `agreed(condition)` and
/// `across(value, lane, step)`, the value of lane ^ step. If registers are short it gives `again(job)` and `lane()`
/// too, by which those are read anew.
template <class Wave>
class RowBlock {
 public:
  /// Does item `item` of a token's `waves_a_token`.
  static FERRY_IN_KERNEL void run(const RowJob& job, const RowTokens& tokens, Index token, int item, int lane) {
    run(job, tokens, token, item, RowJob::heads_a_wave(tokens.count), lane, [] { return true; });
  }

  /// For items of `each` heads. It asks `ready()` before it reads a row or writes anything, and goes on only if that
  /// gives true.
  template <class Ready>
  static FERRY_IN_KERNEL void run(const RowJob& job, const RowTokens& tokens, Index token, int item, int each, int lane,
                                  Ready ready) {
    const TokenPlace place = tokens.place_of_row(token);
    RowBlock block{job, item % job.blocks(), lane};
    block.find_turns(tokens, greater(place.visible - 1, 0));
    if (!ready()) return;
    const RowJob& now = block.again();
    if (tokens.visible && now.page_size > 0 && now.bias && item == 0 && lane == 0)
      tokens.visible[token] = place.visible;
    if (now.page_size > 0 && place.slot < 0) return;
    for (int head = item / now.blocks() * each, end = lesser(head + each, now.heads); head < end; ++head) {
      const RowJob& source = block.again();
      block.compute(token * source.from_token + head * source.from_head);
      const RowJob& target = block.again();
      if (target.hadamard) block.rotate();
      if (target.page_size == 0) {
        block.write(target.to_type, target.to, token * target.to_token + head * target.to_head);
      } else {
        block.write_slot(place.slot, head);
      }
    }
  }

 private:
  static constexpr int kEach = packed::kBlock / Wave::kWidth;
  using Values = float[kEach];

  FERRY_IN_KERNEL RowBlock(const RowJob& job, int block, int lane)
      : job_(&job), block_(block), lane_(lane), first_(block * packed::kBlock + lane * kEach) {}

  FERRY_IN_KERNEL const RowJob& again() {
    if constexpr (requires { Wave::again(*job_); })
      job_ = &Wave::again(*job_), lane_ = Wave::lane(), first_ = block_ * packed::kBlock + lane_ * kEach;
    return *job_;
  }

  // With no branch on the type, so that loads overlap.
  FERRY_IN_KERNEL float read(const void* array, Index i) const {
    using Half [[gnu::may_alias]] = std::uint16_t;
    const int wide = job_->from_type == Type::f32;
    const Half* halves = static_cast<const Half*>(array) + (i << wide);
    return float_of(std::uint32_t{halves[wide]} << 16 | (halves[0] & -wide));
  }

  // Replaces each pair of values `step` columns apart by pair(own, other, whether own comes first), for each step below
  // `size`.
  template <class Pair>
  FERRY_IN_KERNEL void butterflies(Values& values, int size, Pair pair) const {
    FERRY_UNROLL_4 for (int step = 1; step < kEach; step *= 2) {
      FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
        if (i & step || step >= size) continue;
        const float a = values[i], b = values[i | step];
        values[i] = pair(a, b, true), values[i | step] = pair(b, a, false);
      }
    }
    for (int step = 1; step * kEach < size; step *= 2) {
      FERRY_UNROLL_4 for (float& value : values) value = pair(value, Wave::across(value, lane_, step), !(lane_ & step));
    }
  }

  template <int kBatch, class Term>
  FERRY_IN_KERNEL float mean_of(Index row, Term term) const {
    float sum = 0;
    for (int first = 0; first < job_->normed; first += kBatch * Wave::kWidth) {
      for (int i = 0; i < kBatch; ++i) {
        const int j = first + i * Wave::kWidth + lane_;
        const float value = term(read(job_->from, row + lesser(j, job_->normed - 1)));
        sum += j < job_->normed ? value : 0;
      }
    }
    for (int step = 1; step < Wave::kWidth; step *= 2) sum += Wave::across(sum, lane_, step);
    return sum / float(job_->normed);
  }

  // With kBatch loads in flight.
  template <int kBatch>
  FERRY_IN_KERNEL void find_moments(Index row, float shrink, float& mean, float& variance) const {
    const float own = job_->bias ? mean_of<kBatch>(row, [=](float value) { return value * shrink; }) : 0;
    variance = mean_of<kBatch>(row, [=](float value) { return (value * shrink - own) * (value * shrink - own); });
    mean = own;
  }

  FERRY_IN_KERNEL void find_turns(const RowTokens& tokens, std::int32_t position) {
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
      const int entry = first_ + i - job_->first_turned;
      partners_[i] = lesser(first_ + i, job_->width - 1), cosines_[i] = 1, sines_[i] = 0;
      if (entry < 0 || entry >= 2 * job_->pairs) continue;
      const int pair = job_->pairing == Pairing::interleaved ? entry / 2
                       : entry < job_->pairs                 ? entry
                                                             : entry - job_->pairs;
      const Turn turn{position, tokens.frequencies[pair], tokens.magnitude, job_->pairing, job_->pairs, pair};
      const bool leads = turn.entries[0] == entry;
      partners_[i] = job_->first_turned + int(leads ? turn.entries[1] : turn.entries[0]);
      cosines_[i] = turn.cosine, sines_[i] = leads ? -turn.sine : turn.sine;
    }
  }

  FERRY_IN_KERNEL void compute(Index row) {
    const auto column = [&](int i) { return lesser(first_ + i, job_->width - 1); };
    Values others;
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
      values_[i] = read(job_->from, row + column(i)), others[i] = read(job_->from, row + partners_[i]);
    }
    if (block_ * packed::kBlock < job_->normed) {
      float shrink = 1, mean = 0, variance = 0;
      find_moments<16>(row, 1, mean, variance);
      if (Wave::agreed(!(variance < kInfinity))) again(), find_moments<1>(row, shrink = kShrink, mean, variance);
      const float scale = inverse_deviation(variance, job_->eps, shrink);
      const auto normed = [&](float value, int j) {
        const int within = lesser(j, job_->normed - 1);
        const float gain = read(job_->gain, within), bias = read(job_->bias ? job_->bias : job_->gain, within);
        return j == within ? (value * shrink - mean) * scale * gain + (job_->bias ? bias : 0) : value;
      };
      FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
        values_[i] = normed(values_[i], column(i)), others[i] = normed(others[i], partners_[i]);
      }
    }
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
      if (partners_[i] != column(i)) values_[i] = values_[i] * cosines_[i] + others[i] * sines_[i];
    }
  }

  FERRY_IN_KERNEL void rotate() {
    butterflies(values_, packed::kBlock,
                [](float own, float other, bool first) { return other + (first ? own : -own); });
    FERRY_UNROLL_4 for (float& value : values_) value *= 0.0883883476f;  // 128^-1/2
  }

  FERRY_IN_KERNEL void write(Type type, void* array, Index row) const {
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
      if (first_ + i < job_->width) write_activation(type, array, row + first_ + i, values_[i]);
    }
  }

  // Divides each run of `size` values by the least power of two, from `least` up, that brings them within `largest`.
  // Gives that power, or NaN for a run with a NaN or an infinity.
  FERRY_IN_KERNEL void scale_runs(int size, float largest, float least, Values& scales) {
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) scales[i] = float_of(bits_of(values_[i]) & 0x7FFFFFFF);
    butterflies(scales, size, [](float a, float b, bool) { return float_of(greater(bits_of(a), bits_of(b))); });
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
      const std::uint32_t peak = greater(bits_of(scales[i]), bits_of(largest * least));
      const int exponent = (int(peak - bits_of(largest)) + 0x7FFFFF) >> 23;
      scales[i] = peak < kInfinityBits ? power_of_two(exponent) : float_of(kNanBits);
      values_[i] = peak < kInfinityBits ? values_[i] * power_of_two(-exponent) : 0;
    }
  }

  FERRY_IN_KERNEL void write_slot(std::int32_t slot, int head) {
    if (job_->kind == CacheKind::wide)
      return write(job_->to_type, job_->to, (Index{slot} * job_->heads + head) * job_->width);
    auto* bytes = static_cast<std::uint8_t*>(job_->to);
    const Index latent = Index{slot} * packed::kLatentBytes;
    if (block_ * packed::kBlock == packed::kRank)
      return write(Type::bf16, bytes + latent + packed::kRotary, -packed::kRank);
    const bool fp4 = job_->kind == CacheKind::keys_fp4, pooled = job_->kind == CacheKind::pooled_fp8;
    const packed::KeyPlace place =
        pooled ? packed::pooled_place(slot, job_->page_size, job_->to_token)
        : job_->kind == CacheKind::latent_fp8
            ? packed::KeyPlace{latent, latent + packed::kScales + 4 * block_}
            : packed::key_place(job_->kind, slot / job_->page_size, slot % job_->page_size, job_->page_size);
    FERRY_UNROLL_4 for (int i = 0; i < kEach; ++i) {
      if (const int j = first_ + i - packed::kPooledCodes; pooled && j >= 0)
        write_activation(Type::bf16, bytes + place.values + packed::kPooledCodes, j, values_[i]);
    }
    const int run = fp4 ? 32 : pooled ? packed::kPooledBlock : packed::kBlock;
    Values scales;
    scale_runs(run, fp4 ? 6 : 448, fp4 ? 0x1p-126f : 0x1p-13f, scales);
    FERRY_UNROLL_4 for (int i = 0; i < kEach; i += 2) {
      const int j = first_ + i;
      const bool has_codes = !pooled || j < packed::kPooledCodes;
      if (fp4) {
        bytes[place.values + j / 2] = std::uint8_t(to_e2m1(values_[i]) | to_e2m1(values_[i + 1]) << 4);
      } else if (has_codes) {
        bytes[place.values + j] = to_e4m3(values_[i]), bytes[place.values + j + 1] = to_e4m3(values_[i + 1]);
      }
      if ((j & (run - 1)) != 0) continue;
      if (fp4 || pooled) {
        bytes[place.scales + (j >> (fp4 ? 5 : 6))] = has_codes ? std::uint8_t(bits_of(scales[i]) >> 23) : 0;
      } else {
        *reinterpret_cast<float*>(bytes + place.scales) = scales[i];
      }
    }
  }

  const RowJob* job_;
  int block_, lane_, first_;
  int partners_[kEach] = {};
  Values cosines_ = {}, sines_ = {}, values_ = {};
};

}  // namespace ferry
