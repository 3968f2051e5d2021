// Vectors of any width, for the loops in this folder.
//
// A source file defines FERRY_HOST_TARGET as the attributes that enable its instructions, and gives `make_loops` a
// struct of primitives. Attributes take the place of compiler flags, under which an inline function of some other
// header could be compiled with those instructions and then serve the whole program. Each lambda needs its own.
#pragma once

#include <cstring>
#include <utility>

#include "offload/numbers.hpp"
#include "ops/host/loops.hpp"

#define FERRY_HOST_INLINED FERRY_HOST_TARGET __attribute__((always_inline))
#define FERRY_HOST_INLINE FERRY_HOST_INLINED inline
#define FERRY_HOST_UNROLL _Pragma("GCC unroll 16")

namespace ferry::host {
namespace {

constexpr Index kCacheLine = 64, kAhead = 2048;

template <class T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

template <class Vector>
FERRY_HOST_INLINE Vector load_vector(const void* address) {
  Vector vector;
  std::memcpy(&vector, address, sizeof vector);
  return vector;
}

template <class Vector>
FERRY_HOST_INLINE void store_vector(void* address, Vector vector) {
  std::memcpy(address, &vector, sizeof vector);
}

/// Fewer bytes than a vector has, where there is no mask for them. The rest are zeros.
template <class Vector>
FERRY_HOST_INLINE Vector load_bytes(const void* address, int bytes) {
  Vector vector = {};
  std::memcpy(&vector, address, bytes);
  return vector;
}

FERRY_HOST_INLINE void prefetch(const void* address, Index bytes_on = 0) {
  __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(address) + bytes_on));  // NOLINT(*-int-to-ptr)
}

/// Of a run that goes on past element j. The processor's own prefetches stop at each page.
FERRY_HOST_INLINE void prefetch_run(const Part& run, Index j) { prefetch(run.data, j * run.size() + kAhead); }

template <class Isa, class Real, class Lanes = std::make_integer_sequence<int, Isa::kLanes * 4 / sizeof(Real)>>
struct Vectors;

template <class Isa, class Real, int... kLane>
struct Vectors<Isa, Real, std::integer_sequence<int, kLane...>> {
  static constexpr int kLanes = sizeof...(kLane);
  static constexpr bool kDouble = sizeof(Real) == 8;
  static constexpr Real kHuge = Real(kInfinity);
  using V = typename VectorOf<Real, kLanes * sizeof(Real)>::Type;
  using Bits = typename VectorOf<std::conditional_t<kDouble, std::uint64_t, std::uint32_t>, sizeof(V)>::Type;
  using Halves = typename VectorOf<std::uint16_t, 2 * kLanes>::Type;
  /// As a count of lanes, in place of an int that is less.
  using All = std::integral_constant<int, kLanes>;

  static FERRY_HOST_INLINE V all(Real value) { return V{((void)kLane, value)...}; }
  static FERRY_HOST_INLINE V fma(V a, V b, V c) { return Isa::fma(a, b, c); }
  static FERRY_HOST_INLINE V abs(V v) { return V(Bits(v) & ~Bits(all(-0.0f))); }
  /// `a` if either is NaN.
  static FERRY_HOST_INLINE V max(V a, V b) { return Isa::max(b, a); }

  static FERRY_HOST_INLINE V first(V v, All, V) { return v; }
  static FERRY_HOST_INLINE V first(V v, int count, V rest) { return V{Real(kLane)...} < Real(count) ? v : rest; }

  static FERRY_HOST_INLINE V load(const Real* from, All = {}) { return load_vector<V>(from); }
  static FERRY_HOST_INLINE V load(const Real* from, int count) {
    return V(Isa::load_words(from, count * int(sizeof(Real) / 4)));
  }
  static FERRY_HOST_INLINE void store(Real* to, V v, All = {}) { store_vector(to, v); }
  static FERRY_HOST_INLINE void store(Real* to, V v, int count) {
    Isa::store_words(to, count * int(sizeof(Real) / 4), typename Isa::Words(v));
  }

  /// Every other element.
  static FERRY_HOST_INLINE V load_alternate(const Real* from, int count) {
    const int length = 2 * count - 1;
    const V low = length < kLanes ? load(from, length) : load(from);
    return __builtin_shufflevector(low, length > kLanes ? load(from + kLanes, length - kLanes) : V{}, (2 * kLane)...);
  }

