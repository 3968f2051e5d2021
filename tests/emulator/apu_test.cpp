#include <fcntl.h>
#include <sys/mman.h>
#include <ferry/decoder.hpp>

#include <algorithm>

#include "support/device.hpp"
#include "support/files.hpp"
#include "tests/emulator/core/surprises.hpp"

namespace ferry::test {
namespace {

double cached_share(const fs::path& path, int descriptor) {
  const std::size_t bytes = fs::file_size(path);
  std::vector<unsigned char> pages(bytes / getpagesize() + 1);
  void* mapping = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
  REQUIRE(mincore(mapping, bytes, pages.data()) == 0);
  munmap(mapping, bytes);
  return double(std::ranges::count_if(pages, [](unsigned char page) { return page & 1; })) / double(pages.size());
}

}  // namespace

TEST_CASE("on an APU, and only there, weights that have loaded leave the page cache", "[apu]") {
  const bool integrated = GENERATE(false, true);
  const TemporaryFolder folder;
  fs::copy(checkpoint("odd-llama"), folder.path, fs::copy_options::recursive);
  const fs::path weights = folder.path / "model.safetensors";
  const int descriptor = open(weights.c_str(), O_RDONLY);
  fsync(descriptor), posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  if (cached_share(weights, descriptor) > 0.5) SKIP("this file system is in memory");
  Context ctx = context();
  emulator::surprises.integrated = integrated;
  const Decoder decoder{ctx, folder.path.string()};
  emulator::surprises = {};
  CHECK((cached_share(weights, descriptor) < 0.5) == integrated);
  close(descriptor);
}

}  // namespace ferry::test
