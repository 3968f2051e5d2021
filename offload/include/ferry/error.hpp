#pragma once

#include <stdexcept>

/// Marks what the shared libraries export.
#define FERRY_API __attribute__((visibility("default")))

namespace ferry {

/// Every failure that Ferry reports. The text names the operator or file, the argument and what was expected.
class FERRY_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device has too little free memory. The text says how much is needed.
class FERRY_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace ferry
