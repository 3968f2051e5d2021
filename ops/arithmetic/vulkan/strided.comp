// Copies, sums and gathers of arrays with any strides. A thread has an element.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/arithmetic/vulkan/arguments.h"

FERRY_ARGUMENTS(StridedArguments)

void move(Address to, Address from, bool is_there) {
  if (a.size == 8) U64(to).at = is_there ? U64(from).at : 0ul;
  if (a.size == 4) U32(to).at = is_there ? U32(from).at : 0u;
  if (a.size == 2) U16(to).at = is_there ? U16(from).at : uint16_t(0);
  if (a.size == 1) U8(to).at = is_there ? U8(from).at : uint8_t(0);
}

void main() {
  Index rest = thread_of_grid();
  if (rest >= a.count) return;
  Address to = a.to, from = a.from, other = a.other;
  for (int d = 0; d < a.rank; ++d) {
    const Index next = d + 1 < a.rank ? rest / a.extents[d] : 0l, i = rest - next * a.extents[d];
    to += i * a.strides[d], from += i * a.strides[kLoops + d], other += i * a.strides[2 * kLoops + d];
    rest = next;
  }
  if (a.job == kGather) {
    const Index index = a.index_size == 8 ? Index(U64(other).at) : I32(other).at;
    move(to, from + (index < 0 ? index + a.axis_extent : index) * a.axis_stride,
         index < a.axis_extent && index >= -a.axis_extent);
  } else if (a.job == kMove) {
    move(to, from, true);
  } else {
    const float value = read_number(a.from_type, from);
    write_number(a.to_type, to, a.job == kAdd ? value + read_number(a.from_type, other) : value);
  }
}
