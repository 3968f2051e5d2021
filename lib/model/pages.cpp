#include "lib/model/pages.hpp"

#include <map>
#include <numeric>
#include <utility>

#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry {

Pages::Pool::Pool(Index pages) : holders(pages), free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

std::int32_t Pages::Pool::take() {
  if (free_.empty()) fail("the caches have no free page");
  const std::int32_t page = free_.back();
  free_.pop_back(), holders[page] = 1;
  return page;
}

void Pages::Pool::drop(std::int32_t page) {
  if (page >= 0 && --holders[page] == 0) free_.push_back(page);
}

void Pages::Pool::hold(Index wanted, List& pages) {
  while (std::ssize(pages) < wanted) pages.push_back(take());
  for (; std::ssize(pages) > wanted; pages.pop_back()) drop(pages.back());
}

Pages::Pages(const Capacity& capacity)
    : sequences_(capacity.sequences),
      pool_(capacity.pages),
      window_pool_(capacity.window_pages()),
      wholes_(capacity.pages),
      window_(capacity.window) {}

void Pages::count_whole(std::int32_t page, int change) {
  tokens_ += kPageSize * ((wholes_[page] + change > 0) - (wholes_[page] > 0));
  wholes_[page] += change;
}

Index Pages::tokens_after(std::span<const std::pair<Index, Index>> cuts) const {
  std::map<std::int32_t, int> leaving;
  Index tokens = tokens_;
  for (const auto& [sequence, length] : cuts) {
    const Sequence& s = sequences_[sequence];
    tokens += length % kPageSize - s.length % kPageSize;
    for (Index i = length / kPageSize; i < s.length / kPageSize; ++i)
      if (++leaving[s.pages[i]] == wholes_[s.pages[i]]) tokens -= kPageSize;
  }
  return tokens;
}

void Pages::append_row(Index sequence, bool windowed, Index width, List& table) const {
  const List& own = windowed ? sequences_[sequence].window_pages : sequences_[sequence].pages;
  const Index end = std::ssize(table) + width;
  table.insert(table.end(), own.begin(), own.begin() + lesser(width, std::ssize(own)));
  table.resize(end, -1);
}

void Pages::write_ids(Index sequence, Index position, std::span<const std::int32_t> ids) {
  List& all = sequences_[sequence].ids;
  all.resize(position);
  all.insert(all.end(), ids.begin(), ids.end());
}

void Pages::resize(Index sequence, Index length) {
  Sequence& s = sequences_[sequence];
  if (length == 0 || would_lose(sequence, length)) lose(sequence);
  s.lost &= length > 0;
  for (Index i = length / kPageSize; i < s.length / kPageSize; ++i) count_whole(s.pages[i], -1);
  pool_.hold(ceil_div(length, kPageSize), s.pages);
  for (Index i = s.length / kPageSize; i < length / kPageSize; ++i) count_whole(s.pages[i], 1);
  if (window_ > 0 && !s.lost) window_pool_.hold(std::ssize(s.pages), s.window_pages);
  tokens_ += length % kPageSize - s.length % kPageSize, s.length = length;
}

void Pages::share(Index from, Index to) {
  const Sequence& s = sequences_[to] = sequences_[from];
  for (const std::int32_t page : s.pages) ++pool_.holders[page];
  for (const std::int32_t page : s.window_pages)
    if (page >= 0) ++window_pool_.holders[page];
  for (Index i = 0; i < s.length / kPageSize; ++i) count_whole(s.pages[i], 1);
  tokens_ += s.length % kPageSize;
}

std::vector<Pages::Copy> Pages::own_page(Index sequence, Index position) {
  Sequence& s = sequences_[sequence];
  const Index place = position / kPageSize;
  std::vector<Copy> copies;
  for (const bool windowed : {false, true}) {
    List& pages = windowed ? s.window_pages : s.pages;
    Pool& pool = windowed ? window_pool_ : pool_;
    if (place >= std::ssize(pages) || pages[place] < 0 || pool.holders[pages[place]] == 1) continue;
    const Copy& copy = copies.emplace_back(Copy{pages[place], pool.take(), windowed});
    pool.drop(std::exchange(pages[place], copy.to));
    if (!windowed && place < s.length / kPageSize) count_whole(copy.from, -1), count_whole(copy.to, 1);
  }
  return copies;
}

void Pages::release(Index sequence) {
  Sequence& s = sequences_[sequence];
  for (; s.released < std::ssize(s.window_pages) && (s.released + 2) * kPageSize <= s.length - window_; ++s.released)
    window_pool_.drop(std::exchange(s.window_pages[s.released], -1));
}

bool Pages::would_lose(Index sequence, Index length) const {
  const Sequence& s = sequences_[sequence];
  return s.lost || s.released * kPageSize > greater<Index>(length + 1 - window_, 0);
}

void Pages::lose(Index sequence) {
  Sequence& s = sequences_[sequence];
  window_pool_.hold(0, s.window_pages);
  s.released = 0, s.lost = true;
}

}  // namespace ferry
