#include "lib/model/pages.hpp"

#include <numeric>
#include <utility>

#include "offload/integers.hpp"

namespace ferry {
namespace {

void hold(Index wanted, std::vector<std::int32_t>& pages, std::vector<std::int32_t>& free) {
  for (; std::ssize(pages) < wanted; free.pop_back()) pages.push_back(free.back());
  for (; std::ssize(pages) > wanted; pages.pop_back())
    if (pages.back() >= 0) free.push_back(pages.back());
}

}  // namespace

Pages::Pages(const Capacity& capacity)
    : sequences_(capacity.sequences),
      free_(capacity.pages),
      free_for_windows_(capacity.window_pages()),
      window_(capacity.window) {
  for (List* free : {&free_, &free_for_windows_}) std::iota(free->rbegin(), free->rend(), 0);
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
  if (length == 0 || s.released * kPageSize > greater<Index>(length + 1 - window_, 0)) lose(sequence);
  s.lost &= length > 0;
  hold(ceil_div(length, kPageSize), s.pages, free_);
  if (window_ > 0 && !s.lost) hold(std::ssize(s.pages), s.window_pages, free_for_windows_);
  tokens_ += length - s.length, s.length = length;
}

void Pages::release(Index sequence) {
  Sequence& s = sequences_[sequence];
  for (; s.released < std::ssize(s.window_pages) && (s.released + 2) * kPageSize <= s.length - window_; ++s.released)
    free_for_windows_.push_back(std::exchange(s.window_pages[s.released], -1));
}

void Pages::lose(Index sequence) {
  Sequence& s = sequences_[sequence];
  hold(0, s.window_pages, free_for_windows_);
  s.released = 0, s.lost = true;
}

}  // namespace ferry
