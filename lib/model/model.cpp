#include "lib/model/model.hpp"

#include <ferry/arithmetic.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/norm.hpp>

#include <algorithm>

#include "lib/model/step/resident_step.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {
namespace {

constexpr const char *kEmbedding = "model.embed_tokens.weight", *kHead = "lm_head.weight";

}  // namespace

std::string embedding_name(const Config& config, const TensorIndex& tensors) {
  return config.tied_embeddings && !tensors.find(kEmbedding) && tensors.find(kHead) ? kHead : kEmbedding;
}

Model::Model(const Config& c, const DecoderOptions& options, const Placement& placement, std::span<Loader> loaders,
             Type type)
    : config_(c), type_(type) {
  Loader& loader = loaders[0];
  const Module root{loader, type, "", Component::embedding};
  const std::string name = loader.tensors() ? embedding_name(c, *loader.tensors()) : kEmbedding;
  const StoredRows table = root.tensor(name, {c.vocabulary, c.hidden}, Form::table);
  table_ =
      loader.load_wide({&table, 1}, table.encoding == Encoding::gguf ? *table.values->type : root.wide_type(table))[0];
  for (Index l = 0; l < std::ssize(c.layers); ++l) layers_.emplace_back(c, l, options, placement, loaders, type);
  exit_ = load_residual(c, root, "model.norm", "model.hc_head.hc_", true, c.logit_scale);
  head_ = c.tied_embeddings && (name == kHead || !loader.has(kHead))
              ? Weights{table_}
              : root.matrix(root.tensor(kHead, {c.vocabulary, c.hidden}, Form::wide_matrix));
  if (options.drafts == 0) return;
  mtp_ = load_mtp(loader);
  layers_.emplace_back(c, std::ssize(c.layers), options, placement, loaders, type);
}

Model::Mtp Model::load_mtp(Loader& loader) const {
  const Config& c = config_;
  if (!c.no_drafts.empty()) fail("drafts need an MTP layer, but the checkpoint has none: {}", c.no_drafts);
  const Module mtp = layer_module(c, loader, type_, std::ssize(c.layers)).as(Component::mtp);
  if (const char* first = c.hyper ? "e_proj.weight" : "eh_proj.weight"; !loader.is_synthetic() && !mtp.has(first))
    fail("drafts need an MTP layer, but the checkpoint has none: there is no tensor {}{}", mtp.prefix, first);
  const auto square = [&](const char* name) { return mtp.matrix(mtp.find(name, c.hidden, c.hidden)); };
  return {mtp.gain("enorm", c.hidden), mtp.gain("hnorm", c.hidden),
          load_residual(c, mtp, c.hyper ? "norm" : "shared_head.norm", "hc_head.hc_", true),
          c.hyper ? square("e_proj") : mtp.matrix(mtp.find("eh_proj", c.hidden, 2 * c.hidden, Form::wide_matrix)),
          c.hyper ? square("h_proj") : Weights{}};
}

void Model::allocate(const Spread& spread, std::span<Arena> arenas, const Capacity& capacity) {
  Allocator allocator{
      arenas, capacity, type_, config_.hidden, spread.group() != nullptr, config_.hyper ? config_.streams() : 0};
  for (Layer& layer : layers_) layer.allocate(allocator);
  if (mtp_.state_gain) mtp_.input = arenas[0].take(type_, {capacity.chunk, (1 + config_.streams()) * config_.hidden});
  spread_ = &spread, streams_ = allocator.streams(), caches_ = allocator.caches(),
  scratch_bytes_ = allocator.scratch_bytes();
}

bool Model::has_several_sites() const {
  return std::any_of(streams_.begin() + 1, streams_.end(), [](const Stream& stream) { return bool{stream.residual}; });
}

LaunchStep Model::launches(const Chunk& chunk) const {
  LaunchStep step{*spread_, streams_, chunk};
  step.steer = steer, step.may_fuse = true;
  return step;
}

