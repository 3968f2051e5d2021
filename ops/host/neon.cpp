#ifdef __AARCH64EL__
#include <arm_neon.h>

#define FERRY_HOST_TARGET  // Every AArch64 processor has NEON.
#include "ops/host/make_loops.hpp"
#include "ops/host/mxfp4_tables.hpp"

namespace ferry::host {
namespace {

constexpr Mxfp4Bytes kTables;

struct Neon {
  static constexpr int kLanes = 4, kRegisters = 32, kPanelRows = 6;
  static constexpr const GgufTable* kInt8 = nullptr;
  using Vector = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Doubles = double __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));

  static FERRY_HOST_INLINE Vector fma(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
  static FERRY_HOST_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
  static FERRY_HOST_INLINE Vector sqrt(Vector v) { return vsqrtq_f32(v); }
  static FERRY_HOST_INLINE Doubles sqrt(Doubles v) { return vsqrtq_f64(v); }
  template <class Values>
  static FERRY_HOST_INLINE Values max(Values a, Values b) {
    return a > b ? a : b;
  }

  static FERRY_HOST_INLINE Words load_words(const void* from, int count) { return load_bytes<Words>(from, 4 * count); }
  static FERRY_HOST_INLINE void store_words(void* to, int count, Words words) { std::memcpy(to, &words, 4 * count); }

  static FERRY_HOST_INLINE Words extend(Halves halves) { return vmovl_u16(halves); }
  static FERRY_HOST_INLINE Halves truncate(Words words) { return vmovn_u32(words); }
  static FERRY_HOST_INLINE Halves narrow_f16(Vector v) { return Halves(vcvt_f16_f32(v)); }
  static FERRY_HOST_INLINE Vector in_register(Vector v) { return v; }

  static FERRY_HOST_INLINE Vector widen_f16(const void* values) {
    return vcvt_f32_f16(load_vector<float16x4_t>(values));
  }

  static FERRY_HOST_INLINE Vector splat_f16(std::uint16_t bits) { return vcvt_f32_f16(float16x4_t(vdup_n_u16(bits))); }
  static FERRY_HOST_INLINE Vector widen_codes(gguf::Codes codes, int part) {
    const int16x8_t half = part < 2 ? vmovl_s8(vget_low_s8(int8x16_t(codes))) : vmovl_high_s8(int8x16_t(codes));
    return vcvtq_f32_s32(part % 2 == 0 ? vmovl_s16(vget_low_s16(half)) : vmovl_high_s16(half));
  }
  static FERRY_HOST_INLINE gguf::Codes look_up(gguf::Levels levels, gguf::Codes codes) {
    return gguf::Codes(vqtbl1q_u8(vcombine_u8(vcreate_u8(levels.low), vcreate_u8(levels.high)), uint8x16_t(codes)));
  }

  // Extending the sign and shifting by 7 leaves an f16 with a stray copy of the sign in its exponent.
  static FERRY_HOST_INLINE Pair<Neon> widen_fp8(const std::byte* values) {
    const auto halves = float16x8_t(Words(vshll_n_s8(load_vector<int8x8_t>(values), 7)) & 0xBF80BF80);
    return {vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
  }

  static constexpr int mxfp4_column(int place) { return Bf16<Neon>::column(place); }
  static FERRY_HOST_INLINE Pair<Neon> widen_mxfp4(const std::byte* block, std::size_t scale, int pair) {
    const auto bytes = load_vector<uint8x16_t>(block);
    const uint8x16_t even = vandq_u8(bytes, vdupq_n_u8(15)), odd = vshrq_n_u8(bytes, 4);
    const uint8x16_t codes = pair < 2 ? vzip1q_u8(even, odd) : vzip2q_u8(even, odd);
    const uint8x16_t low = vqtbl1q_u8(vld1q_u8(kTables.values[scale].low), codes);
    const uint8x16_t high = vqtbl1q_u8(vld1q_u8(kTables.values[scale].high), codes);
    return split_bf16<Neon>(Words(pair % 2 == 0 ? vzip1q_u8(low, high) : vzip2q_u8(low, high)));
  }
};

}  // namespace

constinit const InstructionSet kNeon = make_loops<Neon>();

}  // namespace ferry::host
#endif
