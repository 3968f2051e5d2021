#include "lib/network/external_data.hpp"

#include <algorithm>
#include <charconv>

#include "offload/text.hpp"

namespace ferry::network {

namespace fs = std::filesystem;

// A cache may link both the model and its data into another folder, so the folder of the model's target counts too.
fs::path ExternalData::find(const std::string& location) const {
  const fs::path relative = fs::path{location}.lexically_normal(), folder = fs::absolute(model_).parent_path();
  if (!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
      location.find('\0') == location.npos) {
    fs::path found = fs::weakly_canonical(folder / relative);
    for (const fs::path& home : {fs::canonical(folder), fs::canonical(model_).parent_path()})
      if (std::ranges::mismatch(home, found).in1 == home.end()) return found;
  }
  fail("its external data \"{}\" lies outside the model's folder", excerpt(location));
}

Constant ExternalData::read(const std::map<std::string, std::string>& entries, Type type, Index count) {
  const auto number = [&](const char* key, Index value) {
    if (!entries.contains(key)) return value;
    const std::string& text = entries.at(key);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size() || value < 0)
      fail("its external data has the {} \"{}\"", key, excerpt(text));
    return value;
  };
  if (!entries.contains("location")) fail("its external data has no location");
  const fs::path path = find(entries.at("location"));
  const Index bytes = count * size_of(type), offset = number("offset", 0);
  if (number("length", bytes) != bytes)
    fail("its external data has {} bytes; expected {}", number("length", bytes), bytes);
  Constant& values = read_[{path, offset, type, count}];
  if (values) return values;
  const InputFile file{path};
  if (offset > file.size() - bytes)
    fail("{}: truncated: it has no {} bytes from byte {} on", excerpt(path.string()), bytes, offset);
  if ((taken_[path] += bytes) > file.size()) fail("its external data overlaps that of other tensors");
  values = std::make_shared<Buffer>(host_, type, Shape{count});
  file.read(offset, bytes, values->data());
  return values;
}

}  // namespace ferry::network
