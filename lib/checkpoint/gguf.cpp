#include "lib/checkpoint/gguf.hpp"

#include <cmath>
#include <cstring>
#include <set>

#include "lib/checkpoint/names.hpp"
#include "lib/checkpoint/settings.hpp"
#include "offload/numbers.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

struct GgufType {
  std::uint32_t number;
  const char* name;
  std::optional<Type> type = {};
};
constexpr GgufType kTensorTypes[] = {{0, "F32", Type::f32},
                                     {1, "F16", Type::f16},
                                     {2, "Q4_0", Type::q4_0},
                                     {3, "Q4_1", Type::q4_1},
                                     {6, "Q5_0", Type::q5_0},
                                     {7, "Q5_1", Type::q5_1},
                                     {8, "Q8_0", Type::q8_0},
                                     {9, "Q8_1"},
                                     {10, "Q2_K", Type::q2_k},
                                     {11, "Q3_K", Type::q3_k},
                                     {12, "Q4_K", Type::q4_k},
                                     {13, "Q5_K", Type::q5_k},
                                     {14, "Q6_K", Type::q6_k},
                                     {15, "Q8_K"},
                                     {16, "IQ2_XXS", Type::iq2_xxs},
                                     {17, "IQ2_XS", Type::iq2_xs},
                                     {18, "IQ3_XXS", Type::iq3_xxs},
                                     {19, "IQ1_S"},
                                     {20, "IQ4_NL", Type::iq4_nl},
                                     {21, "IQ3_S", Type::iq3_s},
                                     {22, "IQ2_S", Type::iq2_s},
                                     {23, "IQ4_XS", Type::iq4_xs},
                                     {24, "I8"},
                                     {25, "I16"},
                                     {26, "I32", Type::i32},
                                     {27, "I64", Type::i64},
                                     {28, "F64"},
                                     {29, "IQ1_M"},
                                     {30, "BF16", Type::bf16},
                                     {34, "TQ1_0"},
                                     {35, "TQ2_0"},
                                     {39, "MXFP4", Type::mxfp4_gguf},
                                     {40, "NVFP4"},
                                     {41, "Q1_0"}};

class GgufHeader {
 public:
  explicit GgufHeader(const fs::path& path) : path_(path), file_(path) {}

  GgufFile read(bool vocabulary) {
    if (file_.size() < 4 || take(4) != "GGUF")
      fail("{}: not a folder, and not GGUF; expected a checkpoint's folder, with config.json in it, or a GGUF file",
           path_.string());
    if (const auto version = number<std::uint32_t>(); version != 2 && version != 3)
      fail("{}: GGUF of version {}; expected 2 or 3, little-endian", path_.string(), version);
    const Index tensors = count("tensors", 24), keys = count("keys", 13);
    GgufFile file{Json::object(), {}};
    for (Index i = 0; i < keys; ++i) {
      const std::string key = text();
      if (file.metadata.contains(key)) fail("{}: the key {} is there twice", path_.string(), excerpt(key));
      const auto kind = number<std::uint32_t>();
      file.metadata[key] = kind == kList ? list(key, vocabulary || !key.starts_with("tokenizer.")) : value(key, kind);
    }
    for (Index i = 0; i < tensors; ++i) file.tensors.push_back(entry());

    const Settings settings{file.metadata, path_.string()};
    const Index alignment = settings.integer("general.alignment", 1, 1 << 30, 32), start = round_up(at_, alignment);
    for (Tensor& tensor : file.tensors) {
      if (tensor.offset < 0 || tensor.offset > file_.size() || tensor.bytes > file_.size() - start - tensor.offset)
        fail(
            "{}: truncated, or its header points outside the file: tensor {} has {} bytes from byte {} of the data, "
            "which has {}",
            path_.string(), excerpt(tensor.name), tensor.bytes, std::uint64_t(tensor.offset),
            greater<Index>(file_.size() - start, 0));
      if (tensor.offset % alignment != 0)
        fail("{}: tensor {} starts at byte {} of the data; expected a multiple of {}", path_.string(),
             excerpt(tensor.name), tensor.offset, alignment);
      tensor.offset += start;
    }
    return file;
  }

