#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "tests/emulator/core/emulator.hpp"
#include "tests/emulator/models/matrix.hpp"
#include "tests/reference/array.hpp"

namespace ferry::test {
namespace {

using emulator::Element;
using emulator::Mfma;

struct LaneRegisters {
  std::uint32_t a[8], b[8], d[16], scale_a, scale_b;
};
using WaveRegisters = std::array<LaneRegisters, 64>;

template <class Model, int kLanes = 64>
void execute(WaveRegisters& wave) {
  const emulator::Entry entry = [](const void*, const void* registers) {
    LaneRegisters& lane = (*static_cast<WaveRegisters*>(const_cast<void*>(registers)))[emulator::thread_index()];
    typename Model::A a;
    typename Model::B b;
    typename Model::D d;
    std::copy_n(lane.a, a.size(), a.begin());
    std::copy_n(lane.b, b.size(), b.begin());
    std::copy_n(lane.d, d.size(), d.begin());
    if constexpr (kLanes == 64) d = Model::run(a, b, d, lane.scale_a, lane.scale_b);
    if constexpr (kLanes == 32) d = Model::run(a, b, d);
    std::copy(d.begin(), d.end(), lane.d);
  };
  REQUIRE(emulator::run({1, kLanes}, entry, nullptr, &wave) == nullptr);
}

// A row of a table: where one element of a matrix is held.
struct Place {
  int block, row, column, lane, word, low_bit;
};

std::vector<Place> read_places(const fs::path& table, const std::string& matrix) {
  std::vector<Place> places;
  std::ifstream file{table};
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(matrix + ",")) continue;
    Place& p = places.emplace_back();
    if (std::sscanf(line.c_str() + matrix.size(), ",%d,%d,%d,%d,%d,%d", &p.block, &p.row, &p.column, &p.lane, &p.word,
                    &p.low_bit) != 6)
      FAIL(table << " has the line " << line);
  }
  return places;
}

// Type::i32 stands for i8 here.
struct Case {
  std::string a_table, b_table;
  Type a, b;
  void (*execute)(WaveRegisters&);
};

template <int kSide, int kDepth, Element kElement>
Case plain(const std::string& table, Type type) {
  return {table, table, type, type, execute<Mfma<kSide, kDepth, kElement>>};
}

std::vector<Case> table_cases() {
  const std::string fp8 = "derived_gfx950_v_mfma_scale_f32_16x16x128_f8f6f4_fp8";
  const std::string fp4 = "derived_gfx950_v_mfma_scale_f32_16x16x128_f8f6f4_fp4";
  return {plain<4, 4, Element::bf16_flushed>("gfx90a_v_mfma_f32_4x4x4bf16_1k", Type::bf16),
          plain<16, 16, Element::bf16_flushed>("gfx90a_v_mfma_f32_16x16x16bf16_1k", Type::bf16),
          plain<32, 8, Element::bf16_flushed>("gfx90a_v_mfma_f32_32x32x8bf16_1k", Type::bf16),
          plain<16, 16, Element::i8>("gfx90a_v_mfma_i32_16x16x16i8", Type::i32),
          plain<4, 4, Element::bf16>("gfx942_v_mfma_f32_4x4x4_16b_bf16", Type::bf16),
          plain<16, 16, Element::bf16>("gfx942_v_mfma_f32_16x16x16_bf16", Type::bf16),
          plain<32, 8, Element::bf16>("gfx942_v_mfma_f32_32x32x8_bf16", Type::bf16),
          plain<16, 32, Element::i8>("gfx942_v_mfma_i32_16x16x32_i8", Type::i32),
          plain<16, 32, Element::e4m3_fnuz>("gfx942_v_mfma_f32_16x16x32_fp8_fp8", Type::e4m3_fnuz),
          plain<32, 16, Element::e4m3_fnuz>("gfx942_v_mfma_f32_32x32x16_fp8_fp8", Type::e4m3_fnuz),
          plain<16, 32, Element::e4m3>("gfx942_v_mfma_f32_16x16x32_fp8_fp8", Type::e4m3),  // as gfx950 reads it
          plain<16, 32, Element::bf16>("derived_gfx950_v_mfma_f32_16x16x32_bf16", Type::bf16),
          plain<16, 128, Element::e4m3>(fp8, Type::e4m3),
          plain<16, 128, Element::e2m1>(fp4, Type::e2m1x2),
          {fp8, fp4, Type::e4m3, Type::e2m1x2, execute<Mfma<16, 128, Element::e4m3, Element::e2m1>>},
          {fp4, fp8, Type::e2m1x2, Type::e4m3, execute<Mfma<16, 128, Element::e2m1, Element::e4m3>>}};
}

// Values by block, row or column of the result, and k.
using Factor = std::map<std::array<int, 3>, double>;

