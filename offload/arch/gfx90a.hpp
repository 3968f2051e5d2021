// The MI200 series' side of tile.hpp. It has no FP8 instruction.
#pragma once

#define FERRY_LACKS_FP8

#include "offload/arch/cdna2.hpp"
