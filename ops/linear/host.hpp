// The host's matrix product, cut into items that any thread may run in any order.
#pragma once

#include "ops/host/loops.hpp"
#include "ops/linear/schedule.hpp"

namespace ferry::host {

/// The tokens that share one widening of the weights.
constexpr int kTileTokens = 48;

/// An item is a tile of tokens times a band of rows. The items are 0, after(0), after(after(0)), ... below end().
class Product {
 public:
  /// The arguments are those of `ferry::Product`, with `places` in tiles of at most kTileTokens. If it
  /// `may_round`, tiles of a few tokens on GGUF take x in int8.
  Product(const InstructionSet& set, const ConstView& x, const Matrix& weights, const View& out,
          const Place* places = nullptr, Index fan_out = 1, int threads = 64, bool may_round = false);

  bool rounds() const { return int8_; }
  Index end() const { return out_.extent(0) * tiles_ * bands_; }
  Index after(Index item) const;

  /// Takes 150 KiB of stack.
  void run(Index item) const;

 private:
  struct Tile;
  Tile tile_of(Index item) const;
  Index add_pairs(const Tile& tile, Index columns, float* arranged, float* panel, float* sums) const;
  void add_steps(const Tile& tile, Index columns, float* arranged, float* panel, float* sums) const;
  void add_tail(const Tile& tile, Index first, float* arranged, float* panel, float* sums) const;

  const InstructionSet& set_;
  const FormatLoops* int8_ = nullptr;
  ConstView x_;
  Matrix weights_;
  View out_;
  const Place* places_;
  Index fan_out_, tiles_, band_rows_, bands_;
};

}  // namespace ferry::host
