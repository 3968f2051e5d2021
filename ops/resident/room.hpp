#pragma once

namespace ferry::resident {

/// The workgroups that a product takes. Each stage costs them some microseconds, however little they have of it.
enum class Room {
  all,
  spare,  // it is so small that it is left to those that take no other product
  some    // if it fits the rings of a few, the rest go on to the next product
};

}  // namespace ferry::resident
