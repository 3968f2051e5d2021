// A convolution on the host, as a product of the filters and a panel of positions. The panel is gathered on the stack,
// in runs along the width, a few taps and channels at a time.
#include "ops/common/share.hpp"
#include "ops/convolution/grid.hpp"
#include "ops/host/loops.hpp"

namespace ferry {
namespace {

using host::Part;

template <class Real>
class Patches {
 public:
  Patches(const host::RealLoops<Real>& loops, const ConvolutionCall& call, Index threads)
      : loops_(loops),
        call_(call),
        c_(Convolver<Real>::of(call)),
        taps_(call.taps()),
        strips_(ceil_div(c_.positions, kPanel)) {
    const auto even = [](Index all, Index most) {
      return ceil_div(greater<Index>(all, 1), ceil_div(greater<Index>(all, 1), most));
    };
    // Taps share a product where the filters' strides run on from one to the next.
    bool runs_on = true;
    for (Index d = 2, step = c_.channels * c_.steps[5]; d >= 0; step *= c_.slides[d--].taps)
      runs_on &= c_.slides[d].taps == 1 || c_.steps[2 + d] == step;
    channels_ = even(c_.channels, kDepth);
    tap_count_ = runs_on && channels_ == c_.channels ? even(taps_, kDepth / channels_) : 1;
    // Groups of one channel are gathered together.
    if (c_.channels == 1 && tap_count_ == taps_ && c_.filters <= host::kStripRows)
      together_ = lesser(kDepth / taps_, kRows / host::kStripRows);
    blocks_ = ceil_div(call.groups(), together_);
    const Index wanted = threads > 1 ? ceil_div(2 * threads, strips_ * blocks_) : 1;
    band_ = round_up(even(c_.filters, clamp_index(ceil_div(c_.filters, wanted), 48, kRows)), host::kStripRows);
    bands_ = ceil_div(c_.filters, band_);
  }

  Index items() const { return blocks_ * bands_ * strips_; }

  void run(Index item) const {
    const Index first = item % strips_ * kPanel, filter = item / strips_ % bands_ * band_;
    const Index group = item / strips_ / bands_ * together_, groups = lesser(together_, call_.groups() - group);
    const Index columns = lesser(kPanel, c_.positions - first), filters = lesser(band_, c_.filters - filter);
    alignas(64) Real patch[kDepth * kPanel], sums[kRows * kPanel];
    Line lines[kPanel];
    int line_count = 0;
    for (Index column = 0; column < columns; column += lines[line_count++].length) {
      const Position p = c_.out.position(first + column);
      lines[line_count] = {p, column, lesser(columns - column, c_.out.extents[4] - p.w)};
    }
    const std::span<const Line> all{lines, std::size_t(line_count)};
    for (Index g = 0; g < groups; ++g) start((group + g) * c_.filters + filter, filters, sums + g * band_ * kPanel);
    loops_.copy_rows({}, tap_count_ * channels_ * groups, round_up(columns, loops_.lanes) - columns, patch + columns,
                     kPanel);
    for (Index tap = 0; tap < taps_; tap += tap_count_)
      for (Index channel = 0; channel < c_.channels; channel += channels_) {
        const Index taps = lesser(tap_count_, taps_ - tap), channels = lesser(channels_, c_.channels - channel);
        for (Index t = 0; t < taps; ++t)
          gather(all, taps_of(tap + t), group * c_.channels + channel, channels * groups,
                 patch + t * channels * groups * kPanel);
        const auto [td, th, tw] = taps_of(tap);
        for (Index g = 0; g < groups; ++g)
          loops_.multiply(Part::of(c_.weights + c_.weight(group + g, filter, td, th, tw) + channel * c_.steps[5],
                                   c_.steps[1], c_.steps[5]),
                          {patch + g * kPanel, groups * kPanel, loops_.panel}, filters, columns, taps * channels,
                          sums + g * band_ * kPanel, kPanel, true);
      }
    if (filters == c_.filters && filters == 1) return finish(all, group, groups, Part::of(sums, band_ * kPanel));
    for (Index g = 0; g < groups; ++g)
      finish(all, (group + g) * c_.filters + filter, filters, Part::of(sums + g * band_ * kPanel, kPanel));
  }

