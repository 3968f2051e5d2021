// A program that requires unified shared memory, in which the runtime keeps no table of mapped arrays.
#include <ferry/arithmetic.hpp>
#include <ferry/context.hpp>

#include "tests/support/catch.hpp"

#pragma omp requires unified_shared_memory

namespace ferry {

TEST_CASE("under unified memory, a mapped array is the host's own") {
  float x[3] = {1, 2, 3}, y[3] = {};
#pragma omp target data map(to : x) map(from : y)
  {
#pragma omp target
    x[0] = 5;
    Context ctx{Device::gpu(0)};  // Ferry's images come after the program's first kernel
    const View in = ctx.mapped(View{x, {3}}), out = ctx.mapped(View{y, {3}});
    CHECK(in.data() == x);
    copy(ctx, in, out);
  }
  CHECK(y[0] == 5);
  CHECK(y[2] == 3);
}

}  // namespace ferry