  /// From element j of a run of any type.
  template <class Count>
  static FERRY_HOST_INLINE V load(Type type, const std::byte* run, Index j, Count count) {
    if constexpr (!kDouble) {
      if (type != Type::f32) {
        const auto halves = count == kLanes ? load_vector<Halves>(run + 2 * j) : load_halves(run + 2 * j, count);
        return type == Type::bf16 ? V(Isa::extend(halves) << 16) : Isa::widen_f16(&halves);
      }
    }
    return load(reinterpret_cast<const Real*>(run) + j, count);
  }
  template <class Count>
  static FERRY_HOST_INLINE void store(Type type, std::byte* run, Index j, Count count, V v) {
    if constexpr (!kDouble) {
      if (type != Type::f32) {
        const Bits rounded = v == v ? (Bits(v) + 0x7FFF + (Bits(v) >> 16 & 1)) >> 16 : Bits{} + 0x7FFF;  // NOLINT
        const Halves halves = type == Type::bf16 ? Halves(Isa::truncate(rounded)) : Halves(Isa::narrow_f16(v));
        return count == kLanes ? store_vector(run + 2 * j, halves) : store_halves(run + 2 * j, count, halves);
      }
    }
    store(reinterpret_cast<Real*>(run) + j, v, count);
  }
  template <class Count>
  static FERRY_HOST_INLINE V load(const Part& row, Index j, Count count) {
    return load(row.type, row.data, j, count);
  }
  template <class Count>
  static FERRY_HOST_INLINE void store(const Part& row, Index j, Count count, V v) {
    store(row.type, row.data, j, count, v);
  }

  /// Vectors that share a branch on the type, and whose arithmetic overlaps.
  static constexpr int kBlock = 4 * kLanes;
  using Block = V[4];

  /// Each of the block becomes `join` of itself and the run's vector.
  template <class Join>
  static FERRY_HOST_INLINE void read(const Part& run, Index j, Block& block, Join join) {
    each_of(run, j, [&](int i, Type type) FERRY_HOST_INLINED {
      block[i] = join(block[i], load(type, run.data, j + i * kLanes, All{}));
    });
  }
  static FERRY_HOST_INLINE void write(const Part& run, Index j, const Block& block) {
    each_of(run, j,
            [&](int i, Type type) FERRY_HOST_INLINED { store(type, run.data, j + i * kLanes, All{}, block[i]); });
  }

  /// As `load` and `store`, for a row with any stride.
  template <class Count>
  static FERRY_HOST_INLINE V load_strided(const Part& row, Index j, Count count) {
    if (row.column == 1) return load(row, j, count);
    return load_apart(row.at(0, j), count);
  }
  template <class Count>
  static FERRY_HOST_INLINE void store_strided(const Part& row, Index j, Count count, V v) {
    row.column == 1 ? store(row, j, count, v) : store_apart(row.at(0, j), count, v);
  }

  /// Calls `visit(j, count)` for each vector of a run.
  template <class Visit>
  static FERRY_HOST_INLINE void each(Index length, Visit visit) {
    Index j = 0;
    for (; j + kLanes <= length; j += kLanes) visit(j, All{});
    if (j < length) visit(j, int(length - j));
  }

  /// Joins `term(j, count)` over a run, and gives the result in every lane.
  template <class Term, class Join>
  static FERRY_HOST_INLINE V fold(Index length, Real none, Term term, Join join) {
    V parts[4] = {all(none), all(none), all(none), all(none)};
    Index j = 0;
    for (; j + 4 * kLanes <= length; j += 4 * kLanes) {
      FERRY_HOST_UNROLL for (int i = 0; i < 4; ++i) parts[i] = join(parts[i], term(j + i * kLanes, All{}));
    }
    V result = j > 0 ? join(join(parts[0], parts[1]), join(parts[2], parts[3])) : parts[0];
    each(length - j, [&](Index more, auto count)
                         FERRY_HOST_INLINED { result = join(result, first(term(j + more, count), count, all(none))); });
    return across(result, join);
  }
  template <class Term>
  static FERRY_HOST_INLINE V sum(Index length, Term term) {
    return fold(length, 0, term, [](V a, V b) FERRY_HOST_INLINED { return a + b; });
  }
  /// Passes over NaN.
  template <class Term>
  static FERRY_HOST_INLINE V largest(Index length, Term term) {
    return fold(length, -kHuge, term, [](V a, V b) FERRY_HOST_INLINED { return max(a, b); });
  }

