#pragma once

#include "fake_node.hpp"

namespace ferry::doctor::test {

/// A healthy node, one change to it, and the findings that must follow: these and no others.
struct Scenario {
  const char* claim;
  const char* gpus;
  const char* variables;  ///< "NAME=value;NAME=value"
  const char* expected;   ///< "SEVERITY ID, SEVERITY ID", in the report's order
  const char* mentions;   ///< In the first finding's cause or fix. '@' is the node's folder; '|' parts several.
  void (*change)(FakeNode&) = nullptr;
};

std::vector<Scenario> node_scenarios();
std::vector<Scenario> binary_scenarios();
std::vector<Scenario> vulkan_scenarios();

}  // namespace ferry::doctor::test
