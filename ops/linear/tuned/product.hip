// Which main loop a product takes, and the offers of the linear operators.
#include "offload/alignment.hpp"
#include "ops/linear/tuned/product.hpp"

namespace ferry::tuned {
namespace {

// Keeps `linear` within a context's first workspace.
constexpr Index kMostBytes = 31 << 20;

// For tokens in order. The time follows the rows of weights and of x that the busiest multiprocessor reads. Few tokens
// take narrow tiles while those fit in one round, and stream if even they are too few, since streaming can split them.
// None for a short matrix, whose boxes are slow to fill.
std::optional<Method> warpgroup_method(Pass& pass, const Matrix& matrix, Index tokens) {
  const auto rows = [&](int tile) { return tile > kMiddleTile && matrix.type == Type::bf16 ? 256 : 128; };
  const auto items = [&](int tile) {
    return matrix.count * ceil_div(tokens, tile) * ceil_div(matrix.rows, rows(tile));
  };
  const auto cost = [&](int tile) { return ceil_div(items(tile), pass.compute_units) * (rows(tile) + tile); };
  int best = tokens <= kNarrowTile ? kNarrowTile : kMiddleTile;
  for (const int tile : {64, 96, 128, kWarpgroupTile})
    if (tokens > kMiddleTile && cost(tile) <= cost(best)) best = tile;
  if (tokens > kMiddleTile && matrix.rows < 64) return std::nullopt;
  if (tokens <= kMiddleTile && matrix.type != Type::e2m1x2 && items(kNarrowTile) <= pass.compute_units)
    best = kNarrowTile;
  return Method{best, tokens > kMiddleTile || items(best) >= pass.compute_units * 3 / 5};
}

Method method_for(Pass& pass, const LinearCall& call) {
  return choose_method(pass, {call.weights, call.up.value_or(call.weights)}, call.out,
                       call.x.extent(0) * call.x.extent(1), bool{call.groups});
}

Product product_of(const LinearCall& call, const ConstView& x, const View& out, const Tiles& tiles) {
  const bool batched = x.extent(0) > 1;
  return {.first = call.weights,
          .second = call.up.value_or(call.weights),
          .gated = bool{call.up},
          .limit = call.limit,
          .x = static_cast<const std::byte*>(x.data()),
          .x_rows = x.extent(1),
          .x_stride = x.stride(1) * 2,
          .x_batch_stride = batched ? x.stride(0) * 2 : 0,
          .fan_out = 1,
          .out = out.data(),
          .out_type = out.type(),
          .out_stride = out.stride(1),
          .out_batch_stride = batched ? out.stride(0) : 0,
          .tiles = tiles};
}

[[maybe_unused]] bool is_large_gemm(const LinearCall& call) {
  return call.weights.type == Type::bf16 && !call.groups && !call.up && call.x.extent(1) > kMiddleTile;
}

void queue_linear(Pass& pass, const LinearCall& call) {
  const Method method = method_for(pass, call);
  const Index batch = call.x.extent(0), tokens = call.x.extent(1);
  if (call.out.size() == 0) return;
  if (call.groups) {
    const auto* groups = static_cast<const std::int32_t*>(call.groups.data());
    const Tiles tiles = sort_into_tiles(pass, groups, tokens, call.weights.count, method.tile, tokens == 1);
    return multiply(pass, product_of(call, call.x, call.out, tiles), method);
  }

  // Where x is copied, runs of its tokens take turns in the workspace. The first is the longest.
  const bool copies = method.fp8 || (method.warpgroups && call.weights.type == Type::e2m1x2);
  const Index row_bytes = call.weights.columns * (method.fp8 ? 1 : 2) + 4;
  const Index room = greater<Index>((kMostBytes - (method.warpgroups ? 0 : kMostPartialBytes)) / row_bytes, 1);
  const Index run = ceil_div(tokens, copies && batch == 1 ? ceil_div(tokens, room) : 1);
  const Carver start = pass.carver;
  Index bytes = 0;
  for (Index first = 0; first < tokens; first += run) {
    const int count = int(lesser(run, tokens - first)), in_batch = int(ceil_div(count, method.tile));
    const Tiles tiles{.size = method.tile, .most = int(batch * in_batch), .tokens = count, .in_batch = in_batch};
    pass.carver = start;
    multiply(pass, product_of(call, call.x.slice(1, first, count), call.out.slice(1, first, count), tiles), method);
    bytes = greater(bytes, pass.carver.bytes());
  }
  pass.carver.take<std::byte>(bytes - pass.carver.bytes());
}

Decline linear_in_spans(Pass& pass, const LinearCall& call) {
  const Index tokens = call.x.extent(1), each = call.groups ? ceil_div(tokens, call.weights.count + 1) : tokens;
  for (const Matrix& matrix : {call.weights, call.up.value_or(call.weights)})
    if (const char* reason = objection_to_spans(pass, call.x, matrix, each)) return reason;
  const Tiles tiles{.groups = static_cast<const std::int32_t*>(call.groups.data()),
                    .size = 1,
                    .most = int(call.x.extent(0) * tokens),
                    .tokens = int(tokens),
                    .in_batch = call.groups ? 1 : int(tokens)};
  if (call.out.size() > 0) multiply_spans(pass, product_of(call, call.x, call.out, tiles));
  return nullptr;
}

}  // namespace

Decline objection(Pass& pass, const ConstView& x, const Matrix& matrix) {
  if (x.type() != Type::bf16) return "x must be bf16";
  if (!rows_aligned(x)) return "the rows of x must start on 16-byte boundaries";
  if (x.stride(x.rank() - 2) >= 1 << 30 || x.bytes() >= Index{1} << 35)
    return "x must span under 32 GiB, and a row under 2";
  if (matrix.type != Type::bf16 && matrix.type != Type::e4m3 && matrix.type != Type::e2m1x2)
    return "the weights must be bf16, e4m3 or MXFP4, or else all GGUF";
  if (matrix.type == Type::e4m3 && matrix.block.columns < 128) return "FP8 blocks must have at least 128 columns";
  if (matrix.columns % (matrix.type == Type::bf16 ? 8 : 16) != 0 || !matrix.aligned)
    return "the weights' rows must start and end on 16-byte boundaries";
  if (matrix.count == 0 || matrix.columns == 0) return "the weights must not be empty";
  const auto within = [](Index stride) { return stride < 1 << 23; };
  if (matrix.rows >= 1 << 30 || !within(matrix.columns) || !within(matrix.row_stride) ||
      !within(matrix.scale_row_stride))
    return "the weights must have under 2^30 rows, of under 2^23 columns and bytes";
  if (pass.activations == Activations::fp8 && matrix.type != Type::bf16 && !kTarget.fp8_products)
    return "this GPU has no FP8 matrix instruction";
  return nullptr;
}

Method choose_method(Pass& pass, std::initializer_list<Matrix> matrices, const ConstView& out, Index tokens,
                     bool sorted) {
  const Matrix& first = *matrices.begin();
  const Index each = ceil_div(tokens, first.count);
  const Index likely = sorted ? each + each / 3 + 1 : each;  // sorted tokens scatter about their mean
  const bool batched = !sorted && first.count > 1;           // whose x is never copied
  bool quantized = false, warpgroups = kTarget.warpgroups;
  for (const Matrix& matrix : matrices) {
    quantized |= matrix.type != Type::bf16;
    if constexpr (kTarget.warpgroups)
      warpgroups &= warpgroups_take(pass, matrix, out) && !(batched && matrix.type == Type::e2m1x2);
  }

  Method method{likely <= kNarrowTile ? kNarrowTile : likely <= kMiddleTile ? kMiddleTile : kWideTile};
  if (warpgroups && sorted) {
    method = {likely <= kMiddleTile ? method.tile : int(lesser<Index>(round_up(2 * each, 32), kWarpgroupTile)), true};
  } else if (warpgroups) {
    method = warpgroup_method(pass, first, each).value_or(method);
  }

  // FP8 pays where the matrix units set the pace; and on Hopper, where converting MXFP4 to bf16 would.
  const bool faster =
      method.tile > kMiddleTile || (method.warpgroups && first.type == Type::e2m1x2 && each > (sorted ? 1 : 4));
  const bool wanted = pass.activations == Activations::fp8 || (pass.activations == Activations::automatic && faster);
  pass.fp8_activations = method.fp8 = wanted && quantized && !batched && kTarget.fp8_products;
  return method;
}

void multiply(Pass& pass, Product p, const Method& method) {
  const bool fp8 = method.fp8 && p.first.type != Type::bf16;
  if constexpr (kTarget.warpgroups) {
    if (method.warpgroups) {
      if (const bool reorder = warpgroups_reorder(pass, p, fp8); fp8 || reorder) prepare(pass, p, fp8, reorder);
      return warpgroup_product(pass, p);
    }
  }
  if constexpr (kTarget.rdna)
    if (one_token(pass, p)) return;
  if (fp8) prepare(pass, p, true, false);
  stream_product(pass, p);
}

Decline linear(Pass& pass, const LinearCall& call) {
  if (call.weights.type == Type::f32) return f32_rows(pass, call);
  if (call.up && call.up->type != call.weights.type) return "gate and up must have one format";
  if (call.x.extent(0) * call.x.extent(1) * ceil_div(call.weights.rows, 64) >= 1 << 28)
    return "out must have under 2^34 elements";
  if (is_gguf(call.weights.type)) return linear_in_spans(pass, call);
  if (const char* reason = objection(pass, call.x, call.weights)) return reason;
  if (const char* reason = call.up ? objection(pass, call.x, *call.up) : nullptr) return reason;
  if (call.groups && call.weights.count > kMostGroups) return "there must be under 4096 matrices";
  if constexpr (!kTarget.rdna)
    if (one_token(pass, call)) return nullptr;
  if constexpr (kTarget.warpgroups)
    if (is_large_gemm(call) && !gemm(pass, {1, call.x, columns_of(call.weights), 0, call.out})) return nullptr;
  queue_linear(pass, call);
  return nullptr;
}

Decline gemm_as_linear(Pass& pass, const GemmCall& g) {
  if (g.alpha != 1 || g.beta != 0 || g.is_fused()) return "it has no epilogue";
  if (g.a.type() != Type::bf16 || g.a.stride(2) != 1 || g.b.stride(1) != 1 || g.c.stride(2) != 1)
    return "it takes bf16 a and b^T, whose rows are runs, as are c's";
  if (g.c.size() == 0 || g.b.extent(1) < 128 || g.b.extent(2) < 64) return "b must be at least 128 x 64";
  if (pass.room < kMostPartialBytes + (1 << 20)) return "the workspace is too small";
  return linear(pass, {g.a, {}, matrix_of(g.b), g.c});
}

}  // namespace ferry::tuned
