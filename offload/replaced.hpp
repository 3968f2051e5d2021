#pragma once

#include <utility>

namespace ferry {

/// Gives a variable another value for as long as it lasts.
template <class T>
class Replaced {
 public:
  Replaced(T& place, T value) : place_(place), before_(std::exchange(place, value)) {}
  Replaced(const Replaced&) = delete;
  Replaced& operator=(const Replaced&) = delete;
  ~Replaced() { place_ = before_; }

 private:
  T &place_, before_;
};

}  // namespace ferry