// Fills the registers of A or B with random integers and scales, where the table says.
Factor fill(WaveRegisters& wave, const fs::path& table, bool is_a, Type type, std::mt19937& random) {
  Factor factor;
  for (const Place& p : read_places(table, is_a ? "A" : "B")) {
    const double drawn =
        type == Type::i32 ? int(random() % 256) - 128 : reference::round_to(type, int(random() % 13) - 6);
    const double value =
        factor.try_emplace({p.block, is_a ? p.row : p.column, is_a ? p.column : p.row}, drawn).first->second;
    const auto code = type == Type::i32 ? std::uint8_t(int(value)) : std::uint32_t(reference::encode(type, value));
    (is_a ? wave[p.lane].a : wave[p.lane].b)[p.word] |= code << p.low_bit;
  }
  for (const Place& p : read_places(table, is_a ? "SA" : "SB")) {
    const int line = is_a ? p.row : p.column, block = is_a ? p.column : p.row;
    const int exponent = (block * (1 + line % 4) + line / 4 + is_a) % 5 - 2;  // differs in each block of a line
    (is_a ? wave[p.lane].scale_a : wave[p.lane].scale_b) = (127 + exponent) << p.low_bit | random() << 8;
    for (int k = 32 * block; k < 32 * block + 32; ++k) factor.at({0, line, k}) *= std::exp2(exponent);
  }
  return factor;
}

void check_against_tables(const fs::path& folder, const Case& c) {
  CAPTURE(c.a_table, c.b_table);
  std::mt19937 random{1};
  WaveRegisters wave{};
  const Factor a = fill(wave, folder / (c.a_table + ".csv"), true, c.a, random);
  const Factor b = fill(wave, folder / (c.b_table + ".csv"), false, c.b, random);
  const std::vector<Place> results = read_places(folder / (c.a_table + ".csv"), "D");
  REQUIRE(results.size() >= 256);
  const Type sum_type = c.a == Type::i32 ? Type::i32 : Type::f32;
  std::vector<double> expected, actual;
  for (const Place& p : results) {
    double sum = int(random() % 201) - 100;
    wave[p.lane].d[p.word] = std::uint32_t(reference::encode(sum_type, sum));
    for (int k = 0; a.contains({p.block, p.row, k}); ++k)
      sum += a.at({p.block, p.row, k}) * b.at({p.block, p.column, k});
    expected.push_back(sum);
  }
  c.execute(wave);
  for (const Place& p : results) actual.push_back(reference::decode(sum_type, wave[p.lane].d[p.word]));
  CHECK((actual == expected));
}

}  // namespace

TEST_CASE("the MFMA models agree with every table of CDNA layouts", "[mfma]") {
  const char* data = std::getenv("FERRY_TEST_DATA");
  const fs::path folder = fs::path{data ? data : ""} / "mfma-layouts";
  if (!data || !is_directory(folder)) SKIP("FERRY_TEST_DATA has no mfma-layouts folder");
  const std::vector<Case> cases = table_cases();
  for (const Case& c : cases) check_against_tables(folder, c);
  for (const fs::path& table : fs::directory_iterator{folder}) {
    const std::string name = table.stem();
    CAPTURE(name);
    if (name.find("_mfma_") != name.npos)
      CHECK(std::any_of(cases.begin(), cases.end(), [&](const Case& c) { return c.a_table == name; }));
  }
}

TEST_CASE("the WMMA models agree with RDNA's tables, in a wave of 32", "[wmma]") {
  const char* data = std::getenv("FERRY_TEST_DATA");
  const fs::path folder = fs::path{data ? data : ""} / "mfma-layouts";
  if (!data || !is_directory(folder)) SKIP("FERRY_TEST_DATA has no mfma-layouts folder");
  const std::string third = "gfx1100_v_wmma_f32_16x16x16_bf16", fourth = "gfx1201_v_wmma_f32_16x16x16_bf16";
  check_against_tables(folder, {third, third, Type::bf16, Type::bf16, execute<emulator::Wmma<Element::bf16, 3>, 32>});
  check_against_tables(folder, {fourth, fourth, Type::bf16, Type::bf16, execute<emulator::Wmma<Element::bf16, 4>, 32>});
}

TEST_CASE("only gfx90a's MFMA flushes subnormal bf16", "[mfma]") {
  WaveRegisters flushed{};
  flushed[0] = {.a = {0x0040}, .b = {0x7F00}};  // 2^-127 and 2^127
  WaveRegisters kept = flushed;
  execute<Mfma<16, 16, Element::bf16_flushed>>(flushed);
  execute<Mfma<16, 16, Element::bf16>>(kept);
  CHECK(std::bit_cast<float>(flushed[0].d[0]) == 0);
  CHECK(std::bit_cast<float>(kept[0].d[0]) == 1);
}

TEST_CASE("conversions to FP8 saturate or give NaN past the largest value", "[emulator]") {
  using emulator::encode_fp8;
  CHECK(encode_fp8(Element::e4m3, -464, false) == 0xFE);  // a tie, which goes to the even code
  CHECK(encode_fp8(Element::e4m3, 465, false) == 0x7F);
  CHECK(encode_fp8(Element::e4m3, -INFINITY, true) == 0xFE);
  CHECK(encode_fp8(Element::e4m3_fnuz, 247, false) == 0x7F);
  CHECK(encode_fp8(Element::e4m3_fnuz, 248, false) == 0x80);
  CHECK(encode_fp8(Element::e4m3_fnuz, -0.0f, false) == 0);
}

TEST_CASE("the byte permutes spread signs and give constants", "[emulator]") {
  CHECK(emulator::v_perm(0x77665544, 0x33221100, 0x00070304) == 0x00773344);
  CHECK(emulator::v_perm(0x80000000, 0x00008000, 0x0B0A0908) == 0xFF0000FF);
  CHECK(emulator::v_perm(0x77665544, 0x33221100, 0x0C0D800C) == 0x00FFFF00);
  CHECK(emulator::prmt(0x33229900, 0x77665544, 0xFFFFA974) == 0x00FF7744);
}

}  // namespace ferry::test
