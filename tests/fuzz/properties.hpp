// What must hold for any bytes given to a reader: it throws Error, or what it returns is safe to use. The fuzzers and
// the seeded property test share these. Each returns whether the input was accepted, and throws if a property fails.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <stdexcept>

#include "lib/checkpoint/gguf.hpp"
#include "lib/checkpoint/safetensors.hpp"
#include "lib/model/config.hpp"
#include "offload/numbers.hpp"

namespace ferry::test {

inline void hold(bool condition, const char* property) {
  if (!condition) throw std::logic_error{property};
}

inline void check_config(const Config& c) {
  hold(c.vocabulary > 0 && c.hidden > 0 && !c.layers.empty(), "sizes are positive");
  hold(c.norm_eps > 0 && std::isfinite(c.norm_eps), "the norms are defined");
  const auto check_attention = [](const auto& a) {
    hold(a.heads > 0 && std::isfinite(a.softmax_scale), "attention is defined");
    hold(a.rope.width > 0 && a.rope.width % 2 == 0 && a.rope.theta > 1, "the rotation is defined");
  };
  for (const LayerConfig& layer : c.layers) {
    if (const auto* a = layer.find<LatentAttentionConfig>()) {
      check_attention(*a);
      hold(a->indexer.keys == 0 || (a->indexer.width >= a->rope.width && a->query_rank > 0), "the indexer fits");
      hold(a->indexer.keys == 0 || a->own_indexer || &layer > c.layers.data(), "a shared indexer has one before it");
    }
    if (const auto* a = layer.find<GroupedAttentionConfig>()) {
      check_attention(*a);
      hold(a->heads % a->key_heads == 0 && a->rope.width <= a->width, "the heads fit");
    }
    const auto* e = layer.find<RoutedExpertsConfig>();
    hold(e ? e->count % e->routing.groups == 0 && e->a_token > 0 && std::isfinite(e->routing.scale) &&
                 e->a_token <= e->count / e->routing.groups * e->routing.kept_groups
           : std::get<DenseMlpConfig>(layer.feed_forward).inner > 0,
         "the layer's MLP is defined");
  }
}

inline bool config_is_sound(std::string_view text) try {
  return check_config(parse_config(std::string{text}, "fuzz")), true;
} catch (const Error& error) {
  hold(std::string_view{error.what()}.starts_with("fuzz: "), "an error names its source");
  return false;
}

inline std::string file_with(std::string_view bytes) {
  static const int file = memfd_create("fuzz", 0);
  hold(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == ssize_t(bytes.size()),
       "it is written");
  return "/proc/self/fd/" + std::to_string(file);
}

inline bool gguf_is_sound(std::string_view bytes) {
  const std::string path = file_with(bytes);
  try {
    for (const Tensor& tensor : read_gguf(path, true).tensors) {
      hold(tensor.bytes >= 0 && tensor.offset >= 24 && tensor.bytes <= Index(bytes.size()) - tensor.offset,
           "a tensor lies within its file");
      double values = 1;
      for (const Index extent : tensor.shape) values *= double(extent);
      hold(values == double(values_in(*tensor.type, tensor.bytes / size_of(*tensor.type))),
           "its bytes match its shape");
    }
    check_config(read_config(path));
    return true;
  } catch (const Error& error) {
    hold(std::string_view{error.what()}.starts_with(path + ": "), "an error names its file");
    return false;
  }
}

inline bool safetensors_is_sound(std::string_view bytes) {
  const std::string path = file_with(bytes);
  try {
    for (const Tensor& tensor : read_safetensors_header(path)) {
      hold(tensor.offset >= 8 && tensor.bytes >= 0 && tensor.bytes <= Index(bytes.size()) - tensor.offset,
           "a tensor lies within its file");
      double size = tensor.type ? double(size_of(*tensor.type)) : 0;
      for (const Index extent : tensor.shape) size = extent == 0 ? 0 : size * double(extent);
      hold(!tensor.type || size == double(tensor.bytes), "a tensor's bytes match its shape");
    }
    return true;
  } catch (const Error& error) {
    hold(std::string_view{error.what()}.starts_with(path + ": "), "an error names its file");
    return false;
  }
}

}  // namespace ferry::test
