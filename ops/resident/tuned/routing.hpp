// Routing by a whole workgroup, in few instructions in a row. Its logits and its ids are in mirrors.
#pragma once

#include "ops/moe/tuned/router.hpp"
#include "ops/resident/tuned/items.hpp"
#include "ops/resident/tuned/mirrors.hpp"

namespace ferry::resident {

class Router {
 public:
  using Route = tuned::routing::Route;
  static constexpr int kMostExperts = tuned::routing::kMostExperts, kRun = 32;

  struct Shared {
    tuned::routing::Scores scores;
    float logits[kMostExperts];
    alignas(16) std::uint64_t finalists[kMostExperts + 8];  // the k best of each run of experts
    int chosen[tuned::routing::kMostChosen];
  };

  template <class Place>
  static FERRY_DEVICE void run(const Route& given, Word token, Place& place) {
    const Word seen = place.glance();
    if (!place.stopped) take_logits(given, token, place);
    place.settle(seen);
    if (place.stopped) return;
    const Route& r = place.again(given);
    if (r.softmax || r.kept_groups < r.groups) {
      if (wave_index() == 0) score_together(r);
      barrier();
    }
    const auto choose = [&](int rank, int id) {
      if (Word* mirror = place.stage().mirror)
        store_tagged(mirror + token * (r.k + r.shared) + rank, Word(id) | place.tag());
      shared().chosen[rank] = id;
    };
    if (!r.table) {
      find_finalists(r);
      barrier();
      rank_finalists(r, choose);
    } else if (int(threadIdx.x) < r.k) {
      choose(lane(), tuned::routing::fixed_choice(r, token));
    }
    barrier();
    if (wave_index() == 0) write_choice(r, token, shared().scores, lane() < r.k ? shared().chosen[lane()] : 0);
  }

 private:
  static FERRY_DEVICE Shared& shared() { return dynamic_shared<Shared>(); }
  static FERRY_DEVICE int finalists(const Route& r) { return (r.experts + kRun - 1) / kRun * r.k; }

  // A softmax scores them again.
  template <class Place>
  static FERRY_DEVICE void take_logits(const Route& r, Word token, const Place& place) {
    const Mirrored input = place.stage().inputs[0];
#pragma unroll 1
    for (int first = wave_index() * kWaveWidth; first < r.experts; first += kThreads) {
      const int own = first + lane(), expert = lesser(own, r.experts - 1);
      const float bias = r.bias ? r.bias[expert] : 0;
      std::uint64_t entry = 0;
      place.until([&] {
        entry = load_tagged(reinterpret_cast<const std::uint64_t*>(input.words) + (token * r.stride + expert));
        return Word(entry >> 32) == place.tag(input.stage);
      });
      const float logit = float_of(Word(entry)), number = score_of(order_key(logit));
      const float p = r.softplus ? sqrt_softplus(number) : tuned::routing::sigmoid(number);
      shared().logits[own] = logit, shared().scores.p[own] = p;
      shared().scores.keys[own] = own < r.experts ? order_key(p + bias) : 0;
    }
  }

  // What needs all of the experts at once, by one wave.
  static FERRY_DEVICE void score_together(Route r) {
    using namespace tuned::routing;
    Scores& scores = shared().scores;
    Word keys[kEach];
    r.logits = shared().logits, r.type = Type::f32, r.softplus = false;
    if (r.softmax) {
      score(r, 0, scores, keys);
    } else {
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys[i] = expert_at(i) < r.experts ? scores.keys[expert_at(i)] : 0;
    }
    if (r.kept_groups < r.groups) close_groups(r, scores, keys);
#pragma unroll
    for (int i = 0; i < kEach; ++i) scores.keys[expert_at(i)] = keys[i];
  }

  static FERRY_DEVICE void find_finalists(const Route& r) {
    if (threadIdx.x < 8) shared().finalists[finalists(r) + threadIdx.x] = 0;
#pragma unroll 1
    for (int own = int(threadIdx.x); own / kRun * kRun < r.experts; own += kThreads) {
      const Word* run = shared().scores.keys + own / kRun * kRun;
      const Word key = run[own % kRun];
      int ahead = 0;
#pragma unroll
      for (int i = 0; i < kRun; i += 4) {
        const Quad others = load_quad(run + i);
#pragma unroll
        for (int j = 0; j < 4; ++j) ahead += i + j < own % kRun ? others.word[j] >= key : others.word[j] > key;
      }
      if (ahead < r.k) shared().finalists[own / kRun * r.k + ahead] = std::uint64_t{key} << 32 | ~Word(own);
    }
  }

  // Four lanes share the comparisons of each. Calls `choose(rank, id)` for the first k.
  template <class Choose>
  static FERRY_DEVICE void rank_finalists(const Route& r, Choose choose) {
    const int count = finalists(r);
#pragma unroll 1
    for (int first = wave_index() * kWaveWidth / 4; first < count; first += kThreads / 4) {
      const int own = first + lane() / 4;
      const std::uint64_t mine = shared().finalists[lesser(own, count)];
      int ahead = 0;
#pragma unroll 4
      for (int other = 2 * (lane() % 4); other < count; other += 8)
        ahead += (shared().finalists[other] > mine) + (shared().finalists[other + 1] > mine);
      ahead += shuffle_xor(ahead, 1), ahead += shuffle_xor(ahead, 2);
      if (own < count && ahead < r.k && lane() % 4 == 0) choose(ahead, candidate_index(mine));
    }
  }
};

}  // namespace ferry::resident
