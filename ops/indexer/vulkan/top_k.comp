// A workgroup has a row. Once it is cut, each subgroup lists the winners of a run of it.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/paging.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/common/vulkan/select.glsl"
#include "ops/indexer/vulkan/arguments.h"

FERRY_ARGUMENTS(TopKArguments)

uint key_at(int column) { return order_key(read(a.scores, workgroup(), column)); }
uint64_t weight_of(uint key) { return 1; }

void main() {
  const int count = clamp(integer_or(a.lengths, workgroup(), a.columns), 0, a.columns);
  const Address to = a.positions + 4 * Index(workgroup()) * a.k;
  const bool has_slots = a.paging.page_size > 0;
  const Keys keys = has_slots ? keys_of(a.paging, int(workgroup())) : Keys(0, 0);
  if (count <= a.k) {
    for (int j = thread(); j < a.k; j += kThreads)
      INTEGER(to, j) = j >= count ? -1 : has_slots ? slot_if_seen(a.paging, keys, j) : j;
    return;
  }
  const Cut cut = find_cut(count, 0, a.k, 0);
  const int each = ceil_div(count, kThreads) * kSubgroup, begin = int(gl_SubgroupID) * each,
            end = min(begin + each, count);
  uvec2 own = uvec2(0);  // above the cut, and tied with it
  for (int j = begin + int(gl_SubgroupInvocationID); j < end; j += kSubgroup)
    own += uvec2(key_at(j) > cut.key, key_at(j) == cut.key);
  uint64_t whole;
  uvec2 before = subgroupShuffle(unpack32(workgroup_prefix(pack64(own), whole)), 0);
  for (int first = begin; first < end; first += kSubgroup) {
    const int j = first + int(gl_SubgroupInvocationID);
    own = j < end ? uvec2(key_at(j) > cut.key, key_at(j) == cut.key) : uvec2(0);
    const uvec2 earlier = before + subgroupExclusiveAdd(own);
    if (own.x != 0 || own.y != 0 && earlier.y < cut.ties)
      INTEGER(to, earlier.x + min(earlier.y, uint(cut.ties))) = has_slots ? slot_if_seen(a.paging, keys, j) : j;
    before += subgroupAdd(own);
  }
}
