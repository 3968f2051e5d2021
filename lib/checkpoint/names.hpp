// The names that transformers gives the tensors of a causal language model, from those that files have.
#pragma once

#include <string>

namespace ferry {

/// Whether this tensor shows that a checkpoint has DeepSeek-V4's own names.
bool has_deepseek_v4_name(const std::string& name);

std::string usual_name(std::string name, bool as_deepseek_v4);

/// Empty if it is neither a layer's nor known.
std::string usual_name_from_gguf(const std::string& name, bool as_deepseek_v4);
/// What GGUF's divisors of RoPE's frequencies become.
constexpr const char* kRopeDivisors = "model.rotary_emb.divisors";

/// Of the language model in one that also has vision.
constexpr std::string_view kLanguageModel = "language_model.";

}  // namespace ferry