 private:
  static constexpr std::uint32_t kText = 8, kList = 9;
  static constexpr Index kPieceBytes = 1 << 18;

  // It lasts until the next call.
  std::string_view take(Index bytes) {
    if (bytes > file_.size() - at_)
      fail("{}: truncated: it ends within its header, at byte {}", path_.string(), file_.size());
    if (bytes > kMaxJsonBytes - at_)
      fail("{}: its header is too long: the limit is {} bytes", path_.string(), kMaxJsonBytes);
    if (at_ + bytes > piece_at_ + std::ssize(piece_))
      piece_ = file_.read_text(piece_at_ = at_, lesser(greater(bytes, kPieceBytes), file_.size() - at_));
    at_ += bytes;
    return std::string_view{piece_}.substr(at_ - bytes - piece_at_, bytes);
  }

  template <class T>
  T number() {
    T result;
    std::memcpy(&result, take(sizeof result).data(), sizeof result);
    return result;
  }

  // Of things that each take at least `bytes`.
  Index count(std::string_view what, Index bytes) {
    const auto given = number<std::uint64_t>();
    if (given > std::uint64_t((file_.size() - at_) / bytes))
      fail("{}: truncated, or damaged: it is said to have {} {}, and has {} bytes left", path_.string(), given, what,
           file_.size() - at_);
    if ((values_ += Index(given)) > kMaxJsonValues)
      fail("{}: its header has over {} values, with {} {}", path_.string(), kMaxJsonValues, given, what);
    return Index(given);
  }

  std::string text() { return std::string{take(Index(lesser<std::uint64_t>(number<std::uint64_t>(), INT64_MAX)))}; }

  // No setting takes a text for a number.
  static Json real(double x) { return std::isfinite(x) ? Json(x) : Json(fmt::format("{}", x)); }

  Json value(const std::string& key, std::uint32_t kind) {
    switch (kind) {
      case 0:
        return number<std::uint8_t>();
      case 1:
        return number<std::int8_t>();
      case 2:
        return number<std::uint16_t>();
      case 3:
        return number<std::int16_t>();
      case 4:
        return number<std::uint32_t>();
      case 5:
        return number<std::int32_t>();
      case 6:
        return real(number<float>());
      case 7:
        return number<std::uint8_t>() != 0;
      case kText:
        return text();
      case 10:
        return number<std::uint64_t>();
      case 11:
        return number<std::int64_t>();
      case 12:
        return real(number<double>());
      default:
        fail("{}: the key {} has a value of kind {}; expected a number, a text or a list of those", path_.string(),
             excerpt(key), kind);
    }
  }

  Json list(const std::string& key, bool is_kept) {
    const auto kind = number<std::uint32_t>();
    Json items = Json::array();
    for (Index left = count("items in " + excerpt(key), 1); left > 0; --left)
      if (Json item = value(key, kind); is_kept) items.push_back(std::move(item));
    return items;
  }

