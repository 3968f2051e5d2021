// Brings a piece's keys into shared memory as bf16, a tile at a time. A wave takes neighbouring keys, and zeros for any
// that are missing.
#pragma once

#include "ops/attention/tuned/key_walk.hpp"

namespace ferry::tuned::attention {

constexpr int kWaves = kSharers * kRows / 16, kThreads = kWaves * kWaveWidth;
constexpr int kKeys = 32, kWaveKeys = kKeys / kWaves, kRowStride = kWidth + kRowPadding / 2;

constexpr int kKeyLanes = kWaveWidth / kWaveKeys;  // neighbours that have one key

struct alignas(16) KeyTile {
  FERRY_DEVICE Quad* row(int key) { return reinterpret_cast<Quad*>(keys[wave_index() * kWaveKeys + key]); }
  FERRY_DEVICE void mark(bool present) {
    if (lane() % kKeyLanes == 0) bias[wave_index() * kWaveKeys + lane() / kKeyLanes] = present ? 0 : -kInfinity;
  }

  bf16 keys[kKeys][kRowStride];
  float bias[kKeys];  // 0, or -infinity where there is no key
};

/// A lane finds the slots of one of its wave's keys.
using LaneWalk = KeyWalk<kKeys>;
FERRY_DEVICE int own_key() { return wave_index() * kWaveKeys + lane() / kKeyLanes; }

/// bf16 keys, copied straight into a ring of tiles.
template <int kStages>
class CopiedKeys {
 public:
  FERRY_DEVICE CopiedKeys(const Attend& p, const Piece& piece, KeyTile* ring)
      : walk_(p, piece, own_key()), tiles_(piece.tiles) {
#pragma unroll 1
    for (int tile = 0; tile < kAhead; ++tile) fetch(ring, tile);
  }

  static FERRY_DEVICE void await() { wait_copies<kAhead - 1>(); }

  /// For all waves together, once each has finished with the tile before.
  FERRY_DEVICE const KeyTile& next(KeyTile* ring, int tile) {
    await();
    barrier();
    fetch(ring, tile + kAhead);
    return ring[tile % kStages];
  }

 private:
  static constexpr int kAhead = kStages - 1, kQuads = kWidth / 8;

  FERRY_DEVICE void fetch(KeyTile* ring, int tile) {
    static_assert(kAhead > 0 && kCopyBytes == sizeof(Quad));
    const int slot = walk_.next();
    if (tile < tiles_) {
#pragma unroll
      for (int key = 0; key < kWaveKeys; ++key) {
        const Quad* from = walk_.row<2 * kWidth>(uniform(shuffle(slot, key * kKeyLanes))) + lane();
#pragma unroll
        for (int first = 0; first < kQuads; first += kWaveWidth)
          if (first + lane() < kQuads)
            copy_async(ring[tile % kStages].row(key) + first, from + (first < kRank / 8 ? first : walk_.rotary_quad()),
                       true);
      }
      ring[tile % kStages].mark(slot >= 0);
    }
    commit_copies();
  }

  LaneWalk walk_;
  int tiles_;
};

/// The keys of every kTiles-th tile, which wait in registers while another is in use. Their loads have no condition,
/// not even past the last tile: LLVM would wait for them at once.
template <class Format, int kTiles = 1>
class HeldKeys {
 public:
  FERRY_DEVICE HeldKeys(const Attend& p, const Piece& piece, KeyTile*, int first = 0)
      : walk_(p, piece, first + own_key()) {
    fetch();
  }

  static FERRY_DEVICE void await() { wait_copies<0>(); }

  FERRY_DEVICE const KeyTile& next(KeyTile* tile, int) {
    barrier();
    store(*tile);
    barrier();
    fetch();
    return *tile;
  }

  FERRY_DEVICE void store(KeyTile& tile) const { held_.store(tile), tile.mark(present_); }

  FERRY_DEVICE void fetch() {
    const int slot = walk_.next();
    present_ = slot >= 0;
    held_.load(walk_, slot);
  }

 private:
  KeyWalk<kTiles * kKeys> walk_;
  bool present_ = false;
  Format held_ = {};
};

/// Of a key's 8 Quads of rotary entries, the one that this lane takes.
FERRY_DEVICE int rotary_quad() { return lane() % 8; }
FERRY_DEVICE void store_rotary(KeyTile& tile, const Quad& quad) {
  if (lane() % kKeyLanes < 8) tile.row(lane() / kKeyLanes)[kRank / 8 + rotary_quad()] = quad;
}

/// A lane has its Quads of each of the wave's keys.
struct Bf16Rows {
  static constexpr int kQuads = kRank / 8 / kWaveWidth;

  FERRY_DEVICE void load(const auto& walk, int slot) {
#pragma unroll
    for (int i = 0; i < kWaveKeys * kQuads; ++i)
      latent[i] = load_quad(walk.template row<2 * kWidth>(uniform(shuffle(slot, i / kQuads * kKeyLanes))) +
                            i % kQuads * kWaveWidth + lane());
    rotary = load_quad(walk.template row<2 * kWidth>(slot) + walk.rotary_quad() + rotary_quad());
  }
  FERRY_DEVICE void store(KeyTile& tile) const {
#pragma unroll
    for (int i = 0; i < kWaveKeys * kQuads; ++i) tile.row(i / kQuads)[i % kQuads * kWaveWidth + lane()] = latent[i];
    store_rotary(tile, rotary);
  }

  Quad latent[kWaveKeys * kQuads], rotary;
};

/// A lane has every kKeyLanes-th run of 8 entries of its own key.
struct Fp8Rows {
  static constexpr int kRuns = kRank / 8 / kKeyLanes;

  FERRY_DEVICE void load(const auto& walk, int slot) {
    const Quad* row = walk.template row<packed::kLatentBytes>(slot);
    scales = load_quad(row + packed::kScales / 16);
#pragma unroll
    for (int i = 0; i < kRuns; ++i) codes[i] = reinterpret_cast<const Dual*>(row)[i * kKeyLanes + lane() % kKeyLanes];
    rotary = load_quad(row + packed::kRotary / 16 + rotary_quad());
  }
  FERRY_DEVICE void store(KeyTile& tile) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const float scale = float_of(scales.word[4 * i / kRuns]) * kOcpFactor;
      const Dual low = scaled_ocp_to_bf16(codes[i].word[0], scale), high = scaled_ocp_to_bf16(codes[i].word[1], scale);
      tile.row(lane() / kKeyLanes)[i * kKeyLanes + lane() % kKeyLanes] = {
          {low.word[0], low.word[1], high.word[0], high.word[1]}};
    }
    store_rotary(tile, rotary);
  }

  Dual codes[kRuns];
  Quad scales, rotary;
};

}  // namespace ferry::tuned::attention
