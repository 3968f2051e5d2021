// Layer norms and RMS norms over the last dimension, as exporters spell them out for older opsets.
#pragma once

#include "lib/network/builder.hpp"

namespace ferry::network {

/// operation(a, b) as one norm, if it is the quotient that ends one, or the gain or the bias that follows that.
std::optional<Tensor> as_norm(Builder& builder, Binary operation, const Tensor& a, const Tensor& b);

}  // namespace ferry::network
