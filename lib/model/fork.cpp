// Sequences that share pages.
#include <ferry/arithmetic.hpp>

#include "lib/model/decoder_state.hpp"

namespace ferry {
namespace {

// As integers, whose every bit is kept. A page has a multiple of 4 bytes.
void copy_bytes(Context& ctx, const View& from, const View& to) {
  const Shape words{from.bytes() / 4};
  copy(ctx, {from.data(), Type::i32, words}, {to.data(), Type::i32, words});
}

}  // namespace

// The MTP layer writes the entry of a sequence's last position once the next token has come.
void Decoder::State::own_last_page(Index sequence) {
  const Index length = pages.length(sequence);
  const std::vector<Pages::Copy> copies = pages.own_page(sequence, length - has_pending(sequence));
  if (copies.empty()) return;
  try {
    run_calls([&] {
      for (const Pages::Copy& pages_of : copies)
        for (const Cache& cache : device.model.caches())
          if (cache.windowed == pages_of.windowed)
            copy_bytes(spread.context(cache.site), cache.pages[pages_of.from], cache.pages[pages_of.to]);
    });
  } catch (...) {
    pages.lose(sequence);
    throw;
  }
}

void Decoder::fork(Index from, Index to) {
  State& state = *state_;
  const std::lock_guard lock{state.turn};
  outside_a_query(state.ctx);
  if (state.is_generating) fail("fork: it was called from a callback of generate");
  state.check_sequence("fork", from), state.check_sequence("fork", to);
  if (const Index length = state.pages.length(to); length > 0)
    fail("fork: sequence {} has {} tokens; expected none", to, length);
  const Index length = state.pages.length(from);
  state.check_room("fork", length - (length - state.has_pending(from)) / kPageSize * kPageSize);
  state.pages.share(from, to);
  state.pending_lengths[to] = state.pending_lengths[from];
  try {
    if (state.has_pending(to)) copy(state.ctx, state.device.pending[from], state.device.pending[to]);
    state.own_last_page(to);
  } catch (...) {
    state.pages.resize(to, 0);
    throw;
  }
}

}  // namespace ferry
