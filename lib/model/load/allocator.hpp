// A model's arrays besides its weights.
#pragma once

#include <map>
#include <tuple>

#include "lib/model/load/arena.hpp"
#include "lib/model/step/step.hpp"

namespace ferry {

/// The sizes that a model's working memory is made for.
struct Capacity {
  /// Of the caches of layers with a window.
  Index window_pages() const;
  /// For one sequence, in the page tables of both kinds of layer.
  Index table_entries() const;

  Index chunk;    // tokens in one pass
  Index longest;  // tokens in one sequence
  Index sequences;
  Index pages;
  Index window = 0;  // of those layers that have one
};

struct Cache {
  Index site;
  View pages;
  bool windowed;
};

class Allocator {
 public:
  /// There is an arena for each site. `type` is that of the activations, and `streams` are of hyper-connections.
  Allocator(std::span<Arena> arenas, const Capacity& capacity, Type type, Index hidden, bool in_group,
            Index streams = 0);

  /// Gives a site its stream. Until then it has none.
  void use(Index site);
  /// Blocks that ask for the same name and shape on one site get the same array.
  View scratch(Index site, const char* name, Type type, const Shape& shape);
  /// [pages, rows, width], of one block alone.
  View cache(Index site, Type type, Index width, bool windowed = false, Index rows = kPageSize);

  const std::vector<Stream>& streams() const { return streams_; }
  const std::vector<Cache>& caches() const { return caches_; }
  Index cache_bytes() const { return cache_bytes_; }
  Index scratch_bytes() const { return scratch_bytes_; }

  const Capacity capacity;
  const Type type;

 private:
  std::span<Arena> arenas_;
  Index hidden_, connected_, cache_bytes_ = 0, scratch_bytes_ = 0;
  bool in_group_;
  std::vector<Stream> streams_;
  std::vector<Cache> caches_;
  std::map<std::tuple<Index, std::string_view, std::vector<Index>>, View> scratch_;
};

}  // namespace ferry
