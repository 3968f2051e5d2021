#include "tools/run/kernel_list.hpp"

#include <algorithm>

namespace ferry::tools {

std::string list_kernels(std::span<const KernelUse> kernels, bool tuned) {
  std::string list;
  for (const KernelUse& kernel : kernels) {
    // An operator that ran with both widths of activations has an entry for each.
    const auto same = [&](const KernelUse& other) { return other.op == kernel.op && other.tuned == tuned; };
    if (kernel.tuned != tuned || &*std::ranges::find_if(kernels, same) != &kernel) continue;
    list.append(list.empty() ? "" : ", ").append(kernel.op);
    const auto narrow = std::ranges::find_if(kernels, [&](const KernelUse& other) {
      return same(other) && (other.fp8_activations || other.int8_activations);
    });
    if (narrow == kernels.end()) continue;
    list.append(narrow->fp8_activations ? " (FP8" : " (int8");
    list.append(std::ranges::count_if(kernels, same) > 1 ? " activations in some calls)" : " activations)");
  }
  return list.empty() ? "none" : list;
}

}  // namespace ferry::tools
