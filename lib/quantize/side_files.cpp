#include "lib/quantize/side_files.hpp"

#include <algorithm>
#include <set>

#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"
#include "offload/text.hpp"

namespace ferry::quantizer {
namespace {

namespace fs = std::filesystem;

// Another safetensors file may hold an extra module, such as the one for multi-token prediction.
bool is_other_copy_of_weights(const fs::path& path) {
  const std::string name = path.filename();
  if (name.ends_with(".safetensors")) return name.starts_with("model") || name.starts_with("consolidated");
  for (const char* ending : {".pt", ".pth", ".gguf", ".h5", ".msgpack", ".onnx"})
    if (name.ends_with(ending)) return true;
  return name.starts_with("pytorch_model");
}

}  // namespace

std::vector<fs::path> visible_files(const fs::path& folder) {
  std::vector<fs::path> names;
  if (std::error_code ignored; !is_directory(folder, ignored)) return names;
  for (fs::recursive_directory_iterator entry{folder, fs::directory_options::skip_permission_denied}, end; entry != end;
       ++entry) {
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink() || !entry->is_directory()) {
      names.push_back(entry->path().lexically_relative(folder));
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<fs::path> find_side_files(const fs::path& folder, const TensorIndex& tensors,
                                      std::vector<std::string>& notices) {
  std::set<fs::path> replaced{"config.json", kIndexFile, "hf_quant_config.json"};
  for (const auto& [name, tensor] : tensors.all())
    replaced.insert(tensor.file.lexically_relative(folder).lexically_normal());
  std::vector<fs::path> names, left;
  for (const fs::path& name : visible_files(folder)) {
    if (replaced.contains(name)) continue;
    std::error_code ignored;
    (is_regular_file(folder / name, ignored) && !is_other_copy_of_weights(name) ? names : left).push_back(name);
  }
  if (!left.empty())
    notices.push_back(fmt::format("{}{} not copied, being other weights or no regular file", excerpt(left[0].string()),
                                  left.size() == 1 ? " is" : fmt::format(" and {} more are", left.size() - 1)));
  return names;
}

void carry_over(const fs::path& from, const fs::path& to) {
  constexpr Index kBytesAtOnce = 16 << 20;
  const InputFile source{from};
  create_directories(to.parent_path());
  OutputFile copy{to};
  for (Index done = 0; done < source.size(); done += kBytesAtOnce)
    copy.append(source.read_text(done, std::min(kBytesAtOnce, source.size() - done)));
  copy.finish();
}

}  // namespace ferry::quantizer
