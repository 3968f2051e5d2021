// Reductions over a workgroup, in a fixed order. All of its threads call them, and all get the result.
const int kSubgroups = kThreads / kSubgroup;
shared uint64_t of_subgroups[kSubgroups];

void publish(uint64_t value) {
  barrier();
  if (subgroupElect()) of_subgroups[gl_SubgroupID] = value;
  barrier();
}

float workgroup_sum(float value) {
  publish(floatBitsToUint(sum_across(value, kSubgroup)));
  float sum = 0;
  for (int i = lane(); i < kSubgroups; i += kSubgroup) sum += uintBitsToFloat(uint(of_subgroups[i]));
  return sum_across(sum, kSubgroup);
}

uint64_t workgroup_max(uint64_t value) {
  publish(subgroupMax(value));
  for (uint i = gl_SubgroupInvocationID; i < kSubgroups; i += kSubgroup) value = max(value, of_subgroups[i]);
  return subgroupMax(value);
}
// NaN counts as -infinity.
float workgroup_max(float value) {
  uint key = max_across(order_key(value), kSubgroup);
  publish(key);
  for (int i = lane(); i < kSubgroups; i += kSubgroup) key = max(key, uint(of_subgroups[i]));
  return score_of(max_across(key, kSubgroup));
}

// The sum over the threads before this one.
uint64_t workgroup_prefix(uint64_t value, out uint64_t total) {
  publish(subgroupAdd(value));
  uint64_t before = 0, whole = 0;
  for (uint i = gl_SubgroupInvocationID; i < kSubgroups; i += kSubgroup)
    whole += of_subgroups[i], before += i < gl_SubgroupID ? of_subgroups[i] : 0ul;
  total = subgroupAdd(whole);
  return subgroupAdd(before) + subgroupExclusiveAdd(value);
}
