#include "ops/host/loops.hpp"

namespace ferry::host {

const InstructionSet* instruction_set([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx512_bf16) return &kAvx512Bf16;
  return isa == Isa::avx512 ? &kAvx512 : isa == Isa::avx2 ? &kAvx2 : nullptr;
#elif defined(__AARCH64EL__)
  return isa == Isa::neon ? &kNeon : nullptr;
#else
  return nullptr;
#endif
}

}  // namespace ferry::host