void Model::run_layers(Step& step) const {
  if (config_.hyper) step.start_streams();
  for (const Layer& layer : std::span{layers_}.first(config_.layers.size())) layer.forward(step);
  step.enter(-1, 0);
}

void Model::sample(Step& step, const Input& states, const Choice& choice) const {
  step.project(states, head_, choice.logits);
  step.sample(choice.draw());
}

void Model::embed(const ConstView& ids) const { look_up(ctx(), ids, {table_, residual(ids.size())}); }

void Model::forward(const Chunk& chunk, const RoutingObserver& observer) const {
  LaunchStep step = launches(chunk);
  step.on_routing = observer;
  run_layers(step);
  leave(step, exit_);
}

// Gives the `states`, and the MTP layer its part of them.
void Model::leave(LaunchStep& step, const Residual& exit) const {
  const Index tokens = step.chunk().tokens, hidden = config_.hidden;
  if (mtp_.input && !exit.connection) return void(step.read_twice(exit.norm, mtp_.state_gain, mtp_states(tokens)));
  if (mtp_.input) step.update_streams();
  for (Index i = 0; mtp_.input && i < config_.streams(); ++i)
    rms_norm(ctx(), step.rows(streams_[0].streams).transpose(0, 1)[i], mtp_.state_gain, config_.norm_eps,
             mtp_states(tokens).slice(1, i * hidden, hidden));
  step.written_out(exit.read(step));
}

void Model::choose(const Choice& choice) const {
  LaunchStep step = launches({choice.ids.size()});
  sample(step, {states(choice.ids.size())}, choice);
  mtp_.input ? embed_for_mtp(choice.ids) : embed(choice.ids);
}

void Model::plan_resident(resident::Plan& plan, const Chunk& chunk, const Choice& choice,
                          const resident::Ending* ending) const {
  ResidentStep step{plan, streams_[0], chunk, spread_->group()};
  run_layers(step);
  sample(step, exit_.read(step), choice);
  if (!ending) return;
  plan.look_up("embed", {.x = table_, .ids = choice.ids, .residual = residual(chunk.tokens)});
  plan.end(*ending);
}

void Model::follow_resident(const ConstView& ids) const {
  const View states = mtp_states(ids.size());
  rms_norm(ctx(), residual(ids.size()), exit_.norm.gain, config_.norm_eps, states);
  rms_norm(ctx(), states, mtp_.state_gain, config_.norm_eps, states);
  embed_for_mtp(ids);
}

void Model::embed_for_mtp(const ConstView& ids) const {
  look_up(ctx(), ids,
          {table_, residual(ids.size()), mtp_.embedding_gain, config_.norm_eps,
           mtp_.input.slice(0, 0, ids.size()).slice(1, 0, config_.hidden)});
}

void Model::start_mtp(Step& step, const View& residual) const {
  step.enter(layers_.back().index, 0);
  const View input = step.rows(mtp_.input);
  if (!config_.hyper) return step.product("eh_proj", {input}, mtp_.projection, step.rows(residual));
  const View streams = step.rows(streams_[0].streams);
  const Index hidden = config_.hidden;
  step.product("e_proj", {input.slice(1, 0, hidden)}, mtp_.projection, step.rows(residual));
  for (Index i = 0; i < config_.streams(); ++i)
    step.product("h_proj", {input.slice(1, (1 + i) * hidden, hidden)}, mtp_.of_streams, streams.transpose(0, 1)[i]);
  binary(ctx(), Binary::add, streams, step.rows(residual).reshape({streams.extent(0), 1, hidden}), streams);
}

void Model::write_mtp_caches(Step& step) const {
  const Sublayer& attention = layers_.back().attention;
  attention.block->write_caches(step, attention.residual.read(step));
}

void Model::fill_mtp(const Chunk& chunk) const {
  LaunchStep step = launches(chunk);
  start_mtp(step, streams_[0].residual);
  write_mtp_caches(step);
}

