// What a tensor is for. Its block says so when it asks for the tensor, and nothing else looks at names.
#pragma once

namespace ferry {

/// In the order of ferry-quantize's report.
enum class Component {
  expert_gate,
  expert_up,
  expert_down,
  shared,
  dense,
  attention,
  indexer,
  router,
  embedding,
  mtp,
  other
};

enum class Form {
  matrix,       // which checkpoints quantise
  wide_matrix,  // which they do not
  table,
  gain,
  bias
};

struct Role {
  bool is_routed() const { return part <= Component::expert_down; }
  /// Whether its products only choose among experts or keys.
  bool chooses() const { return part == Component::router || part == Component::indexer; }

  Component part = Component::other;
  Form form = Form::wide_matrix;
};

}  // namespace ferry
