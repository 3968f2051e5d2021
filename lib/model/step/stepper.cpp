#include "lib/model/step/stepper.hpp"

#include <algorithm>

#include "offload/context_state.hpp"

namespace ferry {
namespace {

// A page table grows by this many pages at a time, since a new width is a new graph or program.
constexpr Index kWidthStep = 16;

// Where the resident form measured faster than a graph.
constexpr Index kMostResidentKeys = 32768;

Timeline timeline_of(const resident::Program& program, const std::vector<resident::Turn>& turns) {
  Timeline timeline;
  std::vector<Index> ends(program.stages().size());
  for (int stage = 0; stage < std::ssize(ends); ++stage) timeline.stages.push_back(program.name(stage));
  for (const resident::Turn& turn : turns) ends[turn.stage] = greater(ends[turn.stage], turn.end);
  for (const resident::Turn& turn : turns) {
    int awaited = -1;
    for (const resident::Need& need : program.stages()[turn.stage].needs)
      if (need.items > 0 && (awaited < 0 || ends[need.stage] > ends[awaited])) awaited = need.stage;
    timeline.turns.push_back({turn.worker, turn.stage, awaited, turn.begin, turn.ready, turn.end});
  }
  return timeline;
}

}  // namespace

Stepper::Arrays::Arrays(Arena& arena, const Config& config, const Capacity& capacity, Index rows, Index sequences)
    : widest(ceil_div(capacity.longest, kPageSize)),
      integers(arena.take(Type::i32, {rows + sequences * (2 + capacity.table_entries())})),
      counters(arena.take(Type::i64, {rows})),
      logits(arena.take(Type::f32, {rows, round_up(config.vocabulary, 4)}).slice(1, 0, config.vocabulary)),
      history(arena.take(Type::i32, {greater(kMostSteps * sequences, rows)})),
      end_ids(arena.take(Type::i32, {std::ssize(config.end_ids)})),
      request(arena.take(Type::i32, {1})),
      penalties(arena, config, rows) {
  if (Context* ctx = arena.context()) {
    const std::int32_t zero = 0;
    ctx->upload({config.end_ids.data(), end_ids.extents()}, end_ids);
    ctx->upload({&zero, {1}}, request);
  }
}

Stepper::Stepper(Context& ctx, const Config& config, const Model& model, const Arrays& arrays,
                 const RoutingObserver& observer)
    : ctx_(ctx), config_(config), model_(model), arrays_(arrays), observer_(observer) {}

// `integers` holds the ids, and for each sequence its length, its count of steps and its pages of each kind.
void Stepper::lay_out(const Burst& burst, const Pages& pages, const Generation& generation) {
  const Index rows = std::ssize(burst.tokens), sequences = std::ssize(burst.sequences);
  Index longest = 0;
  for (const Index sequence : burst.sequences) longest = greater(longest, pages.length(sequence));
  const Index width = lesser(round_up(ceil_div(longest, kPageSize), kWidthStep), arrays_.widest);
  const View ids = arrays_.integers.slice(0, 0, rows), lengths = arrays_.integers.slice(0, rows, sequences);
  const auto table = [&](Index number) {
    return arrays_.integers.slice(0, rows + sequences * (2 + number * width), sequences * width)
        .reshape({sequences, width});
  };
  chunk_ = {rows, {table(0), lengths}, config_.selects_among(longest)};
  if (config_.window() > 0) chunk_.window_table = table(1);
  choice_ = {generation.sampling, arrays_.counters.slice(0, 0, rows), arrays_.logits.slice(0, 0, rows), ids};
  const auto integers = [](const View& view) { return static_cast<std::int32_t*>(view.data()); };
  advance_ = {int(rows),
              integers(ids),
              integers(arrays_.history),
              integers(lengths) + sequences,
              integers(lengths),
              static_cast<std::int64_t*>(arrays_.counters.data())};
}

Stepper::Key Stepper::key_of(const Burst& burst, const Generation& generation) const {
  const Context::State& state = Call::state_of(ctx_, "generate");
  const Sampling& s = generation.sampling;
  return {{chunk_.tokens, std::ssize(burst.sequences), chunk_.batch.page_table.extent(1), chunk_.selects, s.top_k,
           state.workspace_bytes},
          {s.effective_temperature(), s.top_p, s.min_p},
          s.seed,
          {burst.verifies + 2 * bool{generation.on_timeline}, generation.ignore_end_ids, int(generation.form),
           int(state.options.kernels), int(state.options.activations)},
          state.workspace};
}

void Stepper::step(const Burst& burst, const RoutingObserver& observer) {
  model_.forward(chunk_, observer);
  model_.choose(choice_);
  if (!burst.verifies) advance(ctx_, advance_);
}

void Stepper::require_tuned(const Burst& burst) {
  const Kernels kernels = Call::state_of(ctx_, "generate").options.kernels;
  if (kernels == Kernels::portable) fail("portable kernels were asked for");
  ctx_.set_kernels(Kernels::tuned);
  try {
    ctx_.workspace_for([&] { step(burst); });
  } catch (...) {
    ctx_.set_kernels(kernels);
    throw;
  }
  ctx_.set_kernels(kernels);
}

StepForm Stepper::choose_form(const Burst& burst, const Generation& generation) {
  const StepForm asked =
      generation.form == StepForm::automatic && generation.on_timeline ? StepForm::resident : generation.form;
  const bool resident_pays =
      chunk_.tokens <= Call::state_of(ctx_, "generate").backend->kernels.target.resident_tokens &&
      chunk_.batch.page_table.extent(1) * kPageSize <= (config_.selected_keys() > 0 ? kMostResidentKeys : 4096);
  for (const StepForm form : {StepForm::resident, StepForm::graph}) {
    if (form != asked && (asked != StepForm::automatic || (form == StepForm::resident && !resident_pays))) continue;
    try {
      if (model_.is_spread()) fail("the model is on several devices or ranks");
      if (observer_) fail("routing is observed, which takes the host in every layer");
      if (form == StepForm::resident || !Call::state_of(ctx_, "generate").backend->queues_portable())
        require_tuned(burst);
      if (form == StepForm::graph) {
        if (!Graph::available(ctx_)) fail("this device has no graphs");
        graph_.emplace(ctx_, [&] { step(burst); });
        return form;
      }
      const resident::Ending ending{advance_, static_cast<const std::int32_t*>(arrays_.end_ids.data()),
                                    generation.ignore_end_ids ? 0 : int(arrays_.end_ids.size()),
                                    static_cast<const std::uint32_t*>(arrays_.request.data())};
      program_.emplace(ctx_, [&](resident::Plan& plan) {
        model_.plan_resident(plan, chunk_, choice_, burst.verifies ? nullptr : &ending);
      });
      return form;
    } catch (const Error& error) {
      if (form == asked)
        fail("generate: a step cannot be {}: {}", form == StepForm::graph ? "a graph" : "resident", error.what());
    }
  }
  return StepForm::launches;
}

StepForm Stepper::prepare(const Burst& burst, const Pages& pages, const Generation& generation) {
  lay_out(burst, pages, generation);
  if (key_ == key_of(burst, generation)) return form_;
  key_.reset(), graph_.reset(), program_.reset();
  model_.spread().reserve_workspaces([&] { step(burst); });
  form_ = choose_form(burst, generation);
  key_ = key_of(burst, generation);
  return form_;
}

void Stepper::check_form(const Generation& generation) {
  if (generation.form == StepForm::launches || (generation.form == StepForm::automatic && !generation.on_timeline))
    return;
  if (key_ && key_->switches[2] == int(generation.form) && form_ == generation.form) return;
  Pages one{{1, 1, 1, 1}};
  one.resize(0, 1);
  const Index sequence = 0;
  const std::int32_t token = 0;
  prepare({{&sequence, 1}, {&token, 1}, 1, false}, one, generation);
}

Index Stepper::steps_in_shape(const Burst& burst, const Pages& pages) const {
  if (arrays_.penalties.any()) return 1;
  Index limit = chunk_.batch.page_table.extent(1) * kPageSize, steps = config_.window() > 0 ? kPageSize : kMostSteps;
  if (config_.selected_keys() > 0 && !chunk_.selects) limit = lesser(limit, config_.selected_keys());
  for (const Index sequence : burst.sequences) steps = lesser(steps, limit - pages.length(sequence) + 1);
  return steps;
}

void Stepper::upload(const Burst& burst, const Pages& pages) {
  const Index each = chunk_.tokens / std::ssize(burst.sequences), width = chunk_.batch.page_table.extent(1);
  std::vector<std::int32_t> all(burst.tokens.begin(), burst.tokens.end());
  std::vector<std::int64_t> counters;
  for (const Index sequence : burst.sequences) {
    all.push_back(pages.length(sequence) - (burst.steps - 1));
    for (Index i = each - 1; i >= 0; --i) counters.push_back(draw_counter(sequence, all.back() - i));
  }
  all.resize(all.size() + burst.sequences.size());
  for (const bool windowed : {false, true})
    for (const Index sequence : burst.sequences)
      if (!windowed || chunk_.window_table) pages.append_row(sequence, windowed, width, all);
  ctx_.upload({all.data(), {std::ssize(all)}}, arrays_.integers.slice(0, 0, std::ssize(all)));
  ctx_.upload({counters.data(), {chunk_.tokens}}, arrays_.counters.slice(0, 0, chunk_.tokens));
}

void Stepper::apply_penalties(const Burst& burst, const Pages& pages, std::span<std::int32_t> ids) const {
  const Index each = chunk_.tokens / std::ssize(burst.sequences);
  std::vector<Penalties::Row> rows;
  for (const Index sequence : burst.sequences)
    for (Index later = each - 1; later >= 0; --later)
      rows.push_back({sequence, pages.ids(sequence).first(pages.length(sequence) - later)});
  arrays_.penalties.draw_again(ctx_, choice_, rows, ids);
  if (burst.verifies) model_.embed_for_mtp(choice_.ids);
}

Index Stepper::run_resident(const Burst& burst, const Generation& generation) {
  std::vector<resident::Turn> turns;
  const Index steps = program_->run(burst.steps, limits, generation.on_timeline ? &turns : nullptr);
  if (burst.verifies) queue_together(ctx_, [&] { model_.follow_resident(choice_.ids); });
  if (generation.on_timeline) generation.on_timeline(timeline_of(*program_, turns));
  return steps;
}

std::vector<std::int32_t> Stepper::run(const Burst& burst, const Pages& pages, const Generation& generation) {
  prepare(burst, pages, generation);
  upload(burst, pages);
  model_.embed(choice_.ids);
  Index steps = burst.steps;
  const auto launch_all = [&] {
    for (Index i = 0; i < steps; ++i) step(burst, observer_);
  };
  if (form_ == StepForm::resident) {
    steps = run_resident(burst, generation);
  } else if (form_ == StepForm::graph) {
    graph_->replay(steps);
  } else {
    observer_ ? launch_all() : model_.spread().queue(launch_all);
  }
  std::vector<std::int32_t> ids(steps * chunk_.tokens);
  ctx_.download(burst.verifies ? choice_.ids : arrays_.history.slice(0, 0, std::ssize(ids)),
                {ids.data(), {std::ssize(ids)}});
  if (arrays_.penalties.any()) apply_penalties(burst, pages, ids);
  model_.spread().share(ids);
  return ids;
}

}  // namespace ferry