Chunk Model::draft_chunk(Chunk chunk, bool first) const {
  chunk.selects |= config_.drafts_share_keys, chunk.keeps_selection = config_.drafts_share_keys && !first;
  return chunk;
}

void Model::draft(const Chunk& chunk, bool first) const {
  LaunchStep step = launches(draft_chunk(chunk, first));
  start_mtp(step, streams_[0].residual);
  layers_.back().forward(step);
  leave(step, mtp_.exit);
}

void Model::start_drafting(const Drafting& drafting) const {
  const Index sequences = drafting.numbers.size();
  ferry::embed(ctx(), drafting.pending, drafting.numbers, mtp_states(sequences));
  embed_for_mtp(drafting.tokens[0]);
  LaunchStep step = launches({sequences});
  start_mtp(step, streams_[0].normed);
}

// The ids also go to `residual`, if that is given.
void Model::plan_mtp_input(resident::Plan& plan, const ConstView& ids, const View& residual, const View& states,
                           const ConstView& final_gain) const {
  const float eps = config_.norm_eps;
  const View embedded = mtp_.input.slice(0, 0, ids.size()).slice(1, 0, config_.hidden);
  plan.look_up("states", {.x = states,
                          .gain = final_gain,
                          .eps = eps,
                          .second_gain = mtp_.state_gain,
                          .second_out = mtp_states(ids.size())});
  plan.look_up(
      "embed",
      {.x = table_, .ids = ids, .residual = residual, .gain = mtp_.embedding_gain, .eps = eps, .out = embedded});
}

// The MTP layer has residual streams of its own, in arrays that no other resident stage uses. The step ends by writing
// that layer's entries for all of its tokens, and the first draft of the next step starts from one of those.
void Model::plan_drafting(resident::Plan& plan, const Chunk& chunk, const Choice& choice, const Drafting& drafting,
                          resident::Ending ending) const {
  const Index drafts = drafting.lengths.extent(0), sequences = drafting.numbers.size(), hidden = config_.hidden;
  const Stream drafter{streams_[0].normed}, filler{streams_[0].delta};
  const View verified = residual(chunk.tokens).reshape({sequences, 1 + drafts, hidden}).transpose(0, 1);
  const auto start_row = [&](Index j) {
    plan.look_up("embed", {.x = table_, .ids = drafting.tokens[j], .residual = verified[j]});
  };
  start_row(0);
  for (Index j = 0; j < drafts; ++j) {
    const Chunk own{sequences, {chunk.batch.page_table, drafting.lengths[j]}, chunk.selects, false, chunk.window_table};
    ResidentStep step{plan, drafter, draft_chunk(own, j == 0), spread_->group()};
    if (j > 0) {
      plan_mtp_input(plan, drafting.tokens[j], verified[j], step.rows(drafter.residual), mtp_.exit.norm.gain);
      start_mtp(step, drafter.residual);
    }
    layers_.back().forward(step);
    sample(step, mtp_.exit.read(step),
           {choice.sampling, drafting.counters[j], step.rows(choice.logits), drafting.tokens[j + 1], drafting.each});
  }
  start_row(drafts);
  plan_resident(plan, chunk, choice, nullptr);

  ResidentStep step{plan, filler, chunk, spread_->group()};
  plan_mtp_input(plan, choice.ids, {}, residual(chunk.tokens), exit_.norm.gain);
  start_mtp(step, filler.residual);
  write_mtp_caches(step);
  const int runs = ending.acceptance.runs = int(hidden / 8);
  ending.acceptance.carries[0] = {filler.residual.data(), drafter.residual.data(), runs, runs};
  ending.acceptance.carries[1] = {mtp_states(1).data(), drafting.pending.data(), 2 * runs, runs,
                                  static_cast<const std::int32_t*>(drafting.numbers.data())};
  plan.end(ending);
}

}  // namespace ferry
