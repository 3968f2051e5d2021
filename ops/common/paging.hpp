// Finding a token's keys in a paged cache, for kernels of both kinds. No value on the device leads out of bounds.
#pragma once

#include <ferry/cache.hpp>

#include <cstdint>
#include <string_view>

#include "offload/integers.hpp"

namespace ferry {

class Call;
struct Launch;

/// The keys of one token: positions of its sequence, or a list of slots.
struct Keys {
  /// Where key j < count lies, or -1 if there is none.
  constexpr std::int32_t slot(Index j) const { return slot(j, entry(j)); }

  /// The same in two steps, so that the load can be issued early.
  constexpr std::int32_t entry(Index j) const { return entries[listed ? j : std::uint32_t(j) / page_size]; }
  constexpr std::int32_t slot(Index j, std::int32_t entry) const {
    if (entry < 0 || entry >= (listed ? pages * page_size : pages)) return -1;
    return listed ? entry : entry * page_size + std::int32_t(std::uint32_t(j) % page_size);
  }

  /// Where the key that stands for a whole group of `ratio` tokens lies, or -1. It is in the page of the last of them,
  /// which has a row for each group that can end there.
  constexpr std::int32_t slot_of_group(std::int32_t group, std::int32_t ratio) const {
    const Index last = Index{group} * ratio + ratio - 1;
    const std::int32_t own = group >= 0 && last < count ? slot(last) : -1;
    return own < 0 ? -1 : own / page_size * ((page_size - 1) / ratio + 1) + own % page_size / ratio;
  }

  const std::int32_t* entries;
  Index count;
  bool listed;
  std::int32_t pages, page_size;
};

/// The tokens of one sequence, from `begin` up to `end`. A token from `end` on belongs to no sequence.
struct Span {
  /// How many tokens, from this one on, share a pass over the keys: up to `size`, or none if an earlier token leads.
  constexpr int group(int token, int size, int tokens) const {
    if (token >= end) return 1;
    const auto place = std::uint32_t(token - greater<Index>(begin, 0));
    return size > 1 && place % size != 0 ? 0 : int(lesser<Index>(size, lesser<Index>(end, tokens) - token));
  }

  std::int32_t sequence;
  Index begin, end;
};

/// A checked batch and cache shape. If `listed`, row t of `table` lists token t's slots instead, and any `lengths`
/// say where each list ends.
struct Paging {
  /// No token has more keys than this.
  constexpr Index most_keys() const { return listed ? width : lesser<Index>(width * page_size, INT32_MAX); }

  constexpr bool equal_lists() const { return listed && !lengths; }

  constexpr Span span(Index token) const {
    if (listed) return {std::int32_t(token), token, token + 1};
    const auto in_batch = std::int32_t(token + first_token);
    if (!starts) {
      const std::uint32_t sequence = std::uint32_t(in_batch) / tokens_each;
      const Index begin = Index{sequence * tokens_each} - first_token;
      return {std::int32_t(sequence), begin, begin + tokens_each};
    }
    std::int32_t sequence = 0;
    for (std::int32_t last = sequences - 1; sequence < last;) {
      const std::int32_t middle = last - (last - sequence) / 2;
      if (starts[middle] <= in_batch) {
        sequence = middle;
      } else {
        last = middle - 1;
      }
    }
    const Index begin = starts[sequence], end = starts[sequence + 1];
    return {sequence, begin - first_token, begin <= in_batch ? end - first_token : 0};
  }

  /// As the lengths have it, which may be outside what the table holds.
  constexpr Index visible(Index token, const Span& span) const {
    return equal_lists() ? width : token < span.end ? (lengths[span.sequence] - (span.end - 1 - token)) >> pooling : 0;
  }
  constexpr Keys keys(Index token, const Span& span) const {
    return {table + span.sequence * stride, clamp_index(visible(token, span), 0, most_keys()), listed, pages,
            page_size};
  }
  constexpr Keys keys(Index token) const { return keys(token, span(token)); }

  const std::int32_t *table, *lengths, *starts;
  Index width, stride;
  std::int32_t sequences, tokens_each, pages, page_size;
  bool listed;
  std::uint8_t pooling;      // a key stands for 2^this of the tokens that `lengths` count
  std::int32_t first_token;  // of the batch, that counts as token 0
};

/// The members of a Paging as locals, since a target region captures only pointers and scalars.
#define FERRY_UNPACK_PAGING(from)                                                                          \
  const std::int32_t *table = (from).table, *lengths = (from).lengths, *starts = (from).starts;            \
  const Index table_width = (from).width, table_stride = (from).stride;                                    \
  const std::int32_t sequences = (from).sequences, tokens_each = (from).tokens_each, pages = (from).pages; \
  const std::int32_t page_size = (from).page_size, first_token = (from).first_token;                       \
  const std::uint8_t pooling = (from).pooling;                                                             \
  const bool listed = (from).listed
#define FERRY_REPACK_PAGING                                                                                       \
  Paging {                                                                                                        \
    table, lengths, starts, table_width, table_stride, sequences, tokens_each, pages, page_size, listed, pooling, \
        first_token                                                                                               \
  }

/// The packed formats that a cache may have.
enum class Packing { latent, keys, either };

/// Checks a cache whose rows have `width` entries, which may be kAny: of one of the wide `types`, or packed.
void check_cache(Call& call, std::string_view name, const ConstView& cache, std::initializer_list<Type> types,
                 Index width, Packing packing);
/// Checks the batch of `tokens` tokens over a checked cache.
Paging check_batch(Call& call, const Batch& batch, Index tokens, const ConstView& cache);
/// Likewise for lists of slots, whose shape has been checked.
Paging check_slots(Call& call, const ConstView& slots, const ConstView& cache);

void find_slots_omp(const Launch& launch, const ConstView& positions, const Paging& paging, const View& slots);

}  // namespace ferry
