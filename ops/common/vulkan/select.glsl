// Radix select by a workgroup of 256 threads or more. It needs workgroup.glsl, and these two from the shader.
uint key_at(int column);
uint64_t weight_of(uint key);

// The weights of the keys above `key` fall short of what is needed, by `ties`, and with those that equal it they reach
// it.
struct Cut {
  uint key;
  uint64_t ties;
};

// Threads spread over copies of each bin, since most keys start alike. Sums are integers, so their order is no matter.
const int kCopies = 8;
shared uint low_words[256 * kCopies], high_words[256 * kCopies];
shared Cut found;

const int kAtOnce = 6;  // keys that a thread fetches together

void count_key(uint key, int shift) {
  const uint bin = (key >> shift & 255u) * kCopies + thread() % kCopies;
  const uvec2 weight = unpack32(weight_of(key));
  const uint carried = weight.y + uint(atomicAdd(low_words[bin], weight.x, kInWorkgroup) > ~weight.x);
  if (carried != 0) atomicAdd(high_words[bin], carried, kInWorkgroup);
}

// Among the keys from `least` up. What is needed is `count`; or if that is 0, a `fraction` of all their weight.
Cut find_cut(int columns, uint least, uint64_t count, float fraction) {
  Cut cut = Cut(0, count);
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int i = thread(); i < 256 * kCopies; i += kThreads) low_words[i] = high_words[i] = 0;
    barrier();
    for (int first = thread(); first < columns; first += kAtOnce * kThreads) {
      uint keys[kAtOnce];
      [[unroll]] for (int i = 0; i < kAtOnce; ++i)
        keys[i] = key_at(min(first + i * kThreads, columns - 1));
      FERRY_REPEAT_6(i, kAtOnce,
                     if (first + i * kThreads < columns && keys[i] >= least && (keys[i] ^ cut.key) >> shift <= 255)
                         count_key(keys[i], shift))
    }
    barrier();
    const int digit = 255 - thread();
    uint64_t own = 0, whole;
    for (int i = 0; i < kCopies && digit >= 0; ++i)
      own += pack64(uvec2(low_words[digit * kCopies + i], high_words[digit * kCopies + i]));
    const uint64_t above = workgroup_prefix(own, whole);
    if (cut.ties == 0) cut.ties = clamp(uint64_t(float(whole) * fraction), 1ul, max(whole, 1ul));
    if (whole == 0) return Cut(least, 0);
    if (above < cut.ties && above + own >= cut.ties) found = Cut(cut.key | digit << shift, cut.ties - above);
    barrier();
    cut = found;
  }
  return cut;
}
