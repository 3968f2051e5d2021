#ifdef __x86_64__
#ifndef __clang__
// GCC 12 takes the undefined operands within its own intrinsics for mistakes.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#define FERRY_HOST_TARGET __attribute__((target("avx512f,avx512bw,fma")))
#include "ops/host/make_loops.hpp"
#include "ops/host/mxfp4_tables.hpp"

namespace ferry::host {
namespace {

constexpr Mxfp4Floats kTables;

struct Avx512 {
  static constexpr int kLanes = 16, kRegisters = 32, kPanelRows = 6;
  static constexpr const GgufTable* kInt8 = &kInt8OfAvx2;
  using Vector = float __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));
  using Doubles = double __attribute__((vector_size(64)));
  using Halves = std::uint16_t __attribute__((vector_size(32)));

  static FERRY_HOST_INLINE Vector fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
  static FERRY_HOST_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
  static FERRY_HOST_INLINE Vector sqrt(Vector v) { return _mm512_sqrt_ps(v); }
  static FERRY_HOST_INLINE Doubles sqrt(Doubles v) { return _mm512_sqrt_pd(v); }
  static FERRY_HOST_INLINE Vector max(Vector a, Vector b) { return _mm512_max_ps(a, b); }
  static FERRY_HOST_INLINE Doubles max(Doubles a, Doubles b) { return _mm512_max_pd(a, b); }

  static FERRY_HOST_INLINE Words load_words(const void* from, int count) {
    return Words(_mm512_maskz_loadu_epi32((1U << count) - 1, from));
  }
  static FERRY_HOST_INLINE void store_words(void* to, int count, Words words) {
    _mm512_mask_storeu_epi32(to, (1U << count) - 1, __m512i(words));
  }

  static FERRY_HOST_INLINE Words load_halves(const void* from, int count) {
    return Words(_mm512_maskz_loadu_epi16(__mmask32((1ULL << count) - 1), from));
  }
  static FERRY_HOST_INLINE void store_halves(void* to, int count, Halves halves) {
    _mm512_mask_storeu_epi16(to, (1U << count) - 1, _mm512_castsi256_si512(__m256i(halves)));
  }

  static FERRY_HOST_INLINE Words extend(Halves halves) { return Words(_mm512_cvtepu16_epi32(__m256i(halves))); }
  static FERRY_HOST_INLINE Halves truncate(Words words) { return Halves(_mm512_cvtepi32_epi16(__m512i(words))); }
  static FERRY_HOST_INLINE Halves narrow_f16(Vector v) { return Halves(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

  // Keeps GCC from loading the value anew for each use.
  static FERRY_HOST_INLINE Vector in_register(Vector v) {
    asm("" : "+v"(v));
    return v;
  }

  static FERRY_HOST_INLINE Vector widen_f16(const void* values) {
    return _mm512_cvtph_ps(load_vector<__m256i>(values));
  }

  static FERRY_HOST_INLINE Vector splat_f16(std::uint16_t bits) {
    return _mm512_cvtph_ps(_mm256_set1_epi16(short(bits)));
  }
  static FERRY_HOST_INLINE Vector widen_codes(gguf::Codes codes, int) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(__m128i(codes)));
  }
  static FERRY_HOST_INLINE gguf::Codes look_up(gguf::Levels levels, gguf::Codes codes) {
    return gguf::Codes(_mm_shuffle_epi8(_mm_set_epi64x(Index(levels.high), Index(levels.low)), __m128i(codes)));
  }

  // Extending the sign and shifting by 7 leaves an f16 with a stray copy of the sign in its exponent.
  static FERRY_HOST_INLINE Pair<Avx512> widen_fp8(const std::byte* values) {
    const auto halves =
        __m512i(Words(_mm512_slli_epi16(_mm512_cvtepi8_epi16(load_vector<__m256i>(values)), 7)) & 0xBF80BF80);
    return {_mm512_cvtph_ps(_mm512_castsi512_si256(halves)), _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1))};
  }

  // A permutation reads only the low four bits of each index.
  static constexpr int mxfp4_column(int place) { return Bf16<Avx512>::column(place); }
  static FERRY_HOST_INLINE Pair<Avx512> widen_mxfp4(const std::byte* block, std::size_t scale, int) {
    const Vector table = in_register(load_vector<Vector>(kTables.values[scale]));
    const __m512i bytes = _mm512_cvtepu8_epi32(load_vector<__m128i>(block));
    return {_mm512_permutexvar_ps(bytes, table), _mm512_permutexvar_ps(_mm512_srli_epi32(bytes, 4), table)};
  }
};

// As assembly, so that this file's other loops need no more than its target.
struct Bf16Pairs : Avx512 {
  static FERRY_HOST_INLINE Vector fma(Vector a, Vector b, Vector c) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  }
};

}  // namespace

constinit const InstructionSet kAvx512 = make_loops<Avx512>(), kAvx512Bf16 = make_loops_with_pairs<Avx512, Bf16Pairs>();

}  // namespace ferry::host
#endif
