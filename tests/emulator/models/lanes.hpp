// Instructions that move data between the lanes of a wave.
#pragma once

#include "tests/emulator/models/matrix.hpp"

namespace ferry::emulator {

/// `value` as lane `source`, modulo the width, holds it: ds_bpermute and shfl.sync. That lane must not have ended.
std::uint32_t exchange(std::uint32_t value, int source);
/// Bit i is lane i's `condition`, or 0 if it has ended.
std::uint64_t ballot(bool condition);

/// v_permlanex16_b32, with each lane reading the one 16 away.
Registers<4> permlanex16(Registers<4> words);
/// What `amdgcn::row_dots` says that its assembly does.
std::array<float, 8> row_dots(std::array<float, 8> sums, Registers<4> a, Registers<4> b);

/// ldmatrix.m8n8.x4.b16. Lane 8 m + i gives row i of matrix m, and register m is that matrix's.
Registers<4> ldmatrix(const void* row, bool transposed);

/// sum + the products of four signed bytes.
int dot_bytes(std::uint32_t a, std::uint32_t b, int sum);

}  // namespace ferry::emulator
