// The forms in which a decode step runs, and the graphs and resident programs that are kept for it.
#pragma once

#include <list>
#include <optional>

#include "lib/model/model.hpp"
#include "lib/model/ranks/mailboxes.hpp"
#include "offload/queueing.hpp"

namespace ferry {

/// A step's arrays. All that changes from one batch to the next of the same shape is in them.
struct StepLayout {
  /// Whether its resident form makes the drafts that it verifies.
  bool can_draft() const { return ending.acceptance.drafts > 0; }

  Chunk chunk;
  Choice choice;
  resident::Ending ending;
  bool verifies;  // then it has no ending, unless it makes the drafts
  Drafting drafting = {};
};

class Forms {
 public:
  /// For steps of up to `rows` tokens.
  Forms(Context& ctx, const Config& config, const Model& model, const RoutingObserver& observer, Index rows);

  /// Whether a step could be anything but launches.
  bool can_be_kept() const;
  /// Collective. Finds or builds the step. Throws Error, saying why, if the form asked for cannot serve.
  StepForm choose(const StepLayout& layout, StepForm asked);
  /// Collective. Runs the one that was chosen, and gives how many steps there were.
  Index run(const StepLayout& layout, Index steps, const std::function<void(const Timeline&)>& on_timeline);

  /// As in GenerationReport.
  const std::string& fallback() const { return no_mailboxes_; }
  /// How many it has built.
  Index builds() const { return builds_; }
  void forget() { kept_.clear(); }
  /// From now on, this rank stands for all: see `internal::loop_back`.
  void loop_back(std::uint32_t nanoseconds, QueuedSum in_graphs);

  resident::Limits limits;

 private:
  // What a graph or a program has built in.
  using Key = std::array<Index, 11>;
  struct Kept {
    Key key;
    StepForm form = StepForm::launches;
    std::optional<Graph> graph = {};
    std::optional<resident::Program> program = {};
  };

  Key key_of(const StepLayout& layout, StepForm asked) const;
  void launch(const StepLayout& layout, const RoutingObserver& observer = {}) const;
  void require_tuned(const StepLayout& layout) const;
  void plan(const StepLayout& layout, bool is_asked_for, resident::Plan& plan) const;
  void build(const StepLayout& layout, StepForm form, bool is_asked_for, Kept& kept);
  void open_mailboxes();
  Index mailbox_row() const;

  Context& ctx_;
  const Config& config_;
  const Model& model_;
  const RoutingObserver& observer_;
  const Index mailbox_tokens_;
  std::optional<Mailboxes> mailboxes_;
  std::string no_mailboxes_;
  QueuedSum looped_sum_;
  std::list<Kept> kept_;                          // the latest first
  std::pair<const void*, Index> workspace_ = {};  // for which they were built
  Index builds_ = 0;
};

}  // namespace ferry