  template <int kStep = kLanes / 2>
  static FERRY_HOST_INLINE void transpose(V (&rows)[kLanes]) {
    FERRY_HOST_UNROLL for (int i = 0; i < kLanes; ++i) {
      if (!(i & kStep)) exchange<kStep>(rows[i], rows[i + kStep]);
    }
    if constexpr (kStep > 1) transpose<kStep / 2>(rows);
  }
  /// The sum of each vector's lanes.
  template <int kStep = kLanes / 2>
  static FERRY_HOST_INLINE V totals(V (&rows)[kLanes]) {
    FERRY_HOST_UNROLL for (int i = 0; i < kStep; ++i) exchange<kStep>(rows[i], rows[i + kStep]),
        rows[i] += rows[i + kStep];
    if constexpr (kStep > 1) return totals<kStep / 2>(rows);
    return rows[0];
  }

 private:
  template <class Visit>
  static FERRY_HOST_INLINE void each_of(const Part& run, Index j, Visit visit) {
    const auto of_type = [&](Type type, int size) FERRY_HOST_INLINED {
      FERRY_HOST_UNROLL for (int i = 0; i < 4; ++i) {
        if (i * kLanes * size % kCacheLine == 0) prefetch(run.data, (j + i * kLanes) * size + kAhead);
        visit(i, type);
      }
    };
    if (kDouble || run.type == Type::f32) return of_type(Type::f32, sizeof(Real));
    run.type == Type::bf16 ? of_type(Type::bf16, 2) : of_type(Type::f16, 2);
  }

  static constexpr bool kMasksHalves = requires { &Isa::load_halves; };
  static FERRY_HOST_INLINE Halves load_halves(const std::byte* from, int count) {
    if constexpr (kMasksHalves) {
      const auto words = Isa::load_halves(from, count);
      return load_vector<Halves>(&words);
    } else {
      return load_bytes<Halves>(from, 2 * count);
    }
  }
  static FERRY_HOST_INLINE void store_halves(std::byte* to, int count, Halves halves) {
    if constexpr (kMasksHalves) {
      Isa::store_halves(to, count, halves);
    } else {
      std::memcpy(to, &halves, 2 * std::size_t(count));
    }
  }

  template <int kStep>
  static FERRY_HOST_INLINE void exchange(V& a, V& b) {
    if constexpr (kStep * sizeof(Real) == 4) {  // No one instruction does this.
      const V low = __builtin_shufflevector(b, b, (kLane & ~1)...),
              high = __builtin_shufflevector(a, a, (kLane | 1)...);
      a = __builtin_shufflevector(a, low, (kLane + kLane % 2 * kLanes)...);
      b = __builtin_shufflevector(high, b, (kLane + kLane % 2 * kLanes)...);
    } else {
      const V low = __builtin_shufflevector(a, b, (kLane & kStep ? kLanes + kLane - kStep : kLane)...);
      b = __builtin_shufflevector(a, b, (kLane & kStep ? kLanes + kLane : kLane + kStep)...), a = low;
    }
  }

  template <int kStep = kLanes / 2, class Join>
  static FERRY_HOST_INLINE V across(V v, Join join) {
    v = join(v, __builtin_shufflevector(v, v, (kLane ^ kStep)...));
    if constexpr (kStep > 1) return across<kStep / 2>(v, join);
    return v;
  }

  template <class Element>
  static FERRY_HOST_INLINE void copy_apart(const std::byte* from, Index from_step, std::byte* to, Index to_step,
                                           int count) {
    for (int i = 0; i < count; ++i)
      std::memcpy(to + i * to_step * sizeof(Element), from + i * from_step * sizeof(Element), sizeof(Element));
  }
  static FERRY_HOST_TARGET __attribute__((noinline)) V load_apart(const Part& row, int count) {
    if (row.column == 0) return first(all(load(row, 0, 1)[0]), count, V{});
    std::byte run[sizeof(V)] = {};
    size_of(row.type) == 2 ? copy_apart<f16>(row.data, row.column, run, 1, count)
                           : copy_apart<Real>(row.data, row.column, run, 1, count);
    return load(row.type, run, 0, All{});
  }
  static FERRY_HOST_TARGET __attribute__((noinline)) void store_apart(const Part& row, int count, V v) {
    std::byte run[sizeof(V)];
    store(row.type, run, 0, All{}, v);
    size_of(row.type) == 2 ? copy_apart<f16>(run, 1, row.data, row.column, count)
                           : copy_apart<Real>(run, 1, row.data, row.column, count);
  }
};

}  // namespace
}  // namespace ferry::host
