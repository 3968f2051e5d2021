#pragma once

#include "support/device.hpp"
#include "tests/reference/tensors.hpp"

namespace ferry::test {

/// A copy on the device with gaps after its rows, whose dimensions `a` and `b` have changed places in memory.
class Permuted : public View {
 public:
  Permuted(Context& ctx, const Array& array, int a = 0, int b = 0)
      : a_(a), b_(b), stored_(ctx, exchanged(array), a != b) {
    View::operator=(stored_.transpose(a, b));
  }
  Array download() const { return exchanged(stored_.download()); }

 private:
  Array exchanged(const Array& array) const {
    if (a_ == b_) return array;
    Array result = array;
    std::swap(result.shape[a_], result.shape[b_]);
    for (Index i = 0; i < array.size(); ++i) {
      Shape at = reference::subscripts(array.shape, i);
      std::swap(at[a_], at[b_]);
      result.values[reference::number_of(result.shape, at)] = array.values[i];
    }
    return result;
  }

  int a_, b_;
  OnDevice stored_;
};

}  // namespace ferry::test
