// Whether strided views share memory, decided from their addresses alone.
#pragma once

#include <ferry/view.hpp>

namespace ferry {

/// Both are exact for views that slices, steps and transposes make of one array. Strides that are so irregular that a
/// million trials do not settle it count as overlapping.
bool overlap(const ConstView& a, const ConstView& b);
bool overlaps_itself(const ConstView& view);

}  // namespace ferry
