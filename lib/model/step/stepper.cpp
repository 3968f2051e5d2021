#include "lib/model/step/stepper.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ferry {
namespace {

using resident::Ending;

// Each number of sequences and each width of the page table is a graph or a program, so there are few of either. A
// sequence of padding has no pages, and all such choose the same experts.
constexpr Index kExactSequences = 8, kWidthStep = 16;

Index table_width(Index tokens) {
  const Index pages = ceil_div(tokens, kPageSize);
  return round_up(pages, greater(kWidthStep, Index(std::bit_floor(std::uint64_t(pages)) / 4)));
}

// What has the passes that they need; or all passes, unless they need the same.
Sampling passes_for(std::span<const StepInput> inputs) {
  const auto needs = [](const StepInput& input) {
    const Sampling& s = input.sampling;
    return s.effective_temperature() == 0 ? 0 : 1 + 2 * (s.top_k > 0) + 4 * (s.top_p < 1);
  };
  const auto [least, most] = std::ranges::minmax(inputs, {}, needs);
  const int passes = needs(least) == needs(most) ? needs(most) : 7;
  return {float(passes % 2), passes / 2 % 2, passes / 4 ? 0.5f : 1};
}

}  // namespace

Stepper::Arrays::Arrays(Arena& arena, const Config& config, const Capacity& capacity, Index rows, Index sequences)
    : widest(ceil_div(capacity.longest, kPageSize)),
      sequences(sequences),
      integers(arena.take(Type::i32, {rows + sequences * (2 + Ending::kEndIds + capacity.table_entries())})),
      drafting(arena.take(Type::i32, {2 * rows + sequences})),
      counters(arena.take(Type::i64, {2 * rows})),
      filters(arena.take(Type::i64, {rows + sequences, sizeof(Filters) / 8})),
      logits(arena.take(Type::f32, {rows, round_up(config.vocabulary, 4)}).slice(1, 0, config.vocabulary)),
      history(arena.take(Type::i32, {kMostSteps * rows})),
      request(arena.take(Type::i32, {1})),
      penalties(arena, config, rows) {
  const std::int32_t zero = 0;
  if (Context* ctx = arena.context()) ctx->upload({&zero, {1}}, request);
}

Stepper::Stepper(Context& ctx, const Config& config, const Model& model, const Arrays& arrays,
                 const RoutingObserver& observer)
    : forms(ctx, config, model, observer, arrays.logits.extent(0)),
      ctx_(ctx),
      config_(config),
      model_(model),
      arrays_(arrays),
      probabilities_(ctx) {}

// `integers` holds the ids, and for each sequence its length, its count of steps, its end ids and its pages of each
// kind. `drafting` holds the tokens, the drafts' lengths, the limits and the sequences' numbers. The drafts' counters
// and filters follow the chunk's.
void Stepper::lay_out(const Burst& burst, const Pages& pages) {
  const Index given = std::ssize(burst.inputs);
  const Index sequences = given > kExactSequences && forms.can_be_kept()
                              ? lesser(round_up(given, kExactSequences), arrays_.sequences)
                              : given;
  rows_ = std::ssize(burst.tokens);
  Index longest = 0, used = 0;
  for (const StepInput& input : burst.inputs) longest = greater(longest, pages.length(input.sequence));
  const Index rows = rows_ / given * sequences, width = lesser(table_width(longest), arrays_.widest);
  const auto take = [&](Index count) { return arrays_.integers.slice(0, std::exchange(used, used + count), count); };
  const View ids = take(rows), lengths = take(sequences), steps = take(sequences);
  const View end_ids = take(sequences * Ending::kEndIds);
  Chunk chunk{rows, {take(sequences * width).reshape({sequences, width}), lengths}, config_.selects_among(longest)};
  if (config_.window() > 0) chunk.window_table = take(sequences * width).reshape({sequences, width});
  chunk.ids = ids;
  const auto integers = [](const View& view) { return static_cast<std::int32_t*>(view.data()); };
  layout_ = {chunk,
             {passes_for(burst.inputs), arrays_.counters.slice(0, 0, rows), arrays_.logits.slice(0, 0, rows), ids,
              static_cast<const Filters*>(arrays_.filters.data())},
             {{int(sequences), integers(ids), integers(arrays_.history), integers(steps), integers(lengths),
               static_cast<std::int64_t*>(arrays_.counters.data())},
              integers(end_ids),
              static_cast<const std::uint32_t*>(arrays_.request.data())},
             burst.verifies};

  const Index drafts = rows / sequences - 1;
  const View all = arrays_.drafting.slice(0, 0, 2 * rows + sequences).reshape({2 * drafts + 3, sequences});
  const Drafting& d =
      layout_.drafting = {all.slice(0, 0, 1 + drafts),
                          all.slice(0, 1 + drafts, drafts),
                          arrays_.counters.slice(0, rows, rows - sequences).reshape({drafts, sequences}),
                          layout_.choice.each + rows,
                          all[2 * drafts + 2],
                          burst.pending};
  if (burst.pending)
    layout_.ending.acceptance = {int(drafts), integers(d.tokens), integers(d.lengths),
                                 static_cast<std::int64_t*>(d.counters.data()), integers(all[2 * drafts + 1])};
}

