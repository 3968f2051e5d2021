#include "lib/c/arguments.hpp"

namespace ferry::c {

std::optional<Type> Arguments::type(const char* name, Index value) const {
  if (choice(name, value, Index{FERRY_MXFP4_GGUF}) == 0) return std::nullopt;
  return value == FERRY_F32 ? Type::f32 : Type(value);
}

Activations Arguments::activations(Index value) const {
  if (choice("activations", value, Index{FERRY_ACTIVATIONS_INT8}) == 0) return ContextOptions{}.activations;
  if (value == FERRY_ACTIVATIONS_INT8) return Activations::int8;
  return value == FERRY_ACTIVATIONS_AUTO ? Activations::automatic : Activations(value);
}

Context& Arguments::context(const ferry_context* ctx) const { return given("ctx", ctx).owned->ctx; }

View Arguments::view(const char* name, const ferry_view* view) const {
  if (!view || view->rank == 0) return {};
  if (view->rank < 0 || view->rank > Shape::kMaxRank)
    fail("{}: {} has rank {}; expected 1 to {}", function_, name, view->rank, Shape::kMaxRank);
  if (view->type < 0 || view->type > FERRY_MXFP4_GGUF)
    fail("{}: {} has the unknown type {}", function_, name, view->type);
  const Type element = type(name, view->type).value_or(Type::f32);
  const auto shape = [&](const std::int64_t* sizes) { return Shape{std::span{sizes, std::size_t(view->rank)}}; };
  try {
    return view->strided ? View{view->data, element, shape(view->extents), shape(view->strides)}
                         : View{view->data, element, shape(view->extents)};
  } catch (const Error& error) {
    fail("{}: {}: {}", function_, name, error.what());
  }
}

Weights Arguments::weights(const char* name, const ferry_weights* weights) const {
  const ferry_weights& w = given(name, weights);
  Weights result{view(name, &w.values), view("scales", &w.scales)};
  if (w.block_rows != 0 || w.block_columns != 0) result.block = {w.block_rows, w.block_columns};
  return result;
}

Experts Arguments::experts(const char* name, const ferry_mlp_weights* stack) const {
  const ferry_mlp_weights& w = given(name, stack);
  zeros(w.reserved);
  return {weights("gate", &w.gate), weights("up", &w.up), weights("down", &w.down)};
}

Mlp Arguments::mlp(const char* name, const ferry_mlp_weights* weights) const {
  const auto [gate, up, down] = experts(name, weights);
  return {gate, up, down};
}

Rope Arguments::rope(const char* name, const ferry_rotation* rotation) const {
  const ferry_rotation& r = given(name, rotation);
  return {view("frequencies", &r.frequencies), choice("pairing", r.pairing, Pairing::half_split),
          unless_zero(r.magnitude, 1)};
}

Routing Arguments::routing(const char*, const ferry_routing* r) const {
  if (!r) return {};
  zeros(r->reserved);
  return {choice("scoring", r->scoring, Scoring::sqrt_softplus),
          view("bias", &r->bias),
          unless_zero(r->groups, 1),
          unless_zero(r->kept_groups, 1),
          !r->unnormalized,
          float(unless_zero(r->scale, 1)),
          r->shared};
}

Window Arguments::window(const char*, const ferry_window* w) const {
  if (!w) return {};
  return {std::to_array(w->size),
          std::to_array(w->stride),
          std::to_array(w->padding),
          std::to_array(w->dilation),
          std::to_array(w->extra),
          w->groups,
          choice("mode", w->mode, Padding::replicate)};
}

Batch Arguments::batch(const char* name, const ferry_batch* batch) const {
  const ferry_batch& b = given(name, batch);
  return {view("page_table", &b.page_table), view("lengths", &b.lengths), view("starts", &b.starts)};
}

std::optional<Embedding> Arguments::embedding(const char*, const ferry_embedding* e) const {
  if (!e) return std::nullopt;
  return Embedding{view("table", &e->table), view("out", &e->out), view("gain", &e->gain),
                   unless_zero(e->eps).value_or(Embedding{}.eps), view("normed", &e->normed)};
}

PooledHeads Arguments::pooled_heads(const char* name, const ferry_pooled_heads* attention) const {
  const ferry_pooled_heads& a = given(name, attention);
  zeros(a.reserved);
  const auto compressor = [&](const ferry_compressor& c) {
    return Compressor{view("projected", &c.projected), view("position_bias", &c.position_bias), view("gain", &c.gain),
                      view("recent", &c.recent), view("cache", &c.cache)};
  };
  const ferry_pooled_indexer& x = a.indexer;
  return {view("q", &a.q),
          view("keys", &a.keys),
          view("gain", &a.gain),
          unless_zero(a.eps).value_or(PooledHeads{}.eps),
          rope("rotation", &a.rotation),
          float(unless_zero(a.scale, 1)),
          view("sinks", &a.sinks),
          a.window,
          view("cache", &a.cache),
          view("window_table", &a.window_table),
          compressor(a.pooled),
          {compressor(x.keys), view("q", &x.q), view("weights", &x.weights), x.kept, float(unless_zero(x.scale, 1)),
           x.hadamard != 0}};
}

HyperConnection Arguments::hyper_connection(const char* name, const ferry_hyper_connection* connection) const {
  const ferry_hyper_connection& c = given(name, connection);
  const HyperConnection usual;
  return {view("projection", &c.projection),
          view("base", &c.base),
          view("scale", &c.scale),
          unless_zero(c.norm_eps).value_or(usual.norm_eps),
          unless_zero(c.eps).value_or(usual.eps),
          unless_zero(c.rounds, usual.rounds)};
}

Attention Arguments::attention(const char* name, const ferry_attention* attention) const {
  const ferry_attention& x = given(name, attention);
  zeros(x.reserved);
  return {view("q", &x.q),
          view("q_rotary", &x.q_rotary),
          view("keys", &x.keys),
          view("gain", &x.gain),
          unless_zero(x.eps).value_or(Attention{}.eps),
          rope("rotation", &x.rotation),
          float(unless_zero(x.scale, 1)),
          view("cache", &x.cache)};
}

std::optional<Indexer> Arguments::indexer(const char*, const ferry_indexer* x) const {
  if (!x) return std::nullopt;
  return Indexer{view("q", &x->q),
                 view("weights", &x->weights),
                 view("keys", &x->keys),
                 view("gain", &x->gain),
                 view("bias", &x->bias),
                 unless_zero(x->eps).value_or(Indexer{}.eps),
                 choice("pairing", x->pairing, Pairing::half_split),
                 x->hadamard != 0,
                 float(unless_zero(x->scale, 1)),
                 view("cache", &x->cache)};
}

Sampling Arguments::sampling(const char*, const ferry_sampling* s) {
  if (!s) return {};
  return {unless_zero(s->temperature), s->top_k, float(unless_zero(s->top_p, 1)), float(s->min_p), s->seed};
}

}  // namespace ferry::c
