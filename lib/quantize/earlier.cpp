#include "lib/quantize/earlier.hpp"

#include "lib/checkpoint/json.hpp"
#include "lib/quantize/side_files.hpp"

namespace ferry::quantizer {
namespace {

namespace fs = std::filesystem;

// Null if there is none, or if the file is missing or damaged.
Json read_member(const fs::path& file, const std::string& pointer) try {
  const Json json = parse_json_object(read_json_text(file), file.string());
  return json.contains(Json::json_pointer{pointer}) ? json.at(Json::json_pointer{pointer}) : Json{};
} catch (const Error&) {
  return {};
}

// The first release did not list what it copied. These would be taken for parts of the new checkpoint.
constexpr const char* kUsualFiles[] = {"generation_config.json",  "tokenizer.json",    "tokenizer_config.json",
                                       "tokenizer.model",         "vocab.json",        "merges.txt",
                                       "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"};

}  // namespace

// Names are taken from the folder, so a list cannot lead out of it.
std::set<fs::path> earlier_files(const fs::path& folder) {
  const Json record = read_member(folder / "config.json", "/quantization_config");
  if (!record.contains("ferry") || !record["ferry"].is_object()) return {};
  std::set<Json> written{"config.json", kIndexFile};
  for (const Json& shard : read_member(folder / kIndexFile, "/weight_map")) written.insert(shard);
  const Json copied = record.value("ferry_copied", Json{});
  if (copied.is_null()) written.insert(std::begin(kUsualFiles), std::end(kUsualFiles));

  std::set<fs::path> found;
  for (const fs::path& name : visible_files(folder)) {
    std::error_code ignored;
    if (written.contains(name.string()) ||
        (copied.contains(name.string()) && copied[name.string()] == file_size(folder / name, ignored)))
      found.insert(name);
  }
  return found;
}

}  // namespace ferry::quantizer
