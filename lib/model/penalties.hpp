// A checkpoint's repetition_penalty and suppress_tokens. A step runs as it would without them, in any form, and its ids
// are then drawn again.
#pragma once

#include "lib/model/model.hpp"

namespace ferry {

/// The counter of the draw of a sequence's token at this position.
constexpr std::int64_t draw_counter(Index sequence, Index position) { return sequence << 32 | position; }

class Penalties {
 public:
  /// For up to `rows` at a time.
  Penalties(Arena& arena, const Config& config, Index rows);

  bool any() const { return suppressed_.size() > 0; }

  /// A row of logits, by the ids that it follows.
  struct Row {
    Index sequence;
    std::span<const std::int32_t> ids;
  };
  /// Changes the logits, and replaces the `drawn` ids but for kNotFinite. The choice's own ids become the new ones too.
  void draw_again(Context& ctx, const Choice& choice, std::span<const Row> rows, std::span<std::int32_t> drawn) const;

 private:
  float penalty_;
  View suppressed_, repeated_, counters_;
};

}  // namespace ferry
