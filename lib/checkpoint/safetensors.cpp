#include "lib/checkpoint/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "lib/checkpoint/json.hpp"
#include "lib/checkpoint/names.hpp"
#include "offload/files/file.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "tensors are used in the byte order of their files");

std::optional<Type> type_named(std::string_view dtype) {
  constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"F32", Type::f32},      {"BF16", Type::bf16}, {"F16", Type::f16}, {"F8_E4M3", Type::e4m3},
      {"F8_E8M0", Type::e8m0}, {"I32", Type::i32},   {"I64", Type::i64}, {"F8_E4M3FNUZ", Type::e4m3_fnuz},
      {"U8", Type::e2m1x2}};
  for (const auto& [name, type] : kTypes)
    if (name == dtype) return type;
  return std::nullopt;
}

std::optional<std::vector<Index>> sizes_of(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<Index> sizes;
  for (const Json& item : *list) {
    sizes.push_back(integer_of(item).value_or(-1));
    if (sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

void check_size(const Tensor& tensor) {
  Index bytes = std::ranges::count(tensor.shape, 0) ? 0 : size_of(*tensor.type);
  bool overflow = false;
  for (const Index extent : tensor.shape) overflow |= __builtin_mul_overflow(bytes, extent, &bytes);
  if (overflow || bytes != tensor.bytes)
    fail("{}: tensor {} has {} bytes, which is wrong for {} of shape {}", tensor.file.string(), excerpt(tensor.name),
         tensor.bytes, tensor.dtype, excerpt(describe(tensor.shape)));
}

Tensor read_entry(const fs::path& file, const std::string& name, const Json& entry, Index data_start, Index file_size) {
  const auto shape = sizes_of(entry, "shape"), offsets = sizes_of(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || (*offsets)[0] > (*offsets)[1] || !entry.contains("dtype") ||
      !entry["dtype"].is_string())
    fail("{}: the entry of tensor {} needs a dtype, a shape and two rising data_offsets, but is {}", file.string(),
         excerpt(name), show(entry));
  const Index begin = (*offsets)[0], end = (*offsets)[1];
  if (end > file_size - data_start)
    fail("{}: truncated, or its header points outside the file: tensor {} ends at byte {} of the data, which has {}",
         file.string(), excerpt(name), end, file_size - data_start);

  const auto dtype = entry["dtype"].get<std::string>();
  const Tensor tensor{name, dtype, type_named(dtype), *shape, file, data_start + begin, end - begin};
  if (tensor.type) check_size(tensor);
  return tensor;
}

// For each shard, the tensors that the index lists there.
std::map<std::string, std::set<std::string>> read_index(const fs::path& path) {
  const Json index = parse_json_object(read_json_text(path), path.string());
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) fail("{}: there is no weight_map object", path.string());
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [name, shard] : weight_map->items()) {
    if (shard.is_null()) continue;
    const fs::path file = shard.is_string() ? shard.get<std::string>() : "";
    if (file.empty() || file.is_absolute() || std::count(file.begin(), file.end(), "..") ||
        file.native().find('\0') != std::string::npos)
      fail("{}: tensor {} is said to be in {}; expected a file within the folder", path.string(), excerpt(name),
           show(shard));
    shards[file].insert(name);
  }
  return shards;
}

}  // namespace

std::vector<Tensor> read_safetensors_header(const fs::path& path) {
  const InputFile file{path};
  if (file.size() < 8) fail("{}: truncated: {} bytes are too few for a safetensors file", path.string(), file.size());
  std::uint64_t length = 0;
  file.read(0, 8, &length);
  if (length > kMaxJsonBytes)
    fail("{}: not a safetensors file, or its header is too long: {} bytes, and the limit is {}", path.string(), length,
         kMaxJsonBytes);
  if (Index(length) > file.size() - 8)
    fail("{}: truncated, or its header is too long: {} bytes in a file of {}", path.string(), length, file.size());

  const Json header = parse_json_object(file.read_text(8, Index(length)), path.string());
  std::vector<Tensor> tensors;
  for (const auto& [name, entry] : header.items())
    if (name != "__metadata__") tensors.push_back(read_entry(path, name, entry, 8 + Index(length), file.size()));
  return tensors;
}

// The index says which files to open, and their headers say what there is. It also settles which of two copies counts.
std::multimap<std::string, Tensor> read_safetensors(const fs::path& folder, WatchedFiles& files) {
  const fs::path single = folder / kSingleFile, index = folder / kIndexFile;
  if (!is_present(single) && !is_present(index))
    fail("{}: there is neither {} nor {}", folder.string(), kSingleFile, kIndexFile);
  if (!is_present(single)) files.add(index);
  const auto shards = is_present(single) ? decltype(read_index(index)){{kSingleFile, {}}} : read_index(index);
  std::vector<std::pair<Tensor, bool>> all;  // with whether the index lists it there
  for (const auto& [shard, names] : shards) {
    files.add(folder / shard);
    for (const Tensor& tensor : read_safetensors_header(folder / shard))
      all.emplace_back(tensor, names.contains(tensor.name));
  }
  const bool is_v4 = std::ranges::any_of(all, [](const auto& one) { return has_deepseek_v4_name(one.first.name); });
  std::map<std::string, std::vector<Tensor>> listed, unlisted;
  for (auto& [tensor, is_listed] : all) {
    if (is_v4 && tensor.dtype == "I8") tensor.type = Type::e2m1x2, check_size(tensor);
    (is_listed ? listed : unlisted)[usual_name(tensor.name, is_v4)].push_back(std::move(tensor));
  }
  listed.merge(unlisted);
  std::multimap<std::string, Tensor> tensors;
  for (auto& [name, copies] : listed)
    for (Tensor& copy : copies) tensors.emplace(name, std::move(copy));
  return tensors;
}

}  // namespace ferry
