// For kernels that serve f64 as well: `Real` is double for that, and float for f32 and bf16.
#pragma once

#include "offload/omp/vector.hpp"

namespace ferry {

template <class Real>
FERRY_INLINE Real read_real(Type type, const void* array, Index i) {
  if constexpr (sizeof(Real) == 8) {
    return static_cast<const double*>(array)[i];
  } else {
    return read_activation(type, array, i);
  }
}

FERRY_INLINE void write_real(Type, void* array, Index i, double value) { static_cast<double*>(array)[i] = value; }
FERRY_INLINE void write_real(Type type, void* array, Index i, float value) { write_activation(type, array, i, value); }

/// For loops that are compiled for each stored type.
template <class T>
FERRY_INLINE RealOf<T> real_at(const T* array, Index i) {
  return read_real<RealOf<T>>(type_of<T>(), array, i);
}

FERRY_INLINE float real_at(const f16* array, Index i) { return widen_f16(Quad{array[i].bits})[0]; }

/// Calls `function` with a value of the C++ type of f64, f32 or bf16.
template <class Function>
void with_stored_type(Type type, Function function) {
  type == Type::f64 ? function(double{}) : with_activation_type(type, function);
}

}  // namespace ferry
