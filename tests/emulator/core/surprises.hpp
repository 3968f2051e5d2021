// Ways in which a test can make the emulated GPU differ from the one that the kernels were written for.
#pragma once

#include <vector>

namespace ferry::emulator {

struct Surprises {
  bool untried = false;                          ///< New contexts check each kernel on its first use.
  bool integrated = false;                       ///< It is an APU.
  int product_row_shift = 0;                     ///< AMD's products rotate their rows by this.
  float fnuz_factor = 1;                         ///< On each FNUZ operand of an MFMA; 2 reads it as OCP.
  const void* lost_kernel = nullptr;             ///< Its launches do nothing.
  std::vector<const void*>* launches = nullptr;  ///< If set, it is given the kernel of each launch.
};
inline Surprises surprises;

}  // namespace ferry::emulator
