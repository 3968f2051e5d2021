#include <ferry/buffer.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/moe.hpp>

#include "support/catch.hpp"

namespace ferry::test {

TEST_CASE("a backend with its own memory runs its one kernel, and names what it lacks") {
  Context ctx{choose_device("auto").device};
  const std::vector<float> y{1, 2, 3, 4, 5, 6, 7, 8}, weights{1, 10, 100, 1000};
  const Buffer own_y{ctx, Type::f32, {2, 2, 2}}, own_weights{ctx, Type::f32, {2, 2}}, out{ctx, Type::f32, {2, 2}};
  ctx.upload({y.data(), {8}}, own_y);
  ctx.upload({weights.data(), {4}}, own_weights);
  const auto sum = [&] { weighted_sum(ctx, own_y, own_weights, {}, out); };
  CHECK(ctx.workspace_for(sum) == 256);
  sum();
  std::vector<float> sums(4);
  ctx.download(out, {sums.data(), {4}});
  CHECK(sums == std::vector<float>{31, 42, 7500, 8600});
  CHECK(ctx.last_kernel().tuned);

  CHECK_THROWS_WITH(weighted_sum(ctx, own_y, own_weights, out, out),
                    "weighted_sum: the toy has no kernel for these arguments: it takes f32 and no addend");
  CHECK_THROWS_WITH(swiglu(ctx, out, out, out), "swiglu: the toy has no kernel for this operator");
  CHECK_THROWS_AS(Buffer(ctx, Type::f32, {1 << 29}), OutOfMemory);
}

}  // namespace ferry::test
