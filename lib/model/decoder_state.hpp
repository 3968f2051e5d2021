#pragma once

#include <atomic>
#include <mutex>

#include "lib/model/load/loading.hpp"
#include "lib/model/probe.hpp"

namespace ferry {

/// Tokens that end a sequence of `end` tokens, and go into one chunk.
struct Piece {
  Index sequence, end;
  std::span<const std::int32_t> tokens;
};

using OnNotFinite = std::function<void(Index sequence, Index position)>;

/// Throws Error during a workspace query, where copies and kernels would not run. Gives `ctx`.
Context& outside_a_query(Context& ctx);

struct Decoder::State {
  State(Context& ctx, Config config, const DecoderOptions& options, const Source& source);

  /// `Decoder::forward`. It asks `stops` between chunks, and if that gives true it gives false, having changed no
  /// sequence.
  bool append(std::span<const Input> inputs, const View& logits, const LogitsObserver& observer,
              const std::function<bool()>& stops, const OnNotFinite& on_not_finite = {});
  /// Computes a sequence's caches anew if they are lost.
  void restore(Index sequence);
  /// Whether any rank's caller wants the call in progress to end. All ranks must ask.
  bool is_interrupted(bool also = false) const { return spread.least(!also && !(should_stop && should_stop())) == 0; }

  void check_files() const {
    for (const Arena& arena : arenas) arena.check_files();
  }
  void check_sequence(const char* op, Index sequence) const;
  void check(const char* op, std::span<const Input> inputs, const View& logits = {}) const;
  /// Throws Error unless the caches have room for this many more, once these sequences are cut back to these lengths.
  void check_room(const char* op, Index tokens, std::span<const std::pair<Index, Index>> cuts = {}) const;
  /// Whether the entry of its last position in the MTP layer's caches is yet to be written, from its row of `pending`.
  bool has_pending(Index sequence) const {
    return pages.length(sequence) > 0 && pending_lengths[sequence] == pages.length(sequence);
  }
  void cut_back(Index sequence, Index length) {
    if (length < pending_lengths[sequence]) pending_lengths[sequence] = 0;
    pages.resize(sequence, length);
  }
  /// Comes before a sequence grows.
  void own_last_page(Index sequence);

  /// Describes pieces to the device in one copy, in which each of `lists` goes too. Their pages must be there.
  struct Described {
    Chunk chunk;
    ConstView ids;
    std::vector<ConstView> lists;
  };
  Described describe(std::span<const Piece> pieces, const std::vector<std::vector<std::int32_t>>& lists = {});

  /// Queues calls, having made room for their workspace.
  void run_calls(const std::function<void()>& calls);

  Context& ctx;
  const Spread spread;
  const Config config;
  const ModelInfo info;
  const Index cache_tokens, drafts;
  const RoutingObserver routing_observer;
  const std::function<bool()> should_stop;
  std::vector<Arena> arenas;
  const DeviceModel device;
  const Capacity capacity;
  Pages pages;
  Stepper stepper;

  /// For each sequence, the length at which its row of `pending` was written; or 0.
  std::vector<Index> pending_lengths;
  mutable std::recursive_mutex turn;  // held for each call; callbacks may make others
  bool is_generating = false;
  std::atomic<bool> stopping = false;
  std::mutex request_mutex;  // keeps `stopping` and the device's word alike
  GenerationReport report;
  internal::DraftObserver on_draft;
  bool keeps_choices = false;
};

}  // namespace ferry
