// Views, matrices and pages as shaders take them.
#pragma once

#include "offload/vulkan/pass.hpp"
#include "ops/common/matrix.hpp"
#include "ops/common/paging.hpp"
#include "ops/common/vulkan/arguments.h"

namespace ferry::vulkan {

constexpr Decline kNoF64 = "it takes no f64";

inline Index byte_stride(const ConstView& view, int dimension) { return view.stride(dimension) * size_of(view.type()); }

Rows rows_in(Pass& pass, const ConstView& view);
Rows rows_out(Pass& pass, const View& view);
/// The type that all have which are there, if they are whole; or else kAnyRows.
int known_type(std::initializer_list<Rows> all);
PageTable pages_in(Pass& pass, const Paging& paging);
Stored matrix_in(Pass& pass, const Matrix& matrix);

/// Whether all rows are pieces of 32 columns, on the boundaries that wide loads need.
inline bool is_whole(const Matrix& w) { return is_gguf(w.type) || (w.aligned && w.columns % 32 == 0); }
/// The specialisation constants of weights.glsl, and then `more`.
std::vector<int> constants_for(const Matrix& matrix, bool whole, std::initializer_list<int> more = {});

/// Threads for a workgroup that gives each so many entries of a row.
int threads_for_row(const Pass& pass, Index width, Index each);

}  // namespace ferry::vulkan
