#include "tools/run/token_list.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>

#include "lib/checkpoint/json.hpp"
#include "offload/files/file.hpp"
#include "offload/text.hpp"

namespace ferry::tools {
namespace {

using Ids = std::vector<std::int32_t>;
constexpr std::string_view kSpace = " \t\r\n", kBetween = ",; \t\r\n";

void add_id(std::string_view word, const std::string& source, Ids& ids) {
  std::int32_t id = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), id);
  if (end != word.data() + word.size() || error == std::errc::invalid_argument)
    fail("{}: \"{}\" at position {} is not a token id; expected whole numbers such as 1,2,3, in UTF-8", source,
         excerpt(word), ids.size());
  if (error != std::errc{})
    fail("{}: the id {} at position {} is outside the vocabulary", source, excerpt(word), ids.size());
  ids.push_back(id);
}

TokenLists from_json(const Json& json, const std::string& source) {
  TokenLists lists;
  for (const Json& list : !json.empty() && json[0].is_array() ? json : Json::array({json})) {
    if (!list.is_array()) fail("{}: {} stands among lists; expected a list of ids", source, show(list));
    Ids& ids = lists.emplace_back();
    for (const Json& id : list) add_id(show(id), source, ids);
  }
  return lists;
}

// JSON Lines has a list on each line, with nothing between them.
std::string as_one_list(const std::string& text) {
  std::string joined;
  for (const char c : text) {
    if (const std::size_t last = c == '[' ? joined.find_last_not_of(kSpace) : std::string::npos;
        last != std::string::npos && joined[last] == ']' && joined.find('\n', last) != std::string::npos)
      joined += ',';
    joined += c;
  }
  return joined.size() > text.size() ? "[" + joined + "]" : text;
}

Ids split(std::string_view text, const std::string& source, Lines lines) {
  Ids ids;
  bool across_lines = false, within_a_line = false;
  for (std::size_t end = 0, first = 0; (first = text.find_first_not_of(kBetween, end)) != std::string_view::npos;) {
    const std::string_view gap = text.substr(end, first - end);
    if (std::ranges::count(gap, ',') + std::ranges::count(gap, ';') > (ids.empty() ? 0 : 1))
      fail("{}: an id is missing at position {}", source, ids.size());
    if (!ids.empty()) (gap.find_first_of("\r\n") == std::string_view::npos ? within_a_line : across_lines) = true;
    end = text.find_first_of(kBetween, first);
    add_id(text.substr(first, end - first), source, ids);
  }
  if (across_lines && within_a_line && lines == Lines::ambiguous)
    fail("{}: its lines could be one prompt or a prompt each; write it as JSON, [1, 2, 3, 4] or [[1, 2], [3, 4]]",
         source);
  return ids;
}

}  // namespace

TokenLists parse_tokens(std::string text, const std::string& source, Lines lines) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  const std::size_t first = text.find_first_not_of(kSpace);
  TokenLists lists = first != std::string::npos && text[first] == '['
                         ? from_json(parse_json(as_one_list(text), source), source)
                         : TokenLists{split(text, source, lines)};
  if (std::ranges::any_of(lists, [](const Ids& ids) { return ids.empty(); }))
    fail("{}: there are no token ids", source);
  return lists;
}

TokenLists read_tokens(const std::filesystem::path& path, Lines lines) {
  constexpr std::size_t kMostBytes = 100'000'000;
  std::ifstream file{path, std::ios::binary};
  std::string text;
  for (std::array<char, 4096> block{}; file.read(block.data(), block.size()) || file.gcount() > 0;)
    if (text.append(block.data(), file.gcount()).size() > kMostBytes)
      fail("{}: a list of token ids may have at most {} bytes", path.string(), kMostBytes);
  if (!file.eof()) fail("{}: {}", path.string(), std::generic_category().message(errno));
  return parse_tokens(std::move(text), path.string(), lines);
}

}  // namespace ferry::tools
