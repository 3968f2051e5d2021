// The look-up of an embedding that is in GGUF's blocks.
#pragma once

#include "ops/linear/tuned/spans.hpp"
#include "ops/norm/tuned/norm_rows.hpp"

namespace ferry::tuned {

/// A workgroup has a token. An id outside the table gives zeros.
FERRY_DEVICE void look_up_blocks(const BlockRows& p, Word token, int threads) {
  using namespace tile;
  const Word id = p.ids[token];
#pragma unroll 1
  for (int run = int(threadIdx.x); run < p.runs; run += threads) {
    gguf::Values values = {};
    if (id < p.rows)
      spans::with_format(Type(uniform(int(p.type))), [&]<class F>(F) {
        values = gguf::values_of<F>(p.table + id * p.row_bytes, run, spans::Means<>{});
      });
    Quad quads[2];
#pragma unroll
    for (int w = 0; w < 8; ++w) quads[w / 4].word[w % 4] = pack_bf16(values[2 * w], values[2 * w + 1]);
    Quad* to = reinterpret_cast<Quad*>(p.out + token * p.out_stride) + 2 * run;
    to[0] = quads[0], to[1] = quads[1];
  }
}

}  // namespace ferry::tuned
