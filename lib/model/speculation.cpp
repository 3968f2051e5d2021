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
Ids draft(State& state, std::span<const StepInput> inputs, Index drafts) {
  std::vector<Piece> pieces;
  for (const StepInput& input : inputs) {
    pieces.push_back({input.sequence, state.pending_lengths[input.sequence], {&input.token, 1}});
  }
  const Model& model = state.device.model;
  const Index rows = std::ssize(pieces);
  std::vector<Ids> lists(1 + greater<Index>(drafts, 1));
  std::vector<std::int64_t> counters;
  for (const Piece& piece : pieces) lists[0].push_back(piece.sequence);
  for (Index j = 0; j + 1 < std::ssize(lists); ++j) {
    for (Index i = 0; i < rows; ++i)
      lists[1 + j].push_back(pieces[i].end + j),
          counters.push_back(draw_counter(inputs[i].stream, pieces[i].end + j + 1));
  }
  for (Piece& piece : pieces) piece.end += drafts;  // so that the table has the later drafts' pages
  const State::Described described = state.describe(pieces, lists);
  const Stepper::Arrays& arrays = state.device.step;
  state.ctx.upload({counters.data(), {std::ssize(counters)}}, arrays.counters.slice(0, 0, std::ssize(counters)));
  const Sampling sampling = state.stepper.upload_filters(inputs, 1, rows);

  const auto choice = [&](Index j) {
    return Choice{sampling, arrays.counters.slice(0, j * rows, rows), arrays.logits.slice(0, 0, rows),
                  arrays.history.slice(0, j * rows, rows), static_cast<const Filters*>(arrays.filters.data())};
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

// Steps that make their own drafts, of which one is prepared.
std::vector<Kept> run_resident(State& state, Stepper::Burst burst, Index most, const BurstOptions& options,
                               Stepper::Drawn& drawn) {
  const Index rows = std::ssize(burst.tokens), each = rows / std::ssize(burst.inputs);
  burst.steps = lesser(most - each + 1, state.stepper.steps_in_shape(burst, state.pages, options));
  for (const StepInput& input : burst.inputs)
    state.pages.resize(input.sequence, state.pages.length(input.sequence) + burst.steps - 1);
  for (const StepInput& input : burst.inputs) state.pending_lengths[input.sequence] = 0;  // lest the launch fail
  drawn = state.stepper.run(burst, state.pages, options);

  std::vector<Kept> all;
  for (const StepInput& input : burst.inputs) {
    Kept kept;
    for (Index first = std::ssize(all) * each; first < std::ssize(drawn.ids); first += rows)
      for (Index at = first; at < first + each && drawn.ids[at] != resident::kRejected; ++at) kept.push_back(at);
    const Index length = state.pages.length(input.sequence) - (burst.steps - 1 + each) + std::ssize(kept);
    state.pages.resize(input.sequence, state.pending_lengths[input.sequence] = length);
    all.push_back(std::move(kept));
  }
  return all;
}

}  // namespace

void complete_pending(State& state, std::span<const Decoder::Input> inputs) {
  std::vector<StepInput> waiting;
  for (const Decoder::Input& input : inputs) {
    if (state.has_pending(input.sequence)) waiting.push_back({input.sequence, input.tokens[0]});
    if (std::ssize(waiting) == state.device.step.sequences || (&input == &inputs.back() && !waiting.empty()))
      draft(state, std::exchange(waiting, {}), 0);
  }
}

void keep_pending(State& state, Index sequence, const ConstView& number) {
  const Model& model = state.device.model;
  embed(state.ctx, model.mtp_states(state.capacity.chunk), number, state.device.pending.slice(0, sequence, 1));
  state.pending_lengths[sequence] = state.pages.length(sequence);
}

// A sequence that was cut back has nothing to draft from, until it has taken a step.
std::vector<Kept> speculate(State& state, std::span<const StepInput> inputs, Index most, const BurstOptions& options,
                            Stepper::Drawn& drawn) {
  std::vector<StepInput> waiting;
  std::ranges::copy_if(inputs, std::back_inserter(waiting),
                       [&](const StepInput& input) { return state.has_pending(input.sequence); });
  const Index drafts = waiting.size() < inputs.size() ? 0 : lesser(most - 1, state.drafts);
  const Index rows = std::ssize(inputs), each = 1 + drafts;
  std::vector<Index> lengths;
  for (const StepInput& input : inputs)
    state.pages.resize(input.sequence, lengths.emplace_back(state.pages.length(input.sequence)) + each);
  Ids tokens;
  for (const StepInput& input : inputs) tokens.insert(tokens.end(), each, input.token);
  Stepper::Burst burst{inputs, tokens, 1, true};
  // Ranks may differ in their observers.
  if (drafts > 0 && state.spread.least(!state.on_draft) && !state.stepper.draws_again(inputs)) {
    burst.pending = state.device.pending;
    if (state.report.form = state.stepper.prepare(burst, state.pages, options); state.report.form == StepForm::resident)
      return run_resident(state, burst, most, options, drawn);
  }
  const Ids drafted = waiting.empty() ? Ids{} : draft(state, waiting, drafts);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < drafts; ++j) tokens[i * each + 1 + j] = drafted[j * rows + i];
    state.pages.write_ids(inputs[i].sequence, lengths[i], {&tokens[i * each], std::size_t(each)});
  }
  state.report.form = state.stepper.prepare(burst, state.pages, options);
  drawn = state.stepper.run(burst, state.pages, options);

  // Entries past the accepted ones are written too, and later written again.
  std::vector<Kept> kept(rows);
  std::vector<Ids> last_rows(rows);
  for (Index i = 0; i < rows; ++i) {
    if (std::ranges::count(std::span{tokens}.subspan(i * each, each), kNotFinite) > 0) drawn.ids[i * each] = kNotFinite;
    Index row = kept[i].emplace_back(i * each);
    while (row + 1 < (i + 1) * each && drawn.ids[row] == tokens[row + 1] && drawn.ids[row] != kNotFinite &&
           !ends(inputs[i], drawn.ids[row]))
      kept[i].push_back(++row);
    last_rows[i] = {std::int32_t(row)};
  }
  const std::vector<ConstView> numbers = state.describe({}, last_rows).lists;
  for (Index i = 0; i < rows; ++i) state.pages.resize(inputs[i].sequence, lengths[i] + std::ssize(kept[i]));
  state.run_calls([&] {
    for (Index i = 0; i < rows; ++i) keep_pending(state, inputs[i].sequence, numbers[i]);
    if (std::ranges::any_of(kept, [](const Kept& own) { return own.size() > 1; }))
      state.device.model.fill_mtp(state.stepper.chunk());
  });
  return kept;
}

}  // namespace ferry
