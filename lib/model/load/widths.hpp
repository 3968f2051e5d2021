// The configurations of synthetic models.
#pragma once

#include <ferry/decoder.hpp>

#include "lib/model/config.hpp"

namespace ferry {

Config synthetic_config(const SyntheticModel& model);

}  // namespace ferry
