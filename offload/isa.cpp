#include "offload/isa.hpp"

#include <cstdlib>
#include <string_view>

#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

#if defined(__x86_64__)
constexpr std::pair<std::string_view, Isa> kNames[] = {
    {"none", Isa::none}, {"avx2", Isa::avx2}, {"avx512", Isa::avx512}, {"avx512_bf16", Isa::avx512_bf16}};

// These also ask whether the system saves the registers. Every processor with AVX2 has F16C.
Isa widest() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::none;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw")) return Isa::avx2;
  // Intel's dot products of bf16 are not reported to be faster than its multiply-adds.
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd") ? Isa::avx512_bf16 : Isa::avx512;
}
#elif defined(__AARCH64EL__)
constexpr std::pair<std::string_view, Isa> kNames[] = {{"none", Isa::none}, {"neon", Isa::neon}};
Isa widest() { return Isa::neon; }
#else
constexpr std::pair<std::string_view, Isa> kNames[] = {{"none", Isa::none}};
Isa widest() { return Isa::none; }
#endif

}  // namespace

Isa host_isa() {
  const char* limit = std::getenv("FERRY_HOST_ISA");
  if (!limit || !*limit) return widest();
  std::string known;
  for (const auto& [name, isa] : kNames) {
    if (name == limit) return lesser(isa, widest());
    known.append(known.empty() ? "" : ", ").append(name);
  }
  fail("Context: FERRY_HOST_ISA is \"{}\"; expected one of {}", limit, known);
}

}  // namespace ferry
