// Rows of f32 or bf16, whose type is known only as a shader runs.
#include "ops/common/vulkan/arguments.h"

// With a constant from `known_type`, which leaves a shader far shorter.
Rows known(Rows rows, int type) { return type == kAnyRows ? rows : Rows(rows.data, rows.stride, type, 1); }

Address row_at(Rows rows, Index row) { return rows.data + row * rows.stride; }
Address entry_at(Rows rows, Index row, int column) { return row_at(rows, row) + uint(column) * size_of(rows.type); }

float read(Rows rows, Index row, int column) { return read_activation(rows.type, entry_at(rows, row, column)); }
void write(Rows rows, Index row, int column, float value) {
  write_activation(rows.type, entry_at(rows, row, column), value);
}

// From a column that is a multiple of 8, and less than the width.
mat2x4 read_eight(Rows rows, Index row, int column, int width) {
  return read_eight(rows.type, rows.whole != 0, row_at(rows, row), column, width);
}
// Likewise. It takes f16 too, and gives the values as f32 or bf16 holds them.
mat2x4 write_eight(Rows rows, Index row, int column, int width, mat2x4 values) {
  const Address at = entry_at(rows, row, column);
  const uvec4 narrow = uvec4(to_bf16(values[0]), to_bf16(values[1]));
  if (rows.whole == 0 || rows.type == kF16) {
    [[dont_unroll]] for (int i = 0; i < min(width - column, 8); ++i)
      write_number(rows.type, at + i * size_of(rows.type), (i < 4 ? values[0] : values[1])[i & 3]);
  } else if (rows.type == kF32) {
    U32x4(at).at = floatBitsToUint(values[0]), U32x4(at + 16).at = floatBitsToUint(values[1]);
  } else {
    U32x4(at).at = narrow;
  }
  return rows.type == kF32 ? values : from_narrow(kBf16, narrow);
}
