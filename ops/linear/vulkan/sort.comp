// A counting sort with a workgroup for each group, and one more for the ids outside them. Each reads all ids, so none
// waits for another. A group's tiles start where they would if every earlier group had wasted one.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/workgroup.glsl"
#include "ops/linear/vulkan/arguments.h"

FERRY_ARGUMENTS(SortArguments)

uint group_of(int token) { return min(uint(INTEGER(a.ids, token)), uint(a.groups)); }

void main() {
  uvec2 own = uvec2(0);  // the group's members, and the tokens of earlier groups
  for (int token = thread(); token < a.tokens; token += kThreads)
    own += uvec2(group_of(token) == workgroup(), group_of(token) < workgroup());
  uint64_t both;
  const int before = int(workgroup_prefix(pack64(own), both)), members = int(both), earlier = int(both >> 32);
  for (int token = thread(), place = earlier + before; place < earlier + before + own.x; token += kThreads)
    if (group_of(token) == workgroup()) INTEGER(a.to, place++) = token;
  for (int i = thread(); i <= (earlier + members) / a.tile - earlier / a.tile; i += kThreads) {
    const Address entry = a.to + 4 * (a.tokens + 3 * (Index(earlier / a.tile) + workgroup() + i));
    INTEGER(entry, 0) = int(workgroup()), INTEGER(entry, 1) = earlier + i * a.tile;
    INTEGER(entry, 2) = min(members - i * a.tile, a.tile);
  }
}
