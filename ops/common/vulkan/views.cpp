#include "ops/common/vulkan/views.hpp"

#include <bit>

#include "ops/common/gguf_values.hpp"

namespace ferry::vulkan {
namespace {

Rows describe_rows(const ConstView& view, Address data) {
  if (!view) return {};
  const int last = view.rank() - 1;
  return {data, last > 0 ? byte_stride(view, last - 1) : 0, int(view.type()),
          rows_aligned(view) && view.extent(last) % 8 == 0};
}

template <class F>
std::span<const std::uint32_t> table_of() {
  if constexpr (gguf::Gridded<F>) {
    return {gguf::words_of<typename F::Grid>(), sizeof(gguf::Unpacked<typename F::Grid>) / 4};
  } else if constexpr (F::kLevels.low != 0) {
    static constexpr auto kPairs = [] {
      const auto level = [](int code) {
        return std::uint32_t((code < 8 ? F::kLevels.low : F::kLevels.high) >> code % 8 * 8) & 255;
      };
      std::array<std::uint32_t, 256> pairs{};
      for (int codes = 0; codes < 256; ++codes) pairs[codes] = level(codes % 16) | level(codes / 16) << 8;
      return pairs;
    }();
    return kPairs;
  } else {
    return {};
  }
}

// What the type's description in gguf_blocks.hpp says besides where its codes lie.
struct Facts {
  std::span<const std::uint32_t> table;
  int unit_at = 0, offset_unit_at = -1, bias = 0;
  float factor = 1;
};

template <int... kIndex>
Facts facts_of(Type type, std::integer_sequence<int, kIndex...>) {
  using gguf::FormatAt;
  if (!is_gguf(type)) return {};
  return std::array{Facts{table_of<FormatAt<kIndex>>(), FormatAt<kIndex>::kUnitAt, FormatAt<kIndex>::kOffsetUnitAt,
                          FormatAt<kIndex>::kBias, FormatAt<kIndex>::kFactor}...}[int(type) - int(Type::q4_0)];
}

}  // namespace

Rows rows_in(Pass& pass, const ConstView& view) { return describe_rows(view, pass.in(view)); }
Rows rows_out(Pass& pass, const View& view) { return describe_rows(view, pass.out(view)); }

int known_type(std::initializer_list<Rows> all) {
  std::optional<int> type;
  for (const Rows& rows : all)
    if (rows.data != 0) type = rows.whole && type.value_or(rows.type) == rows.type ? rows.type : kAnyRows;
  return type.value_or(kAnyRows);
}

PageTable pages_in(Pass& pass, const Paging& p) {
  return {pass.in(p.table, p.width > 0 ? -1 : 0),
          pass.in(p.lengths),
          pass.in(p.starts),
          p.stride,
          p.listed ? kListed : kPaged,
          int(p.width),
          p.sequences,
          p.tokens_each,
          p.pages,
          p.page_size,
          p.pooling,
          p.first_token};
}

Stored matrix_in(Pass& pass, const Matrix& w) {
  const Index rest = w.count > 0 && w.rows > 0 && w.columns > 0 ? -1 : 0;
  return {.values = pass.in(w.values, rest),
          .scales = pass.in(w.scales, rest),
          .table = pass.constant(facts_of(w.type, gguf::AllFormats{}).table),
          .matrix_stride = w.matrix_stride,
          .row_stride = w.row_stride,
          .scale_matrix_stride = w.scale_matrix_stride,
          .scale_row_stride = w.scale_row_stride,
          .count = int(w.count),
          .rows = int(w.rows),
          .columns = int(w.columns),
          .block_rows = int(greater<Index>(w.block.rows, 1)),
          .block_shift = lesser(std::countr_zero(std::uint64_t(w.block.columns)), 30)};
}

std::vector<int> constants_for(const Matrix& w, bool whole, std::initializer_list<int> more) {
  const Facts facts = facts_of(w.type, gguf::AllFormats{});
  const GgufBlock block = is_gguf(w.type) ? gguf_block(w.type) : GgufBlock{32, 16};
  std::vector<int> constants{int(w.type),
                             whole,
                             int(block.bytes),
                             int(block.values / 32),
                             int(facts.table.size()),
                             facts.unit_at,
                             facts.offset_unit_at,
                             facts.bias,
                             int(bits_of(facts.factor))};
  constants.insert(constants.end(), more);
  return constants;
}

int threads_for_row(const Pass& pass, Index width, Index each) {
  return int(clamp_index(Index(std::bit_ceil(std::uint64_t(ceil_div(width, each)))), 64, pass.adapter().most_threads));
}

}  // namespace ferry::vulkan
