#include "ops/attention/vulkan/designs.hpp"

#include <algorithm>
#include <bit>

#include "offload/vulkan/shaders.hpp"

namespace ferry::vulkan {
namespace {

// The least power of two that covers `count`, if that is at most `most`.
int covering(Index count, int most) { return int(lesser<Index>(Index(std::bit_ceil(std::uint64_t(count))), most)); }

AttentionShader design_plain(const Pass& pass, const Heads& h) {
  constexpr int kThreads = 128;
  const int heads = covering(h.group(), 4);
  const Index pieces = ceil_div(h.out.extent(3), 8), abreast = covering(pieces, kThreads);
  const Index groups = h.tokens() * h.k.extent(2) * ceil_div(h.group(), heads) * ceil_div(pieces, abreast);
  return {{groups, kThreads, {heads, int(abreast)}, kWorkOfAFlop},
          &shaders::plain_attention,
          groups,
          Index{6} * pass.adapter().compute_units,
          64};
}

// It reads the keys for every few heads, so it serves where few share them, or where there are so few that the
// matrices' long start would weigh more.
std::optional<AttentionShader> design_stream(Pass& pass, const Heads& h) {
  constexpr Index kEntriesOfAUnit = 1 << 19, kUnsplitEntries = 3 << 17;
  const Index values = h.out.extent(3), units = pass.adapter().compute_units, rows = h.tokens() * h.q.extent(2);
  const int lanes = covering(greater(h.width, values) / 8, pass.adapter().subgroup);
  const Index pieces = ceil_div(greater(h.width, values), Index{8} * lanes),
              entries = h.most_keys() * (h.width + (h.v ? values : 0));
  const bool is_brief =
      !pass.insists && double(rows) * double(h.most_keys() * (h.width + values)) <= double(units * kEntriesOfAUnit);
  if (h.kind != CacheKind::wide || pieces > 3 || (h.rows_each() > 4 && !is_brief) || !pass.takes_tuned())
    return std::nullopt;
  // A workgroup for each head then costs less than a merge.
  const bool is_unsplit = entries <= kUnsplitEntries && rows <= 2 * units;
  const int heads = is_unsplit ? 1 : covering(h.group(), 4 / int(pieces));
  const int at_once = pieces == 1 ? 4 : 2;
  int threads = (is_unsplit ? 16 : 4) * pass.adapter().subgroup;
  while (threads > pass.adapter().most_threads ||
         threads / pass.adapter().subgroup * heads * (4 * values + 8) > pass.adapter().shared_bytes)
    threads /= 2;
  const Index groups = h.tokens() * h.k.extent(2) * ceil_div(h.group(), heads);
  return AttentionShader{{groups, threads, {heads, lanes, at_once}, kWorkOfAFlop},
                         &shaders::streamed_attention,
                         groups,
                         is_unsplit ? groups : 2 * units,
                         Index{2} * at_once * threads / lanes};
}

// A subgroup holds up to 144 entries of its queries and 128 columns of their sums. With few rows, more share them.
std::optional<AttentionShader> design_matrices(Pass& pass, const Heads& h) {
  const Index values = h.out.extent(3), rows_each = h.rows_each();
  if (!pass.has_matrices() || (rows_each <= 4 && !pass.insists)) return std::nullopt;
  const auto [m, n, k] = pass.adapter().matrices;
  int parts = 1;
  while (parts < 8 && (h.width > Index{144} * parts || values > Index{128} * parts || rows_each <= 4 * m / parts))
    parts *= 2;
  const int rows = 8 * m / parts, terms = h.v ? 2 : 1;
  const auto pitch = [](Index width) { return 2 * round_up(width, 16) + 16; };
  const auto bytes = [&](Index keys) {
    return keys * (pitch(h.width) + (h.v ? pitch(values) : 0) + 16) + Index{32} * m * (keys + 4) + Index{4} * rows;
  };
  int keys = 4 * m;
  while (keys > std::max({m, n, k}) &&
         (bytes(keys) > pass.adapter().shared_bytes || keys > 8 * pass.adapter().subgroup / 4))
    keys /= 2;
  if (h.width > Index{144} * parts || values > Index{128} * parts || bytes(keys) > pass.adapter().shared_bytes)
    return std::nullopt;
  pass.takes_matrices();
  return AttentionShader{
      {h.tokens() * h.k.extent(2) * ceil_div(h.group(), rows), 8 * pass.adapter().subgroup, {parts, keys, terms}, 4},
      &shaders::matrix_attention,
      h.sequences() * h.k.extent(2) * ceil_div(rows_each, rows),
      pass.adapter().compute_units,
      Index{2} * keys};
}

}  // namespace

AttentionShader choose_design(Pass& pass, const Heads& h, bool whole) {
  if (whole && h.q.type() == Type::bf16 && h.width > 0)
    for (const auto design : {design_stream, design_matrices})
      if (const std::optional<AttentionShader> shader = design(pass, h)) return *shader;
  return design_plain(pass, h);
}

}  // namespace ferry::vulkan
