#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace ferry::test {

namespace fs = std::filesystem;

/// transformers, which computed the checkpoints' logits and ids, has this in the latent norms of every family.
constexpr float kTheirLatentEps = 1e-6f;

/// The checkpoints lie in data/ beside the test program, in a build as in a bundle.
inline fs::path checkpoint(const std::string& name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / "data" / name;
}

inline std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream{path, std::ios::binary}.rdbuf();
  return text.str();
}

inline std::vector<std::int32_t> read_ids(const fs::path& path) {
  std::vector<std::int32_t> ids;
  std::ifstream file{path};
  for (std::string id; std::getline(file, id, ',');) ids.push_back(std::stoi(id));
  return ids;
}

/// A safetensors file with this header, and `data_bytes` of zeros.
inline std::string safetensors(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string{reinterpret_cast<const char*>(&length), 8} + header + std::string(data_bytes, '\0');
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "ferry-test-XXXXXX";
    if (!mkdtemp(name.data())) throw std::runtime_error{"cannot make " + name};
    path = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    remove_all(path, ignored);
  }

  fs::path write(const fs::path& name, const std::string& content) const {
    create_directories((path / name).parent_path());
    std::ofstream{path / name, std::ios::binary} << content;
    return path / name;
  }

  fs::path path;
};

}  // namespace ferry::test
