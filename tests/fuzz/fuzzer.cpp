// libFuzzer's entry to the readers. An input's first byte chooses one.
#include "tests/fuzz/properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const std::string rest{reinterpret_cast<const char*>(data) + 1, size - 1};
  if (data[0] == 'c') {
    ferry::test::config_is_sound(rest);
  } else if (data[0] == 'G') {
    ferry::test::gguf_is_sound('G' + rest);
  } else if (data[0] == 'h') {  // a header, given the length that random changes would rarely get right
    const std::uint64_t length = rest.size();
    ferry::test::safetensors_is_sound(std::string{reinterpret_cast<const char*>(&length), 8} + rest +
                                      std::string(64, 0));
  } else {
    ferry::test::safetensors_is_sound(rest);
  }
  return 0;
}
