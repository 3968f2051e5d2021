// When the library hands its device images to libomptarget.
#pragma once

namespace ferry {

/// Registers the images, if that was put off. Gives an address within the runtime that took them.
const void* register_images();

/// What the compiler registers them by.
const void* own_images();

}  // namespace ferry
