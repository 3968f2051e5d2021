#include "lib/checkpoint/json.hpp"

#include <cmath>

#include "offload/files/file.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

void check_size(Index bytes, const std::string& source) {
  if (bytes > kMaxJsonBytes) fail("{}: {} bytes of JSON are more than the limit of {}", source, bytes, kMaxJsonBytes);
}

// Applies the limits before anything is built. The parser's simpler callback takes quadratic time on a large object.
class Limits final : public Json::json_sax_t {
 public:
  explicit Limits(const std::string& source) : source_(source) {}

  bool null() override { return count(); }
  bool boolean(bool) override { return count(); }
  bool number_integer(number_integer_t) override { return count(); }
  bool number_unsigned(number_unsigned_t) override { return count(); }
  bool number_float(number_float_t, const string_t&) override { return count(); }
  bool string(string_t&) override { return count(); }
  bool binary(binary_t&) override { return count(); }
  bool key(string_t&) override { return true; }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_object() override { return --depth_, true; }
  bool end_array() override { return --depth_, true; }
  bool parse_error(std::size_t position, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();
    read = position, problem = excerpt(what.substr(what.find("] ") + 2));
    return false;
  }

  std::size_t read = 0;  // up to and with the byte that failed
  std::string problem;

 private:
  bool count() {
    if (++values_ > kMaxJsonValues) fail("{}: the JSON has more values than the limit of {}", source_, kMaxJsonValues);
    return true;
  }
  bool open() {
    if (++depth_ > kMaxJsonDepth) fail("{}: the JSON is nested deeper than the limit of {}", source_, kMaxJsonDepth);
    return count();
  }

  const std::string& source_;
  Index depth_ = 0, values_ = 0;
};

// If the parser stopped at a number that only Python's JSON has, spells that as transformers 5 does.
bool respell_number(std::string& text, std::size_t failed) {
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    const std::size_t first = failed - (word[0] == '-');
    if (first >= text.size() || text.compare(first, word.size(), word) != 0) continue;
    text.replace(first, word.size(), fmt::format(R"({{"__float__": "{}"}})", word));
    return true;
  }
  return false;
}

}  // namespace

// Each such number takes another pass, so the passes together are held to the limit on size.
Json parse_json(std::string text, const std::string& source) {
  check_size(Index(text.size()), source);
  for (std::size_t read = 0;;) {
    Limits limits{source};
    if (Json::sax_parse(text, &limits)) return Json::parse(text);
    if ((read += limits.read) > std::size_t{kMaxJsonBytes} || !respell_number(text, limits.read - 1))
      fail("{}: not valid JSON in UTF-8: {}", source, limits.problem);
  }
}

Json parse_json_object(std::string text, const std::string& source) {
  Json json = parse_json(std::move(text), source);
  if (!json.is_object()) fail("{}: the JSON is a {}; expected an object", source, json.type_name());
  return json;
}

std::string read_json_text(const std::filesystem::path& path) {
  const InputFile file{path};
  check_size(file.size(), path.string());
  return file.read_text(0, file.size());
}

std::optional<Index> integer_of(const Json& value) {
  if (value.is_number_unsigned())
    return value.get<std::uint64_t>() <= INT64_MAX ? std::optional{value.get<Index>()} : std::nullopt;
  if (value.is_number_integer()) return value.get<Index>();
  if (!value.is_number_float()) return std::nullopt;
  const auto number = value.get<double>();
  return std::abs(number) < 0x1p53 && number == std::floor(number) ? std::optional{Index(number)} : std::nullopt;
}

std::string show(const Json& value) { return excerpt(value.dump(-1, ' ', false, Json::error_handler_t::replace)); }

}  // namespace ferry
