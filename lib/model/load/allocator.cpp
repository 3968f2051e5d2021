#include "lib/model/load/allocator.hpp"

#include "offload/integers.hpp"

namespace ferry {

// A sequence holds what `Pages::release` leaves, and a page for the steps until the next release. A chunk adds its own.
Index Capacity::window_pages() const {
  return window > 0 ? lesser(pages, sequences * (ceil_div(window, kPageSize) + 3) + ceil_div(chunk, kPageSize)) : 0;
}

Index Capacity::table_entries() const { return ceil_div(longest, kPageSize) * (window > 0 ? 2 : 1); }

Allocator::Allocator(std::span<Arena> arenas, const Capacity& capacity, Type type, Index hidden, bool in_group,
                     Index streams)
    : capacity(capacity),
      type(type),
      arenas_(arenas),
      hidden_(hidden),
      connected_(streams),
      in_group_(in_group),
      streams_(arenas.size()) {
  use(0);
}

void Allocator::use(Index site) {
  if (streams_[site].residual) return;
  Arena& arena = arenas_[site];
  const Index n = capacity.chunk, description = 1 + n + lesser(capacity.sequences, n) * (2 + capacity.table_entries());
  const View ones = arena.take(Type::f32, {in_group_ ? n : 0, 1});
  if (Context* ctx = arena.context()) ctx->upload({std::vector<float>(ones.size(), 1).data(), ones.extents()}, ones);
  streams_[site] = {.residual = arena.take(type, {n, hidden_}),
                    .normed = arena.take(type, {n, hidden_}),
                    .delta = arena.take(type, {n, hidden_}),
                    .partial = arena.take(Type::f32, {in_group_ ? n : 0, hidden_}),
                    .ones = ones,
                    .description = arena.take(Type::i32, {arenas_.size() > 1 ? description : 0})};
  if (connected_ == 0) return;
  streams_[site].streams = arena.take(type, {n, connected_, hidden_});
  streams_[site].mix = arena.take(Type::f32, {n, connected_ * (1 + connected_)});
}

View Allocator::scratch(Index site, const char* name, Type of, const Shape& shape) {
  use(site);
  View& array = scratch_[{site, name, {shape.begin(), shape.end()}}];
  if (!array) array = arenas_[site].take(of, shape), scratch_bytes_ += array.bytes();
  return array;
}

View Allocator::cache(Index site, Type of, Index width, bool windowed, Index rows) {
  const View array = arenas_[site].take(of, {windowed ? capacity.window_pages() : capacity.pages, rows, width});
  caches_.push_back({site, array, windowed});
  cache_bytes_ += lesser(array.bytes(), Index{1} << 48);  // no sum overflows
  return array;
}

}  // namespace ferry