StepForm Stepper::prepare(const Burst& burst, const Pages& pages, const BurstOptions& options) {
  lay_out(burst, pages);
  return form_ = forms.choose(layout_, options.form);
}

void Stepper::check_form(const BurstOptions& options) {
  if (options.form == StepForm::launches || options.form == StepForm::automatic) return;
  Pages one{{1, 1, 1, 1}};
  one.resize(0, 1);
  const StepInput input{0, 0};
  prepare({{&input, 1}, {&input.token, 1}, 1, false}, one, options);
}

bool Stepper::draws_again(std::span<const StepInput> inputs) const {
  return arrays_.penalties.any() ||
         std::ranges::any_of(inputs, [](const StepInput& input) { return !input.mask.empty(); });
}

Index Stepper::steps_in_shape(const Burst& burst, const Pages& pages, const BurstOptions& options) const {
  if (draws_again(burst.inputs) || options.wants_probabilities()) return 1;
  const Chunk& chunk = layout_.chunk;
  Index limit = chunk.batch.page_table.extent(1) * kPageSize, steps = config_.window() > 0 ? kPageSize : kMostSteps;
  if (config_.selected_keys() > 0 && !chunk.selects) limit = lesser(limit, config_.selected_keys());
  for (const StepInput& input : burst.inputs) steps = lesser(steps, limit - pages.length(input.sequence) + 1);
  return steps;
}

Sampling Stepper::upload_filters(std::span<const StepInput> inputs, Index each, Index rows, Index first) const {
  const Sampling passes = passes_for(inputs);
  if (passes.effective_temperature() == 0) return passes;
  std::vector<Filters> filters;
  for (const StepInput& input : inputs)
    filters.insert(filters.end(), each, filters_of(input.sampling, config_.vocabulary));
  filters.resize(rows, filters_of({}, config_.vocabulary));
  const View own = arrays_.filters.slice(0, first, rows);
  ctx_.upload({filters.data(), own.type(), own.extents()}, own);
  return passes;
}

// The device knows only a row's first few end ids, which spare it some steps. The last is always kNotFinite.
void Stepper::upload(const Burst& burst, const Pages& pages) {
  const Chunk& chunk = layout_.chunk;
  const Index sequences = chunk.batch.lengths.size(), each = chunk.tokens / sequences;
  const Index width = chunk.batch.page_table.extent(1);
  std::vector<std::int32_t> all(burst.tokens.begin(), burst.tokens.end());
  std::vector<std::int64_t> counters;
  const auto append = [&](Index count, std::int32_t padding, const auto& own) {
    const std::size_t end = all.size() + sequences * count;
    std::ranges::for_each(burst.inputs, own);
    all.resize(end, padding);
  };
  all.resize(chunk.tokens, all[0]);
  append(1, std::int32_t(each), [&](const StepInput& input) {
    all.push_back(std::int32_t(pages.length(input.sequence) - (burst.steps - 1)));
    for (Index i = each - 1; i >= 0; --i) counters.push_back(draw_counter(input.stream, all.back() - i));
  });
  append(1, 0, [](const StepInput&) {});
  append(Ending::kEndIds, kNotFinite, [&](const StepInput& input) {
    const std::size_t count = lesser<std::size_t>(input.end_ids.size(), Ending::kEndIds - 1);
    all.insert(all.end(), input.end_ids.begin(), input.end_ids.begin() + Index(count));
    all.insert(all.end(), Ending::kEndIds - count, kNotFinite);
  });
  for (const bool windowed : {false, true})
    if (!windowed || chunk.window_table)
      append(width, -1, [&](const StepInput& input) { pages.append_row(input.sequence, windowed, width, all); });
  ctx_.upload({all.data(), {std::ssize(all)}}, arrays_.integers.slice(0, 0, std::ssize(all)));
  counters.resize(chunk.tokens);
  ctx_.upload({counters.data(), {chunk.tokens}}, arrays_.counters.slice(0, 0, chunk.tokens));
  upload_filters(burst.inputs, each, chunk.tokens);
}

