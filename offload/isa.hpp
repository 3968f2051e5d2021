// The host's vector instruction sets.
#pragma once

namespace ferry {

/// On one kind of processor, each has all that those before it have.
enum class Isa { none, neon, avx2, avx512, avx512_bf16 };

/// The widest that this processor runs, and FERRY_HOST_ISA allows. Throws Error if that names none.
Isa host_isa();

}  // namespace ferry