 private:
  static constexpr Index kPanel = 256 / sizeof(Real), kDepth = 144, kRows = 384;

  // Positions that differ only in w.
  struct Line {
    Position p;
    Index column, length;
  };

  std::array<Index, 3> taps_of(Index tap) const {
    const Index row = tap / c_.slides[2].taps;
    return {row / c_.slides[1].taps, row % c_.slides[1].taps, tap % c_.slides[2].taps};
  }

  void start(Index filter, Index filters, Real* sums) const {
    Real biases[kRows] = {};
    for (Index f = 0; f < filters && c_.bias; ++f)
      biases[f] = read_real<Real>(c_.type, c_.bias, (filter + f) * c_.bias_step);
    loops_.unary(Unary::identity, Part::of(biases, 1, 0), round_up(filters, 2), kPanel, Part::of(sums, kPanel));
  }

  void gather(std::span<const Line> lines, const std::array<Index, 3>& tap, Index channel, Index channels,
              Real* to) const {
    const Slide& slide = c_.slides[2];
    const Index width = c_.x.extents[4], shift = tap[2] * slide.dilation - slide.before;
    // The outputs whose tap lies within x.
    const Index low = shift < 0 ? ceil_div(-shift, slide.stride) : 0,
                high = ceil_div(greater<Index>(width - shift, 0), slide.stride);
    const Part x{static_cast<std::byte*>(c_.x.data), c_.type, c_.x.strides[1], c_.x.strides[4] * slide.stride};
    for (const auto& [p, column, length] : lines) {
      const Index d = c_.slides[0].source(p.d, tap[0], c_.x.extents[2], c_.mode),
                  h = c_.slides[1].source(p.h, tap[1], c_.x.extents[3], c_.mode);
      for (Index w = p.w, end = p.w + length, count = 0; w < end; w += count) {
        const Index from = (d | h) < 0 ? -1 : slide.source(w, tap[2], width, c_.mode);
        const bool inside = w >= low && w < high;
        count = (d | h) < 0 ? end - w
                : inside    ? lesser(high, end) - w
                : from < 0  ? (w < low ? lesser(low, end) : end) - w
                            : 1;
        loops_.copy_rows(from < 0 ? Part{} : x.after(c_.x.at({p.n, d, h, from}, channel)), channels, count,
                         to + column + w - p.w, kPanel);
      }
    }
  }

  // Lines that follow one another in memory are finished together.
  void finish(std::span<const Line> lines, Index filter, Index filters, const Part& sums) const {
    const auto part = [&](const Placed& v, const Line& line) {
      return Part{static_cast<std::byte*>(v.data), c_.type, v.strides[1], v.data ? v.strides[4] : 1}.after(
          v.at(line.p, filter));
    };
    for (std::size_t i = 0; i < lines.size();) {
      Line line = lines[i];
      const auto follows = [&](const Placed& v) {
        return v.at(lines[i].p) == v.at(line.p) + line.length * v.strides[4];
      };
      while (++i < lines.size() && follows(c_.out) && follows(c_.addend)) line.length += lines[i].length;
      loops_.finish(sums.at(0, line.column), filters, line.length,
                    {.out = part(c_.out, line), .bias = part(c_.addend, line), .activation = c_.activation});
    }
  }

  const host::RealLoops<Real>& loops_;
  const ConvolutionCall& call_;
  Convolver<Real> c_;
  Index taps_, strips_, channels_, tap_count_, together_ = 1, blocks_, band_, bands_;
};

}  // namespace

void convolve_on_host(const Launch& launch, const ConvolutionCall& call) {
  host::with_loops(launch, call.x.type(), [&](const auto& loops) {
    const double cycles = double(call.out.size()) * (1 + double(call.taps() * call.group_channels()) / loops.lanes);
    const Patches patches{loops, call, threads_for(launch, INT32_MAX, cycles)};
    share_items(launch, patches.items(), cycles, [&](Index first, Index end) {
      for (Index item = first; item < end; ++item) patches.run(item);
    });
  });
}

}  // namespace ferry
