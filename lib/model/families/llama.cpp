// Llama and SmolLM: grouped-query attention and dense MLPs.
#include "lib/model/families/family.hpp"

namespace ferry::families {

Config llama(const Settings& settings) {
  Config config = read_outline(settings, {.context_limit = 2048, .norm_eps = 1e-6});
  set_attention(settings, read_grouped_attention(settings, config), config);
  set_dense_mlps(settings, config);
  return config;
}

}  // namespace ferry::families
