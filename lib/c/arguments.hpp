// From the C interface's arguments to those of C++.
#pragma once

#include <ferry/buffer.hpp>
#include <ferry/convolution.hpp>
#include <ferry/fused.hpp>
#include <ferry/pooled.hpp>
#include <ferry/streams.hpp>

#include <algorithm>
#include <map>

#include "lib/c/status.hpp"
#include "offload/text.hpp"

namespace ferry::c {

struct NoDevice : Error {
  using Error::Error;
};

/// What a C context and its decoders share.
struct Owned {
  Context ctx;
  std::map<void*, Buffer> allocations = {};
  Index queried = 0;
};

/// Reads one call's arguments. Errors name the function and the argument.
class Arguments {
 public:
  explicit Arguments(const char* function) : function_(function) {}

  template <class T>
  T& given(const char* name, T* pointer) const {
    if (!pointer) fail("{}: {} is null", function_, name);
    return *pointer;
  }

  /// An array of `count` elements, which may be null if there are none.
  template <class T>
  std::span<T> list(const char* name, T* pointer, Index count) const {
    if (count < 0) fail("{}: {} would have {} entries", function_, name, count);
    return {count > 0 ? &given(name, pointer) : pointer, std::size_t(count)};
  }

  /// An enumerator from `first` to `last`.
  template <class Enum>
  Enum choice(const char* name, Index value, Enum last, Index first = 0) const {
    if (value < first || value > first + Index(last))
      fail("{}: {} is {}; expected {} to {}", function_, name, value, first, first + Index(last));
    return Enum(value - first);
  }

  void zeros(const auto& reserved) const {
    if (std::ranges::count(reserved, 0) != std::ssize(reserved))
      fail("{}: the reserved members of a struct are not zero", function_);
  }

  /// 0 is none.
  std::optional<Type> type(const char* name, Index value) const;
  Activations activations(Index value) const;
  Context& context(const ferry_context* ctx) const;

  // The generated functions read an argument by the one that is named for its C++ type.
  View view(const char* name, const ferry_view* view) const;
  Weights weights(const char* name, const ferry_weights* weights) const;
  Experts experts(const char* name, const ferry_mlp_weights* stack) const;
  Mlp mlp(const char* name, const ferry_mlp_weights* weights) const;
  Rope rope(const char* name, const ferry_rotation* rotation) const;
  Routing routing(const char* name, const ferry_routing* routing) const;
  Window window(const char* name, const ferry_window* window) const;
  Batch batch(const char* name, const ferry_batch* batch) const;
  Attention attention(const char* name, const ferry_attention* attention) const;
  std::optional<Indexer> indexer(const char* name, const ferry_indexer* indexer) const;
  std::optional<Embedding> embedding(const char* name, const ferry_embedding* embedding) const;
  PooledHeads pooled_heads(const char* name, const ferry_pooled_heads* attention) const;
  HyperConnection hyper_connection(const char* name, const ferry_hyper_connection* connection) const;
  static Sampling sampling(const char* name, const ferry_sampling* sampling);

 private:
  const char* function_;
};

template <class T>
T unless_zero(T value, std::type_identity_t<T> otherwise) {
  return value == 0 ? otherwise : value;
}

inline std::optional<float> unless_zero(double value) {
  return value == 0 ? std::nullopt : std::optional{float(value)};
}

/// Runs `body(arguments)` under the guard.
template <class Body>
ferry_status enter(const char* function, const Body& body) noexcept {
  return internal::guard([&] { body(Arguments{function}); });
}

}  // namespace ferry::c

struct ferry_context {
  std::shared_ptr<ferry::c::Owned> owned;
};
