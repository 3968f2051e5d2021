#include "ops/common/trial.hpp"
#include "ops/streams/kernels.hpp"

namespace ferry {
namespace {

// More tokens than a workgroup takes at once. The streams start, and are then added to by the mix that this has left.
void try_streams(Context& ctx) {
  constexpr Index kTokens = 9, kHidden = 192, kRows = kMostStreams * (2 + kMostStreams);
  Trial trial{ctx};
  const HyperConnection connection{trial.random(Type::f32, {kRows, kMostStreams * kHidden}, -0.05f, 0.05f),
                                   trial.random(Type::f32, {kRows}), trial.random(Type::f32, {3})};
  const View y = trial.random(Type::bf16, {2, kTokens, kHidden}), out = trial.unwritten(Type::bf16, y[0].extents());
  const View streams = trial.unwritten(Type::bf16, {kTokens, kMostStreams, kHidden});
  const View mix = trial.unwritten(Type::f32, {kTokens, kRows - kMostStreams});
  trial.compare("9 tokens", {streams, mix, out}, [&] {
    for (const bool start : {true, false}) run_streams(ctx, {y[start], start, streams, mix, connection, out});
  });
}

}  // namespace

FirstUse first_use(const StreamsCall&) { return {"bf16 streams", try_streams}; }

}  // namespace ferry
