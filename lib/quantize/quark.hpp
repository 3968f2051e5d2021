// The JSON files of a checkpoint in the layout of AMD's Quark.
#pragma once

#include "lib/checkpoint/json.hpp"
#include "lib/quantize/plan.hpp"

namespace ferry::quantizer {

/// The source's config.json with a new quantization_config, to which the keys of `own` are added.
std::string quark_config_text(const std::filesystem::path& source, const Plan& plan, Block fp8_block, const Json& own);

/// model.safetensors.index.json.
std::string index_text(const Plan& plan, Block fp8_block);

}  // namespace ferry::quantizer
