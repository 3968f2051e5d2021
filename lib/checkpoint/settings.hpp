#pragma once

#include <algorithm>
#include <initializer_list>

#include "lib/checkpoint/json.hpp"
#include "offload/text.hpp"

namespace ferry {

/// Typed reads of a JSON object. A null value is an absent one, and a read with no fallback requires its key.
class Settings {
 public:
  Settings(const Json& object, std::string source) : object_(object), source_(std::move(source)) {}

  /// Other settings, whose errors name the same source.
  Settings with(const Json& object) const { return {object, source_}; }
  const Json& json() const { return object_; }

  const Json* find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  /// For a key whose null differs from its default.
  bool is_null(const char* key) const { return object_.contains(key) && !find(key); }

  /// The first of several spellings that is present, or else the first.
  const char* spelling(std::initializer_list<const char*> keys) const {
    for (const char* key : keys)
      if (find(key)) return key;
    return *keys.begin();
  }

  [[noreturn]] void reject(const char* key, std::string_view expected) const {
    fail("{}: {} is {}; expected {}", source_, key, find(key) ? show(*find(key)) : "missing", expected);
  }

  Index integer(const char* key, Index least, Index most, std::optional<Index> fallback = std::nullopt) const {
    const auto value = find(key) ? integer_of(*find(key)) : fallback;
    if (!value || *value < least || *value > most) reject(key, fmt::format("an integer from {} to {}", least, most));
    return *value;
  }

  /// From `least` up to 1e30, which leaves room in f32.
  double number(const char* key, double least, std::optional<double> fallback = std::nullopt) const {
    const Json* value = find(key);
    if (!value && fallback) return *fallback;
    if (!value || !value->is_number() || value->get<double>() < least || value->get<double>() > 1e30)
      reject(key, fmt::format("a number from {} to 1e30", least));
    return value->get<double>();
  }

  bool flag(const char* key, bool fallback) const {
    if (find(key) && !find(key)->is_boolean()) reject(key, "true or false");
    return find(key) ? find(key)->get<bool>() : fallback;
  }

  /// Which of `words` the value is. An absent one is the first.
  std::string_view word(const char* key, std::initializer_list<std::string_view> words) const {
    std::string expected;
    for (const std::string_view word : words) {
      if (!find(key) || (find(key)->is_string() && find(key)->get_ref<const std::string&>() == word)) return word;
      expected.append(expected.empty() ? "" : " or ").append(word);
    }
    reject(key, expected);
  }

  std::optional<Settings> object(const char* key) const {
    if (!find(key)) return std::nullopt;
    if (!find(key)->is_object()) reject(key, "an object");
    return Settings{*find(key), source_ + ": " + key};
  }

  /// The objects in a list, or the one that stands in its place.
  std::vector<Settings> objects(const char* key) const {
    if (!find(key)) return {};
    if (!find(key)->is_array()) return {*object(key)};
    std::vector<Settings> all;
    for (const Json& item : *find(key)) {
      if (!item.is_object()) reject(key, "a list of objects");
      all.emplace_back(item, source_ + ": " + key);
    }
    return all;
  }

  /// The objects within an object, under whatever keys.
  std::vector<Settings> members(const char* key) const {
    std::vector<Settings> all;
    if (const std::optional<Settings> outer = object(key))
      for (const auto& member : find(key)->items())
        if (const auto inner = outer->object(member.key().c_str())) all.push_back(*inner);
    return all;
  }

  /// For a setting that Ferry cannot obey. It may be absent, false, an empty list or object, or `neutral`.
  void require_unset(const char* key, std::string_view expected, const Json& neutral = false) const {
    if (const Json* value = find(key); value && !value->empty() && *value != false && *value != neutral)
      reject(key, expected);
  }

  /// Adds an id, or a list of them, to a sorted set.
  void add_ids(const char* key, std::vector<std::int32_t>& ids) const {
    const Json* value = find(key);
    if (!value) return;
    for (const Json& item : value->is_array() ? *value : Json::array({*value})) {
      if (item.is_null()) continue;
      const auto id = integer_of(item);
      if (!id || *id < INT32_MIN || *id > INT32_MAX) reject(key, "an id or a list of ids");
      ids.push_back(std::int32_t(*id));
    }
    std::sort(ids.begin(), ids.end());
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  }

 private:
  const Json& object_;
  std::string source_;
};

}  // namespace ferry
