// Convolutions, pooling and resizing.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/network/operators/site.hpp"

namespace ferry::network {
namespace {

Tensor as_volume(const Tensor& grid) { return grid.unsqueezed(2, 5 - grid.rank()); }

const Tensor& grid_of(Site& s) {
  const Tensor& x = s.real(0, 3);
  if (x.rank() > 5) fail("its input has the shape {}; expected 1 to 3 spatial dimensions", describe(x.shape));
  for (int d = 2; d < x.rank(); ++d)
    if (x.shape[d] < 1 || x.shape[d] > INT32_MAX)
      fail("its input has the shape {}; expected spatial extents from 1 to 2^31 - 1", describe(x.shape));
  return x;
}

// An attribute with `each` entries for each spatial dimension.
std::vector<Index> spatial(Site& s, const char* name, Index least, int each = 1) {
  const std::size_t count = each * (s[0].rank() - 2);
  std::vector<Index> list = s.has(name) ? s.integers(name) : std::vector<Index>(count, least);
  if (list.size() != count) fail("its {} has {} entries; expected {}", name, list.size(), count);
  if (std::ranges::min(list) < least || std::ranges::max(list) > INT32_MAX)
    fail("its {} is {}; expected {} to 2^31 - 1", name, describe(list), least);
  return list;
}

// The odd one goes at the end under SAME_UPPER, and otherwise at the start.
void share_padding(Site& s, Slide& slide, Index total) {
  (s.text("auto_pad", "") == "SAME_UPPER" ? slide.before : slide.after) = total >> 1;
  (s.text("auto_pad", "") == "SAME_UPPER" ? slide.after : slide.before) = total - (total >> 1);
}

Slides slides_of(Site& s, std::span<const Index> taps, bool transposed = false) {
  const auto strides = spatial(s, "strides", 1), dilations = spatial(s, "dilations", 1),
             pads = spatial(s, "pads", 0, 2);
  const bool same = s.text("auto_pad", "").starts_with("SAME");
  Slides slides;
  for (std::size_t d = 0; d < taps.size(); ++d) {
    if (taps[d] < 1 || taps[d] > INT32_MAX) fail("its window has the shape {}", describe(taps));
    Slide& slide = slides[3 - taps.size() + d] = {taps[d], strides[d], dilations[d], pads[d], pads[d + taps.size()]};
    const Index extent = s[0].shape[int(2 + d)];
    if (transposed) {
      const Index extra = spatial(s, "output_padding", 0)[d],
                  full = (extent - 1) * slide.stride + slide.reach() + extra;
      if (same || s.has("output_shape"))
        share_padding(s, slide,
                      full - (s.has("output_shape") ? spatial(s, "output_shape", 1)[d] : extent * slide.stride));
      slide.after -= extra;
    } else if (same) {
      share_padding(s, slide,
                    greater<Index>((ceil_div(extent, slide.stride) - 1) * slide.stride + slide.reach() - extent, 0));
    }
  }
  return slides;
}

Shape outputs_of(const Tensor& x, Index channels, const Slides& slides, Index (Slide::*count)(Index) const) {
  Shape shape = spliced(x.shape, 1, 1, {channels});
  for (int d = 2; d < x.rank(); ++d)
    if (shape[d] = (slides[3 + d - x.rank()].*count)(x.shape[d]); shape[d] <= 0)
      fail("its window leaves no output for the shape {}", describe(x.shape));
  return shape;
}

Tensor packed_filters(Builder& b, const Tensor& filters) {
  Tensor packed = b.result(arithmetic_type(filters.type), filters.shape, {filters});
  packed.strides = packed_strides(b.launch, filters.shape);
  b.copy(filters, packed);
  return packed;
}

// The convolution takes over a Pad before it, if it has none of its own.
void absorb_padding(const Builder& b, Tensor& x, op::Convolution& c) {
  const Builder::Padded* p = b.padding_of(x);
  if (!p || p->inner.size() == 0 || p->before[0] + p->after[0] + p->before[1] + p->after[1] > 0) return;
  if (p->mode != Padding::zeros && std::ranges::any_of(c.slides, [](const Slide& s) { return s.before + s.after > 0; }))
    return;
  for (int d = 2; d < x.rank(); ++d)
    c.slides[3 + d - x.rank()].before += p->before[d], c.slides[3 + d - x.rank()].after += p->after[d];
  x = p->inner, c.mode = p->mode;
}

Tensor lower_convolution(Site& s) {
  Tensor x = grid_of(s);
  const Tensor given = s.alike(1);
  const bool transposed = s.node.op == "ConvTranspose";
  const auto refuse = [&] {
    fail("filters of shape {} do not suit the shape {}", describe(given.shape), describe(s[0].shape));
  };
  if (given.rank() != x.rank()) refuse();
  const Shape taps = part_of(given.shape, 2, given.rank());
  const Tensor filters = as_volume(given).split(0, s.integer("group", 1)).transposed(1, 1 + transposed).moved(2, 5);
  if (checked_size({filters.shape[0], filters.last()}) != x.shape[1] ||
      (s.has("kernel_shape") && !std::ranges::equal(s.integers("kernel_shape"), taps)))
    refuse();
  op::Convolution c{slides_of(s, taps, transposed), Padding::zeros, transposed};
  const Index channels = checked_size(part_of(filters.shape, 0, 2));
  const Tensor out =
      s.b.scratch(x.type, outputs_of(x, channels, c.slides, transposed ? &Slide::transposed_outputs : &Slide::outputs));
  if (!transposed) absorb_padding(s.b, x, c);
  s.b.emit({c,
            {as_volume(s.b.with_runs(x)),
             packed_filters(s.b, filters),
             s.has(2) ? s.b.reshape(s.alike(2), {channels}) : Tensor{},
             {}},
            {as_volume(out)}});
  return out;
}

Tensor lower_pool(Site& s) {
  const Tensor& x = grid_of(s);
  s.attribute("kernel_shape");
  op::Pool pool{s.node.op == "MaxPool"              ? Pooling::max
                : s.integer("count_include_pad", 0) ? Pooling::mean_with_padding
                                                    : Pooling::mean,
                slides_of(s, spatial(s, "kernel_shape", 1))};
  const bool rounds_up = s.integer("ceil_mode", 0) && s.text("auto_pad", "NOTSET") == "NOTSET";
  const Tensor out = s.b.scratch(
      x.type, outputs_of(x, x.shape[1], pool.slides, rounds_up ? &Slide::outputs_rounded_up : &Slide::outputs));
  // What a last window overhangs is padding to ONNX's reference. PyTorch does not count it, and exports no sign of
  // that.
  for (Slide& slide : pool.slides) slide.after += s.model.producer == "pytorch" ? 0 : slide.stride;
  s.b.emit({pool, {as_volume(x)}, {as_volume(out)}});
  return out;
}

// `scale` is that of the coordinates, and may give a fraction more than the m outputs.
Spacing spacing_of(Site& s, double n, double m, double scale) {
  const bool old = s.model.opset < 11;
  const std::string mode = s.text("mode", "nearest"),
                    place = s.text("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
  Spacing spacing{1 / scale, place == "asymmetric" ? 0 : (1 / scale - 1) / 2,
                  mode == "nearest"  ? 1
                  : mode == "linear" ? 2
                                     : 4};
  if (place == "half_pixel_symmetric") spacing.start += (n - m / scale) / 2;
  if (place == "align_corners") spacing.step = (n - 1) / (m - 1), spacing.start = 0;
  if (m == 1 && (place == "pytorch_half_pixel" || place == "align_corners")) spacing.step = spacing.start = 0;
  const std::string rounding = s.text("nearest_mode", old ? "floor" : "round_prefer_floor");
  if (mode == "nearest")
    spacing.start += rounding == "floor"               ? kNudge
                     : rounding == "ceil"              ? 1 - kNudge
                     : rounding == "round_prefer_ceil" ? 0.5 + kNudge
                                                       : 0.5 - kNudge;
  return spacing;
}

Tensor lower_resize(Site& s) {
  Tensor x = s.real(0, 1);
  const std::size_t of_scales = s.model.opset < 11 ? 1 : 2;
  const bool by_size = s.has(3) && s[3].size() > 0;
  const std::vector<double> given = s.b.values<double>(s[by_size ? 3 : of_scales]);
  std::vector<Index> axes = s.integers("axes");
  if (axes.empty()) axes.resize(x.rank()), std::iota(axes.begin(), axes.end(), 0);
  if (axes_of(axes, x.rank()); given.size() != axes.size())
    fail("it has {} scales or sizes; expected {}", given.size(), axes.size());
  Shape shape = x.shape;
  std::array<Spacing, Shape::kMaxRank> spacings;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int d = axis_of(axes[i], x.rank());
    const auto n = double(x.shape[d]);
    // A scale such as 1/3 is a little off in a float.
    const double wanted = by_size ? given[i] : n * given[i], whole = std::round(wanted);
    const bool exact = std::abs(wanted - whole) <= wanted * 0x1p-23;
    if (!(wanted >= 0 && wanted < kMostElements) || (n == 0 && wanted > 0))
      fail("it cannot resize {} entries to {}", n, wanted);
    shape[d] = Index(exact ? whole : wanted);
    if (shape[d] > 0 && !(exact && whole == n))
      spacings[d] = spacing_of(s, n, double(shape[d]), exact ? whole / n : given[i]);
  }
  // Three dimensions at a time.
  for (int end = x.rank(); end > 0; end -= 3) {
    const int first = greater(end - 3, 0), count = end - first;
    const Shape next = spliced(x.shape, first, count, part_of(shape, first, end));
    op::Resize resize{{}, s.number("cubic_coeff_a", -0.75)};
    std::copy(spacings.begin() + first, spacings.begin() + end, resize.spacings.end() - count);
    if (next == x.shape &&
        std::ranges::all_of(resize.spacings, [](const Spacing& a) { return a.step == 1 && a.start == 0; }))
      continue;
    const auto volume = [&](const Tensor& t) {
      const Shape lead{checked_size(part_of(t.shape, 0, first))}, rest{checked_size(part_of(t.shape, end, t.rank()))};
      return as_volume(s.b.reshape(t, joined(joined(lead, part_of(t.shape, first, end)), rest)).moved(count + 1, 1));
    };
    const Tensor out = s.b.scratch(x.type, next);
    s.b.emit({resize, {volume(x)}, {volume(out)}});
    x = out;
  }
  return x;
}

}  // namespace

#define FERRY_WINDOW "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides "

std::span<const Operator> grid_operators() {
  static constexpr Operator kOperators[] = {
      {"Conv", lower_convolution, 3, 1, FERRY_WINDOW "group"},
      {"ConvTranspose", lower_convolution, 3, 1, FERRY_WINDOW "group output_padding output_shape"},
      {"MaxPool", lower_pool, 1, 1, FERRY_WINDOW "ceil_mode storage_order"},
      {"AveragePool", lower_pool, 1, 1, FERRY_WINDOW "ceil_mode count_include_pad"},
      {"GlobalMaxPool", [](Site& s) { return s.b.reduce(Reduction::max, s.real(0, 2), axes_from(2)); }},
      {"GlobalAveragePool", [](Site& s) { return s.b.reduce(Reduction::mean, s.real(0, 2), axes_from(2)); }},
      {"Resize", lower_resize, 4, 1,
       "mode=nearest|linear|cubic "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil antialias=0 exclude_outside=0 "
       "keep_aspect_ratio_policy=stretch axes cubic_coeff_a extrapolation_value",
       0b1110},
  };
  return kOperators;
}

}  // namespace ferry::network