// Sequences of padding have no limit, and no row of `pending`.
void Stepper::upload_drafting(const Burst& burst, const Pages& pages) {
  const Drafting& d = layout_.drafting;
  const Index drafts = d.lengths.extent(0), sequences = d.numbers.size();
  std::vector<std::int32_t> all((2 * drafts + 1) * sequences);
  all.insert(all.end(), sequences, INT32_MAX), all.insert(all.end(), sequences, -1);
  std::vector<std::int64_t> counters(d.counters.size());
  for (Index s = 0; s < std::ssize(burst.inputs); ++s) {
    const StepInput& input = burst.inputs[s];
    const Index limit = pages.length(input.sequence), before = limit - burst.steps - drafts;
    const auto entry = [&](Index row) -> std::int32_t& { return all[row * sequences + s]; };
    for (Index j = 0; j <= drafts; ++j) entry(j) = burst.tokens[s * (1 + drafts) + j];
    for (Index j = 0; j < drafts; ++j) {
      entry(1 + drafts + j) = std::int32_t(before + j);
      counters[j * sequences + s] = draw_counter(input.stream, before + j + 1);
    }
    entry(2 * drafts + 1) = std::int32_t(limit), entry(2 * drafts + 2) = std::int32_t(input.sequence);
  }
  ctx_.upload({all.data(), {std::ssize(all)}}, arrays_.drafting.slice(0, 0, std::ssize(all)));
  ctx_.upload({counters.data(), d.counters.extents()}, d.counters);
  upload_filters(burst.inputs, 1, sequences, layout_.chunk.tokens);
}

void Stepper::draw_again(const Burst& burst, const Pages& pages, std::span<std::int32_t> ids) const {
  const Index each = rows_ / std::ssize(burst.inputs);
  std::vector<Penalties::Row> rows;
  for (const StepInput& input : burst.inputs)
    for (Index later = each - 1; later >= 0; --later)
      rows.push_back({input.stream, pages.ids(input.sequence).first(pages.length(input.sequence) - later), input.mask});
  arrays_.penalties.draw_again(ctx_, layout_.choice, rows, ids);
  if (burst.verifies) model_.embed_for_mtp(layout_.choice.ids);
}

Stepper::Drawn Stepper::run(const Burst& burst, const Pages& pages, const BurstOptions& options) {
  upload(burst, pages);
  if (layout_.drafting.lengths.size() > 0) upload_drafting(burst, pages);
  const bool makes_drafts = layout_.can_draft() && form_ == StepForm::resident;
  if (makes_drafts) {
    const auto start = [&] { model_.start_drafting(layout_.drafting); };
    model_.spread().reserve_workspaces(start), model_.spread().queue(start);
  } else {
    model_.embed(layout_.choice.ids);
  }
  const Index steps = forms.run(layout_, burst.steps, options.on_timeline), padded = layout_.chunk.tokens;
  std::vector<std::int32_t> all(steps * padded);
  ctx_.download(burst.verifies && !makes_drafts ? layout_.choice.ids : arrays_.history.slice(0, 0, std::ssize(all)),
                {all.data(), {std::ssize(all)}});
  Drawn drawn;
  for (auto first = all.begin(); first != all.end(); first += padded)
    drawn.ids.insert(drawn.ids.end(), first, first + rows_);
  if (options.wants_probabilities()) probabilities_.keep(logits());
  if (draws_again(burst.inputs)) draw_again(burst, pages, drawn.ids);
  model_.spread().share(drawn.ids);
  if (options.wants_probabilities()) drawn.probabilities = probabilities_.of(drawn.ids, options.likeliest);
  return drawn;
}

}  // namespace ferry
