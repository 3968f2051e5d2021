// What Hopper's main loops take, and which of them runs.
#include "offload/alignment.hpp"
#include "ops/linear/hopper/parts.hpp"

namespace ferry::tuned {
namespace {

bool scales_aligned(const Matrix& matrix, int bytes) {
  return (std::uintptr_t(matrix.scales) | matrix.scale_row_stride | matrix.scale_matrix_stride) % bytes == 0;
}

bool has_few_tokens(const Product& p, bool fp8) {
  const bool widened = p.first.type == Type::e2m1x2 && !fp8;
  if (p.tiles.size > (widened ? warpgroups::kFewTokensOfA16W4 : warpgroups::kFewTokens)) return false;
  if (p.first.type != Type::e2m1x2) return !fp8;
  return p.first.columns % 256 == 0 && scales_aligned(p.first, 8) && scales_aligned(p.second, 8);
}

}  // namespace

bool warpgroups_take(const Pass&, const Matrix& matrix, const ConstView& out) {
  return matrix.columns % (matrix.type == Type::bf16 ? 64 : 128) == 0 && matrix.rows % 8 == 0 &&
         matrix.row_stride > 0 && (matrix.count == 1 || matrix.matrix_stride > 0) && scales_aligned(matrix, 4) &&
         rows_aligned(out);
}

bool warpgroups_reorder(const Pass&, const Product& p, bool fp8) {
  return p.first.type == Type::e2m1x2 && !p.reordered && (fp8 || !has_few_tokens(p, fp8) || p.tiles.size > kNarrowTile);
}

void warpgroup_product(Pass& pass, const Product& p) {
  if (pass.launches) (has_few_tokens(p, p.x_is_fp8) ? warpgroups::few_tokens : warpgroups::many_tokens)(pass, p);
}

}  // namespace ferry::tuned
