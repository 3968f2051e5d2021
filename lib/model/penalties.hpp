// A checkpoint's repetition_penalty and suppress_tokens, and callers' masks. A step runs as it would without them, in
// any form, and its ids are then drawn again.
#pragma once

#include "lib/model/model.hpp"

namespace ferry {

/// The counter of the draw of the token at this position.
constexpr std::int64_t draw_counter(std::uint32_t stream, Index position) {
  return std::int64_t(std::uint64_t{stream} << 32 | position);
}

class Penalties {
 public:
  /// For up to `rows` at a time.
  Penalties(Arena& arena, const Config& config, Index rows);

  /// Whether the checkpoint has any.
  bool any() const { return penalty_ != 1 || !suppressed_ids_.empty(); }
  /// Whether the mask, which has the right size, leaves an id to draw.
  bool leaves_any(std::span<const std::uint32_t> mask) const;

  /// A row of logits, by the ids that it follows.
  struct Row {
    std::uint32_t stream;
    std::span<const std::int32_t> ids;
    std::span<const std::uint32_t> mask = {};
  };
  /// Changes the logits, and replaces the `drawn` ids but for kNotFinite. The choice's own ids become the new ones too.
  void draw_again(Context& ctx, const Choice& choice, std::span<const Row> rows, std::span<std::int32_t> drawn) const;

 private:
  void write_banned(std::span<const std::uint32_t> mask, std::uint32_t* set) const;

  float penalty_;
  Index vocabulary_;
  std::vector<std::int32_t> suppressed_ids_;
  View banned_, repeated_, counters_;
};

}  // namespace ferry
