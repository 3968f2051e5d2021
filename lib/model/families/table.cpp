#include "lib/model/families/family.hpp"

namespace ferry::families {

using Reader = Config(const Settings&);
Reader glm_moe_dsa, deepseek_v4, deepseek_v32, deepseek_v3, deepseek_v2, glm4_moe_lite, glm4_moe, kimi_k25, llama,
    mistral, mixtral, qwen2, qwen3, qwen3_moe, gpt_oss, granitemoe;

constexpr std::pair<std::string_view, Reader*> kFamilies[] = {
    {"glm_moe_dsa", glm_moe_dsa},
    {"deepseek_v4", deepseek_v4},
    {"deepseek_v32", deepseek_v32},
    {"deepseek_v3", deepseek_v3},
    {"deepseek_v2", deepseek_v2},
    {"glm4_moe_lite", glm4_moe_lite},
    {"glm4_moe", glm4_moe},
    {"kimi_k2", deepseek_v3},
    {"kimi_k25", kimi_k25},
    {"llama", llama},
    {"mistral", mistral},
    {"mixtral", mixtral},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {"qwen3_moe", qwen3_moe},
    {"gpt_oss", gpt_oss},
    {"granitemoe", granitemoe},
};

Config read(const Settings& settings) {
  const Json* name = settings.find("model_type");
  std::string known;
  for (const auto& [model_type, reader] : kFamilies) {
    if (name && name->is_string() && name->get_ref<const std::string&>() == model_type) {
      Config config = reader(settings);
      config.model_type = model_type;
      return config;
    }
    known.append(known.empty() ? "one of " : ", ").append(model_type);
  }
  settings.reject("model_type", known);
}

}  // namespace ferry::families