  Tensor entry() {
    Tensor tensor{
        .name = text(), .dtype = {}, .type = {}, .shape = {}, .file = path_, .source_of_settings = "metadata"};
    const auto reject = [&](const std::string& why) {
      fail("{}: tensor {} {}", path_.string(), excerpt(tensor.name), why);
    };
    const auto rank = number<std::uint32_t>();
    if (rank < 1 || rank > 4) reject(fmt::format("has {} dimensions; expected 1 to 4", rank));
    for (std::uint32_t d = 0; d < rank; ++d) tensor.shape.insert(tensor.shape.begin(), number<Index>());
    const auto type = number<std::uint32_t>();
    const auto* known = std::ranges::find(kTensorTypes, type, &GgufType::number);
    if (known == std::end(kTensorTypes)) reject(fmt::format("has the unknown type {}", type));
    if (!known->type) reject(fmt::format("is {}, which Ferry does not read", known->name));
    tensor.dtype = known->name, tensor.type = known->type, tensor.offset = number<Index>();

    Index values = 1;
    for (const Index extent : tensor.shape)
      if (extent < 0 || __builtin_mul_overflow(values, extent, &values) || values > Index{1} << 56)
        reject(fmt::format("has the impossible shape {}", describe(tensor.shape)));
    if (is_gguf(*known->type) && tensor.shape.back() % gguf_block(*known->type).values != 0)
      reject(fmt::format("is {}, whose blocks do not divide its {} columns", known->name, tensor.shape.back()));
    tensor.bytes = elements_for(*known->type, values) * size_of(*known->type);
    return tensor;
  }

  const fs::path& path_;
  InputFile file_;
  std::string piece_;
  Index at_ = 0, piece_at_ = 0, values_ = 0;
};

// Shards' names end as in "-00001-of-00003.gguf".
constexpr std::size_t kShardEnding = 20;

bool is_shard(const std::string& path) {
  std::string ending = path.substr(path.size() - lesser(path.size(), kShardEnding));
  std::ranges::replace_if(ending, [](char c) { return c >= '0' && c <= '9'; }, '0');
  return ending == "-00000-of-00000.gguf";
}

fs::path shard(std::string any, Index number) {
  return is_shard(any) ? any.replace(any.size() - kShardEnding + 1, 5, fmt::format("{:05}", number + 1)) : any;
}

}  // namespace

GgufFile read_gguf(const fs::path& file, bool vocabulary) { return GgufHeader{file}.read(vocabulary); }

std::optional<fs::path> find_gguf(const fs::path& model) {
  std::error_code error;
  if (is_regular_file(model, error)) return shard(model, 0);
  if (is_present(model / "config.json")) return std::nullopt;
  std::set<fs::path> found;
  for (const fs::path& path : fs::directory_iterator{model, error})
    if (const std::string name = path.filename();
        name.ends_with(".gguf") && !name.starts_with('.') && name.find("mmproj") == std::string::npos)
      found.insert(shard(path, 0));
  if (found.size() > 1)
    fail("{}: it has {} models in GGUF; name one, such as {}", model.string(), found.size(), found.begin()->string());
  return found.empty() ? std::nullopt : std::optional{*found.begin()};
}

std::multimap<std::string, Tensor> read_gguf_tensors(const fs::path& first, WatchedFiles& files) {
  std::multimap<std::string, Tensor> tensors;
  bool is_v4 = false;
  for (Index number = 0, count = 1; number < count; ++number) {
    const fs::path path = shard(first, number);
    if (number > 0 && !is_present(path)) fail("{}: shard {} of {} is missing", path.string(), number + 1, count);
    files.add(path);
    GgufFile file = read_gguf(path);
    const Settings settings{file.metadata, path.string()};
    settings.integer("split.no", number, number, 0);
    if (number == 0) {
      count = greater<Index>(settings.integer("split.count", 0, 99999, 1), 1);
      if (count > 1 && !is_shard(first))
        fail("{}: it is one of {} shards, whose names must end as in -00001-of-{:05}.gguf", path.string(), count,
             count);
      is_v4 = file.metadata.value("general.architecture", Json{}) == "deepseek4";
    } else {
      settings.integer("split.count", count, count);
    }
    for (Tensor& tensor : file.tensors) {
      std::string name = usual_name_from_gguf(tensor.name, is_v4);
      if (name.empty()) fail("{}: Ferry's models have no place for tensor {}", path.string(), excerpt(tensor.name));
      tensors.emplace(std::move(name), std::move(tensor));
    }
  }
  return tensors;
}

}  // namespace ferry
