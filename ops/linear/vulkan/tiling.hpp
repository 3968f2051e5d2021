// How a product is laid out on workgroups.
#pragma once

#include "ops/linear/vulkan/product.hpp"

namespace ferry::vulkan {

/// A shader, with the specialisation constants that are its own. A workgroup has so many rows.
struct ProductShader {
  const Shader* shader;
  int threads, rows;
  std::vector<int> constants = {};
  int passes = 0;
};

ProductShader design_product(Pass& pass, const Tiling& tiling, const Product& product, bool whole);

/// Few tiles leave most of a GPU idle, so their columns are split. Each split takes so many bytes.
Index splits_for(const Pass& pass, const Tiling& tiling, Index tiles, Index columns, Index bytes_each);

}  // namespace ferry::vulkan
