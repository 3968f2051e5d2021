// A draft is accepted if it is the very id that the main model draws there, with the counter that it would use without
// drafts. So the output is unchanged, sampled or not. Drafts are drawn with those same random numbers, which makes them
// agree about as often as the two distributions allow.
#include "lib/model/speculation.hpp"

#include <ferry/elementwise.hpp>

#include <utility>

namespace ferry {
namespace {

using Ids = std::vector<std::int32_t>;
using State = Decoder::State;

// The MTP layer's input for each piece's one token, which follows the position that the piece ends at.
void resume(State& state, const State::Described& described) {
  embed(state.ctx, state.device.pending, described.lists[0], state.device.model.mtp_states(described.chunk.tokens));
  state.device.model.embed_for_mtp(described.ids);
}

void show_drafts(State& state, std::span<const Piece> pieces, const Choice& choice, std::span<std::int32_t> ids) {
  std::vector<float> logits(state.info.vocabulary);
  for (Index i = 0; i < std::ssize(pieces); ++i) {
    state.ctx.download(choice.logits[i], {logits.data(), {std::ssize(logits)}});
    state.on_draft(pieces[i].sequence, pieces[i].end + 1, logits, ids[i]);
  }
  state.ctx.upload({ids.data(), choice.ids.extents()}, choice.ids);
  state.device.model.embed_for_mtp(choice.ids);
}

// Gives [drafts, sequences]. With no drafts it still writes the entries that waited.
Ids draft(State& state, std::vector<Piece> pieces, Index drafts, const Sampling& sampling) {
  const Model& model = state.device.model;
  const Index rows = std::ssize(pieces);
  std::vector<Ids> lists(1 + greater<Index>(drafts, 1));
  std::vector<std::int64_t> counters;
  for (const Piece& piece : pieces) lists[0].push_back(piece.sequence);
  for (Index j = 0; j + 1 < std::ssize(lists); ++j) {
    for (const Piece& piece : pieces)
      lists[1 + j].push_back(piece.end + j), counters.push_back(draw_counter(piece.sequence, piece.end + j + 1));
  }
  for (Piece& piece : pieces) piece.end += drafts;  // so that the table has the later drafts' pages
  const State::Described described = state.describe(pieces, lists);
  const Stepper::Arrays& arrays = state.device.step;
  state.ctx.upload({counters.data(), {std::ssize(counters)}}, arrays.counters.slice(0, 0, std::ssize(counters)));

  const auto choice = [&](Index j) {
    return Choice{sampling, arrays.counters.slice(0, j * rows, rows), arrays.logits.slice(0, 0, rows),
                  arrays.history.slice(0, j * rows, rows)};
  };
  const auto run = [&](Index first, Index end) {
    state.run_calls([&] {
      Chunk chunk = described.chunk;
      chunk.batch.lengths = described.lists[1];
      if (first == 0) resume(state, described);
      if (end == 0) model.fill_mtp(chunk);
      for (Index j = first; j < end; ++j) {
        chunk.batch.lengths = described.lists[1 + j];
        model.draft(chunk, j == 0);
        model.choose(choice(j));
      }
    });
  };
  Ids ids(drafts * rows);
  const Index together = state.on_draft ? 1 : drafts;
  if (drafts == 0) run(0, 0);
  for (Index j = 0; j < drafts; j += together) {
    run(j, j + together);
    state.ctx.download(arrays.history.slice(0, j * rows, together * rows), {&ids[j * rows], {together * rows}});
    state.spread.share(std::span{ids}.subspan(j * rows, together * rows));
    for (Index i = 0; i < rows; ++i) pieces[i].end = lists[1 + j][i];
    if (state.on_draft) show_drafts(state, pieces, choice(j), std::span{ids}.subspan(j * rows, rows));
  }
  return ids;
}

}  // namespace

void complete_pending(State& state, std::span<const Decoder::Input> inputs) {
  std::vector<Piece> pieces;
  for (const Decoder::Input& input : inputs) {
    if (const Index length = state.pages.length(input.sequence);
        length > 0 && state.pending_lengths[input.sequence] == length)
      pieces.push_back({input.sequence, length, input.tokens.first(1)});
    if (std::ssize(pieces) == state.device.step.logits.extent(0) / (1 + state.drafts) ||
        (&input == &inputs.back() && !pieces.empty()))
      draft(state, std::exchange(pieces, {}), 0, {});
  }
}

void keep_pending(State& state, Index sequence, const ConstView& number) {
  const Model& model = state.device.model;
  embed(state.ctx, model.mtp_states(state.capacity.chunk), number, state.device.pending.slice(0, sequence, 1));
  state.pending_lengths[sequence] = state.pages.length(sequence);
}

std::vector<Ids> speculate(State& state, std::span<const Index> sequences, std::span<const std::int32_t> last,
                           Index drafts, const Generation& generation, const std::function<bool(std::int32_t)>& ends) {
  const Index rows = std::ssize(sequences), each = 1 + drafts;
  std::vector<Piece> pieces;
  for (Index i = 0; i < rows; ++i) {
    pieces.push_back({sequences[i], state.pages.length(sequences[i]), last.subspan(i, 1)});
    state.pages.resize(sequences[i], pieces[i].end + each);
  }
  const Ids drafted = draft(state, pieces, drafts, generation.sampling);
  Ids tokens;
  for (Index i = 0; i < rows * each; ++i)
    tokens.push_back(i % each == 0 ? last[i / each] : drafted[(i % each - 1) * rows + i / each]);
  for (Index i = 0; i < rows; ++i)
    state.pages.write_ids(sequences[i], pieces[i].end, {&tokens[i * each], std::size_t(each)});
  const Stepper::Burst burst{sequences, tokens, 1, true};
  state.report.form = state.stepper.prepare(burst, state.pages, generation);
  const Ids drawn = state.stepper.run(burst, state.pages, generation);

  // Entries past the accepted ones are written too, and later written again.
  std::vector<Ids> results(rows), kept_rows(rows);
  for (Index i = 0; i < rows; ++i) {
    Index row = i * each;
    while (row + 1 < (i + 1) * each && drawn[row] == tokens[row + 1] && !ends(drawn[row])) ++row;
    results[i].assign(drawn.begin() + i * each, drawn.begin() + row + 1);
    if (std::ranges::count(std::span{tokens}.subspan(i * each, each), kNotFinite) > 0) results[i] = {kNotFinite};
    kept_rows[i] = {std::int32_t(row)};
    state.report.drafts += drafts, state.report.accepted += row - i * each;
  }
  const std::vector<ConstView> numbers = state.describe({}, kept_rows).lists;
  for (Index i = 0; i < rows; ++i) state.pages.resize(sequences[i], pieces[i].end + std::ssize(results[i]));
  state.run_calls([&] {
    for (Index i = 0; i < rows; ++i) keep_pending(state, sequences[i], numbers[i]);
    if (std::ranges::any_of(results, [](const Ids& ids) { return ids.size() > 1; }))
      state.device.model.fill_mtp(state.stepper.chunk());
  });
  return results;
}

}  // namespace ferry
