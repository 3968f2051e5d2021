// What a checkpoint says of generating from it.
#pragma once

#include "lib/checkpoint/settings.hpp"
#include "lib/model/config.hpp"

namespace ferry {

/// Takes the keys that transformers reads in a greedy search: each is obeyed, or is an Error that names it. Lengths and
/// sampling are the caller's to choose, so their keys are passed over.
void read_generation_settings(const Settings& settings, Config& config);

}  // namespace ferry
