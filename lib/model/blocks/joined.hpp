// Matrices that take one input are joined, one under the other, which saves launches.
#pragma once

#include <utility>
#include <vector>

#include "lib/model/step/step.hpp"

namespace ferry {

/// Hands out the columns of a joined product's output, from the left.
class Columns {
 public:
  explicit Columns(View all) : all_(all) {}

  View take(Index count) { return all_.slice(1, std::exchange(next_, next_ + count), count); }
  View take(Index heads, Index width) {
    return {take(heads * width).data(), all_.type(), {all_.extent(0), heads, width}, {all_.stride(0), width, 1}};
  }

 private:
  View all_;
  Index next_ = 0;
};

/// There are several matrices where their formats differ. The last `urgent` columns are needed first. If
/// there are none, each product takes this `room`.
inline Columns joined_product(Step& step, const char* name, const Input& x, const std::vector<Weights>& matrices,
                              const View& array, Index urgent = 0, Room room = Room::all) {
  Columns columns{step.rows(array)};
  Index later = 0;
  for (const Weights& matrix : matrices) later += matrix.values.extent(0);
  for (const Weights& matrix : matrices) {
    const Index rows = matrix.values.extent(0);
    later -= rows;
    if (urgent > 0) {
      step.product_from_the_end(name, x, matrix, columns.take(rows), clamp_index(urgent - later, 0, rows));
    } else {
      step.product(name, x, matrix, columns.take(rows), room);
    }
  }
  return Columns{step.rows(array)};
}

}  // namespace ferry
