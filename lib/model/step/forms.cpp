#include "lib/model/step/forms.hpp"

#include <algorithm>
#include <utility>

#include "offload/context_state.hpp"

namespace ferry {
namespace {

constexpr std::size_t kMostKept = 256;
// Of a workgroup in MLA. Past that, the graph's loop makes up for its launches.
constexpr Index kLongestResidentWalk = 1024;
constexpr Index kMostExchangedTokens = 16;

Timeline timeline_of(const resident::Program& program, const std::vector<resident::Turn>& turns) {
  Timeline timeline;
  std::vector<Index> ends(program.stages().size());
  for (int stage = 0; stage < std::ssize(ends); ++stage) timeline.stages.push_back(program.name(stage));
  for (const resident::Turn& turn : turns) ends[turn.stage] = greater(ends[turn.stage], turn.end);
  for (const resident::Turn& turn : turns) {
    const resident::Stage& stage = program.stages()[turn.stage];
    int awaited = stage.inputs[0].words ? stage.inputs[0].stage : -1;
    for (const resident::Need& need : stage.needs)
      if (need.items > 0 && (awaited < 0 || ends[need.stage] > ends[awaited])) awaited = need.stage;
    timeline.turns.push_back({turn.worker, turn.stage, awaited, turn.begin, turn.ready, turn.end});
  }
  return timeline;
}

}  // namespace

Forms::Forms(Context& ctx, const Config& config, const Model& model, const RoutingObserver& observer, Index rows)
    : ctx_(ctx),
      config_(config),
      model_(model),
      observer_(observer),
      mailbox_tokens_(lesser(rows, kMostExchangedTokens)) {}

// All ranks must pad alike, whatever their devices.
bool Forms::can_be_kept() const {
  return model_.spread().least(!observer_ && !model_.has_several_sites() && Graph::available(ctx_));
}

Forms::Key Forms::key_of(const StepLayout& layout, StepForm asked) const {
  const ContextOptions& options = Call::state_of(ctx_, "generate").options;
  const ConstView& table = layout.chunk.batch.page_table;
  const Sampling& passes = layout.choice.sampling;
  return {layout.chunk.tokens,
          table.extent(0),
          table.extent(1),
          layout.chunk.selects,
          passes.effective_temperature() > 0,
          passes.top_k,
          passes.top_p < 1,
          layout.verifies + layout.can_draft(),
          Index(asked),
          Index(options.kernels),
          Index(options.activations)};
}

void Forms::launch(const StepLayout& layout, const RoutingObserver& observer) const {
  model_.forward(layout.chunk, observer);
  model_.choose(layout.choice);
  if (!layout.verifies) advance(ctx_, layout.ending.advance);
}

void Forms::require_tuned(const StepLayout& layout) const {
  const Kernels kernels = Call::state_of(ctx_, "generate").options.kernels;
  if (kernels == Kernels::portable) fail("portable kernels were asked for");
  ctx_.set_kernels(Kernels::tuned);
  try {
    ctx_.workspace_for([&] { launch(layout); });
  } catch (...) {
    ctx_.set_kernels(kernels);
    throw;
  }
  ctx_.set_kernels(kernels);
}

void Forms::plan(const StepLayout& layout, bool is_asked_for, resident::Plan& plan) const {
  if (layout.verifies && config_.hyper) fail("drafts from several streams have no stages");
  if (layout.can_draft()) {
    model_.plan_drafting(plan, layout.chunk, layout.choice, layout.drafting, layout.ending);
  } else {
    model_.plan_resident(plan, layout.chunk, layout.choice, layout.verifies ? nullptr : &layout.ending);
  }
  if (!is_asked_for && plan.longest_walk() > kLongestResidentWalk) fail("it would be slower");
}

Index Forms::mailbox_row() const {
  const Index share = HeadShare{model_.head(), model_.spread().group()}.count;
  return greater(config_.hidden, share < config_.vocabulary ? share : 0);
}

void Forms::loop_back(std::uint32_t nanoseconds, QueuedSum in_graphs) {
  looped_sum_ = std::move(in_graphs);
  mailboxes_.emplace(model_.spread(), mailbox_tokens_, mailbox_row(), nanoseconds);
}

// It is tried once.
void Forms::open_mailboxes() {
  const Spread& spread = model_.spread();
  spread.least(0);
  if (!mailboxes_ && no_mailboxes_.empty()) {
    try {
      spread.together([&] { mailboxes_.emplace(spread, mailbox_tokens_, mailbox_row(), limits); });
    } catch (const Error& error) {
      mailboxes_.reset(), no_mailboxes_ = error.what();
    }
  }
  if (!mailboxes_) throw Error{no_mailboxes_};
}

void Forms::build(const StepLayout& layout, StepForm form, bool is_asked_for, Kept& kept) {
  const Spread& spread = model_.spread();
  const Backend& backend = *Call::state_of(ctx_, "generate").backend;
  if (form == StepForm::resident && !is_asked_for && layout.chunk.tokens > backend.kernels.target.resident_tokens)
    fail("it would be slower");
  if (model_.has_several_sites()) fail("the model is on several devices");
  if (observer_) fail("routing is observed, which takes the host in every layer");
  if (form == StepForm::resident && ctx_.device().is_vulkan()) fail("Vulkan promises no progress between workgroups");
  if (form == StepForm::resident || (backend.runs_portable() && !backend.queues_portable())) require_tuned(layout);
  if (form == StepForm::graph) {
    if (!Graph::available(ctx_)) fail("this device has no graphs");
    const QueuedSum sum = looped_sum_ ? looped_sum_ : spread.queued_sum();
    kept.graph.emplace(ctx_, [&] { spread.capture(sum, [&] { launch(layout); }); });
    return;
  }
  kept.program.emplace(ctx_, [&](resident::Plan& stages) { plan(layout, is_asked_for, stages); });
  if (!spread.group()) return;
  if (layout.chunk.tokens > mailbox_tokens_) fail("ranks exchange the sums of at most {} tokens", mailbox_tokens_);
  open_mailboxes();
  if (!is_asked_for && mailboxes_->ranks_share_a_gpu()) fail("ranks that share a GPU would take turns at every sum");
}

// An error that the ranks agree on within `together` is this form's own. Any other has come up at the meeting before.
StepForm Forms::choose(const StepLayout& layout, StepForm asked) {
  const Spread& spread = model_.spread();
  const Context::State& state = Call::state_of(ctx_, "generate");
  const auto drop_stale = [&] {
    const decltype(workspace_) now{state.workspace, state.workspace_bytes};
    if (!spread.least(std::exchange(workspace_, now) == now))
      kept_.remove_if([](const Kept& kept) { return kept.form != StepForm::resident; });
  };
  drop_stale();
  const Key key = key_of(layout, asked);
  const auto found = std::ranges::find(kept_, key, &Kept::key);
  if (spread.least(found != kept_.end())) return kept_.splice(kept_.begin(), kept_, found), found->form;
  if (found != kept_.end()) kept_.erase(found);
  spread.reserve_workspaces([&] { launch(layout); });
  drop_stale();

  std::list<Kept> fresh;
  for (const StepForm form : {StepForm::resident, StepForm::graph, StepForm::launches}) {
    if (form != asked && asked != StepForm::automatic) continue;
    fresh.clear(), fresh.push_back({key, form});
    try {
      if (form != StepForm::launches) spread.together([&] { build(layout, form, form == asked, fresh.back()); });
      break;
    } catch (const Error& error) {
      if (form == asked)
        fail("generate: a step cannot be {}: {}", form == StepForm::graph ? "a graph" : "resident", error.what());
    }
  }
  ++builds_, kept_.splice(kept_.begin(), fresh);
  if (kept_.size() > kMostKept) kept_.pop_back();
  return kept_.front().form;
}

Index Forms::run(const StepLayout& layout, Index steps, const std::function<void(const Timeline&)>& on_timeline) {
  Kept& kept = kept_.front();
  const auto launch_all = [&] {
    for (Index i = 0; i < steps; ++i) launch(layout, observer_);
  };
  if (kept.graph) {
    model_.spread().least(0);  // no rank that has failed leaves the others waiting for its sums
    kept.graph->replay(steps);
  } else if (kept.program) {
    std::vector<resident::Turn> turns;
    auto* wanted = on_timeline ? &turns : nullptr;
    steps =
        mailboxes_ ? mailboxes_->run(*kept.program, steps, limits, wanted) : kept.program->run(steps, limits, wanted);
    if (layout.verifies && !layout.can_draft())
      queue_together(ctx_, [&] { model_.follow_resident(layout.choice.ids); });
    if (on_timeline) on_timeline(timeline_of(*kept.program, turns));
  } else {
    observer_ ? launch_all() : model_.spread().queue(launch_all);
  }
  return steps;
}

}  // namespace ferry
