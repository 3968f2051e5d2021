#pragma once

#include "ops/attention/tuned/schedule.hpp"

namespace ferry::tuned::attention {

/// One lane's keys: every kKeys-th of a piece. It counts pages without dividing, and loads each page's number a step
/// early.
template <int kKeys>
class KeyWalk {
 public:
  FERRY_DEVICE KeyWalk(const Attend& p, const Piece& piece, int own_key) : p_(p) {
    const Word first = piece.begin + own_key;
    left_ = piece.end - int(first), entry_ = piece.entries + first / p_.walk.page_size,
    offset_ = first % p_.walk.page_size;
    look_up();
  }

  /// The key's slot, or -1 if there is none.
  FERRY_DEVICE int slot() const {
    return left_ > 0 && Word(page_) < p_.walk.pages ? int(page_ * p_.walk.page_size + offset_) : -1;
  }

  /// The same, and moves on.
  FERRY_DEVICE int next() {
    const int slot = this->slot();
    left_ -= kKeys;
    offset_ += p_.walk.offset_step;
    const bool carries = offset_ >= p_.walk.page_size;
    offset_ -= carries ? p_.walk.page_size : 0;
    entry_ += p_.walk.page_step + carries;
    look_up();
    return slot;
  }

  template <int kBytes>
  FERRY_DEVICE const Quad* row(int slot) const {
    return reinterpret_cast<const Quad*>(slot >= 0 ? p_.caches.template row<kBytes>(slot) : p_.zeros);
  }
  FERRY_DEVICE int rotary_quad() const { return p_.caches.rotary_quad(); }

 private:
  FERRY_DEVICE void look_up() { page_ = *(left_ > 0 ? entry_ : reinterpret_cast<const std::int32_t*>(p_.zeros)); }

  const Attend& p_;
  int left_;
  const std::int32_t* entry_;
  Word offset_;
  std::int32_t page_;
};

}  // namespace ferry::tuned::attention
