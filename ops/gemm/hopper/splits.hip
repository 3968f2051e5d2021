// Adds up the splits of k. A lane takes an element of c, and up to 8 waves share its splits.
#include "ops/gemm/hopper/band.hpp"

namespace ferry::tuned::gemms {
namespace {

constexpr int kWaves = 8;

template <class Real>
struct Splits {
  Epilogue<Real> out;
  const Real* sums;
  Word m, n, size, count, sharers;
};

template <class Real>
__global__ __launch_bounds__(kWaves* kWaveWidth) void add_up(Splits<Real> p) {
  __shared__ Real parts[kWaves][kWaveWidth];
  const Word wave = wave_index(), part = wave % p.sharers;
  const Word element = (blockIdx.x * kWaves + wave) / p.sharers * kWaveWidth + lane();
  const Word line = element / p.n, batch = line / p.m, row = line - batch * p.m, column = element - line * p.n;
  begin_kernel();
  Real sum = 0;
#pragma unroll 8
  for (Word split = part; split < p.count; split += p.sharers)
    sum += p.sums[split * p.size + lesser(element, p.size - 1)];
  parts[wave][lane()] = sum;
  barrier();
  if (part > 0 || element >= p.size) return;
  for (Word other = 1; other < p.sharers; ++other) sum += parts[wave + other][lane()];
  const Epilogue<Real>& out = p.out;
  const auto term = [&](const Matrices& of) { return read<Real>(out.type, of.data, of.at(batch, row, column)); };
  sum *= out.alpha;
  if (out.beta != 0) sum += out.beta * term(out.c);
  if (out.bias.data) sum += term(out.bias);
  sum = activated(out.activation, sum);
  if (out.addend.data) sum += term(out.addend);
  const Index place = out.c.at(batch, row, column);
  if (sizeof(Real) == 8 || out.type == Type::f32) {
    static_cast<Real*>(out.c.data)[place] = sum;
  } else {
    static_cast<std::uint16_t*>(out.c.data)[place] = std::uint16_t(pack(out.type == Type::f16, float(sum), 0));
  }
}

}  // namespace

void add_splits(Pass& pass, const GemmCall& g, const void* partial, Index splits) {
  const Word sharers = splits > 32 ? kWaves : splits > 16 ? kWaves / 2 : 1;
  const auto in = [&]<class Real>(Real) {
    pass.launch("gemm", add_up<Real>, {ceil_div(g.c.size() * sharers, kWaves * kWaveWidth), kWaves * kWaveWidth},
                Splits<Real>{Epilogue<Real>::of(g), static_cast<const Real*>(partial), Word(g.c.extent(1)),
                             Word(g.c.extent(2)), Word(g.c.size()), Word(splits), sharers});
  };
  g.c.type() == Type::f64 ? in(double{}) : in(float{});
}

}  // namespace ferry::tuned::gemms
