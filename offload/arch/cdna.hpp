// What CDNA's GPUs add to amd.hpp.
#pragma once

namespace ferry::tile {
using Mma = mma::Cdna<bf16>;
}

#include "offload/arch/amd.hpp"

namespace ferry::tile {

template <class Piece>
FERRY_DEVICE void copy_pieces(void* to, const void* from, bool valid) {
  if (valid) {
    amdgcn::global_load_lds(to, from);
  } else {
    static_cast<Piece*>(to)[lane()] = {};
  }
}

}  // namespace ferry::tile
