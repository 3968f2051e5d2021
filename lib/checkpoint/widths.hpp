// The configurations of synthetic models.
#pragma once

#include <ferry/decoder.hpp>

#include "lib/checkpoint/config.hpp"

namespace ferry {

Config synthetic_config(const SyntheticModel& model);

}  // namespace ferry
