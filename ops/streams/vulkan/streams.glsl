// What the shaders of hyper-connections share. A mix has the kCount weights of y, and then the rows of C.
#include "ops/common/vulkan/rows.glsl"
#include "ops/streams/vulkan/arguments.h"

FERRY_ARGUMENTS(StreamArguments)

layout(constant_id = 2) const int kCount = 4;
layout(constant_id = 3) const int kKnown = kAnyRows;
layout(constant_id = 4) const int kInput = kNoInput;
layout(constant_id = 5) const int kTerms = 0;

mat2x4 streams[kCount];  // eight columns of each

Address mix_of(Index token) { return a.mix + 4 * token * (kCount + kCount * kCount); }

void read_streams(Index token, int column) {
  [[unroll]] for (int i = 0; i < kCount; ++i)
    streams[i] = read_eight(known(a.streams, kKnown), token * kCount + i, column, a.hidden);
}

// As they are after y, but not yet rounded.
void mix_streams(Index token, int column) {
  if (kInput != kStarts) read_streams(token, column);
  if (kInput == kNoInput) return;
  mat2x4 y = kInput == kMixesTerms ? mat2x4(0) : read_eight(known(a.row, kKnown), token, column, a.hidden);
  for (int term = 0; term < kTerms; ++term)
    y += read_eight(known(a.terms, kKnown), token * kTerms + term, column, a.hidden) *
         FLOAT(a.factors, token * kTerms + term);
  mat2x4 after[kCount];
  [[unroll]] for (int j = 0; j < kCount; ++j) {
    after[j] = kInput == kStarts ? y : y * FLOAT(mix_of(token), j);
    [[unroll]] for (int i = 0; i < (kInput == kStarts ? 0 : kCount); ++i)
      after[j] += streams[i] * FLOAT(mix_of(token), kCount + kCount * i + j);
  }
  [[unroll]] for (int j = 0; j < kCount; ++j)
    streams[j] = after[j];
}

void write_streams(Index token, int column) {
  [[unroll]] for (int i = 0; i < kCount; ++i)
    write_eight(known(a.streams, kKnown), token * kCount + i, column, a.hidden, streams[i]);
}
