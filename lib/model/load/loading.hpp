// Fitting a model to its devices, and loading it there.
#pragma once

#include "lib/model/step/stepper.hpp"

namespace ferry {

/// What a decoder keeps on its first device besides the model.
struct DecoderArrays {
  DecoderArrays(const Config& config, const DecoderOptions& options, Capacity capacity, Type type, Arena& arena);

  Capacity capacity;
  Stepper::Arrays step;
  View integers, last_states, observed;
  View pending;  // for each sequence, its last position's part of the MTP layer's input, which awaits the next token
};

struct DeviceModel : DecoderArrays {
  Model model;
};

/// Where weights come from. `loader(arena, advance)` reads them, and `name` is for errors.
struct Source {
  std::string name;
  std::function<Loader(Arena& arena, std::function<void(Index)> advance)> loader;
};

/// Checks the options and the tensors, and that all will fit, before it loads any. There is an arena for each site.
DeviceModel load_model(const Config& config, const DecoderOptions& options, const Spread& spread, const Source& source,
                       std::span<Arena> arenas);

}  // namespace ferry
