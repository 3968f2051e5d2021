#include "tests/offload/tile_kernels.hpp"

#include "offload/arch/flags.hpp"
#include "offload/arch/fp4.hpp"

namespace ferry::test {
namespace {

using namespace tile;

constexpr int kThreads = kTileWaves * kWaveWidth;
constexpr int kStride = 64 + kRowPadding / 2;

struct Shared {
  alignas(16) bf16 a[16][kStride], b[32][kStride], c[32][kStride];
  alignas(16) Word words[kThreads * 4];
  Word counter, verdict;
};

template <class T>
FERRY_DEVICE const T* as(const void* array) {
  return static_cast<const T*>(array);
}

FERRY_DEVICE void stage(bf16 (*to)[kStride], const void* from, int rows, int columns) {
  for (int i = lane(); i < rows * columns; i += kWaveWidth) to[i / columns][i % columns] = as<bf16>(from)[i];
  barrier();
}

FERRY_DEVICE Fragment load_rows(const bf16 (*rows)[kStride], int column) {
  Fragment fragment;
  for (int s = 0; s < kStrips; ++s) fragment.strip[s] = load_strip(rows[s * kLines] + column, kStride);
  return fragment;
}

FERRY_DEVICE void write_sums(void* out, const Sums& sums, float factor) {
  for (int r = 0; r < kSums; ++r)
    static_cast<float*>(out)[(sum_strip(r) * kLines + line()) * kLines + sum_column(r)] = sums.value[r] * factor;
}

// The strip of b comes straight from global memory, which holds load_strip to the columns that it promises.
__global__ void product(TileArrays p) {
  Shared& shared = dynamic_shared<Shared>();
  stage(shared.a, p.a, 16, 32);
  Sums sums{};
  for (int k = 0; k < 32; k += kStripColumns) {
    Quad b;
    for (int w = 0; w < 4; ++w) b.word[w] = as<Word>(p.b)[(line() * 32 + k + strip_column(w)) / 2];
    multiply_add(sums, load_rows(shared.a, k), b);
  }
  write_sums(p.out, sums, 1);
}

__global__ void two_products(TileArrays p) {
  Shared& shared = dynamic_shared<Shared>();
  stage(shared.a, p.a, 16, 32);
  stage(shared.b, p.b, 32, 32);
  stage(shared.c, p.c, 32, 4 * kLines);
  Sums first[32 / kLines] = {}, second[4] = {};
  for (int k = 0; k < 32; k += kStripColumns)
    for (int j = 0; j < 32 / kLines; ++j)
      multiply_add(first[j], load_rows(shared.a, k), load_strip(shared.b[j * kLines] + k, kStride));
  for (int k = 0; k < 32; k += kStripColumns) {
    Quad columns[4];
    load_transposed(shared.c[k], kStride, columns);
    for (int j = 0; j < 4; ++j) multiply_add(second[j], to_fragment(first + k / kLines), columns[j]);
  }
  for (int i = 0; i < kPairs; ++i) {
    const Neighbours pair = transposed_pair(second, i);
    float* to = static_cast<float*>(p.out) + (pair.strip * kLines + line()) * 4 * kLines + pair.column;
    to[0] = pair.first;
    to[1] = pair.second;
  }
}

template <bool kFp4>
__global__ void narrow_product(TileArrays p) {
  if constexpr (kTarget.fp8_products) {
    const auto load_ocp = [](const void* rows, int row, int piece) {
      Quad bytes = as<Quad>(rows)[8 * row + piece];
      for (Word& word : bytes.word) word = from_ocp(word);
      return bytes;
    };
    Quad b[2];
    for (int h = 0; h < 2; ++h) b[h] = load_ocp(p.b, line(), fp4_partner(h, line_lane()));
    Fragment a[2];
    Word scales[kStrips];
    Sums sums{};
    for (int s = 0; s < kStrips; ++s) {
      const int row = s * kLines + line();
      if constexpr (kFp4) {
        a[0].strip[s] = as<Quad>(p.a)[4 * row + line_lane()];
        scales[s] = as<std::uint8_t>(p.c)[4 * row + line_lane()];
      } else {
        for (int h = 0; h < 2; ++h) a[h].strip[s] = load_ocp(p.a, row, fp4_partner(h, line_lane()));
      }
    }
    if constexpr (kFp4) {
      Fp4Fragment{a[0], scales}.multiply_add(sums, b);
    } else {
      multiply_add_fp8(sums, a, b);
    }
    write_sums(p.out, sums, kFp4 ? kOcpFactor : kOcpFactor * kOcpFactor);
  }
}

// It knows of the layout only what the concept promises.
template <mma::Mma M>
FERRY_DEVICE void any_layout(TileArrays p) {
  auto* out = static_cast<float*>(p.out);
  for (int row = 0; row < 16; row += M::kRows) {
    float largest[M::kRuns];
    for (float& value : largest) value = -kInfinity;
    for (int column = 0; column < 16; column += M::kColumns) {
      typename M::Sums sums{};
      for (int k = 0; k < 64; k += M::kDepth) {
        typename M::Run a[M::kRuns];
        for (int r = 0; r < M::kRuns; ++r)
          a[r] = mma::load_run<M>(as<bf16>(p.a) + (row + M::a_row(lane(), r)) * 64 + k, lane());
        M::multiply_add(sums, a, mma::load_run<M>(as<bf16>(p.b) + (column + M::b_row(lane())) * 64 + k, lane()));
      }
      for (int i = 0; i < M::kSums; ++i) {
        out[(row + M::sum_row(lane(), i)) * 17 + column + M::sum_column(lane(), i)] = sums.value[i];
        largest[i * M::kRuns / M::kSums] = greater(largest[i * M::kRuns / M::kSums], sums.value[i]);
      }
    }
    for (int r = 0; r < M::kRuns; ++r)
      out[(row + M::a_row(lane(), r)) * 17 + 16] = mma::reduce_row<M>(
          largest[r], [](float a, float b) { return greater(a, b); },
          [](float a, int mask) { return shuffle_xor(a, mask); });
  }
}

// A kernel's name must be the same for all targets.
__global__ void own_layout(TileArrays p) {
  any_layout<std::conditional_t<kTarget.rdna == 2, mma::Plain<bf16, kWaveWidth>, Mma>>(p);
}
__global__ void plain_layout(TileArrays p) { any_layout<mma::Plain<bf16, kWaveWidth>>(p); }

template <TileKernel kKernel>
__global__ void convert(TileArrays p) {
  for (int i = int(threadIdx.x); i < p.count / 4; i += kThreads) {
    if constexpr (kKernel == TileKernel::ocp_to_bf16) {
      const Dual pairs = ocp_to_bf16(as<Word>(p.a)[i]);
      for (int e = 0; e < 4; ++e)
        static_cast<float*>(p.out)[4 * i + e] = from_bf16(pairs.word[e / 2] >> e % 2 * 16) * kOcpFactor;
    } else if constexpr (kKernel == TileKernel::fp4_to_bf16) {
      const Word codes = as<Word>(p.a)[i / 2], byte = as<std::uint8_t>(p.b)[i / 2];
      // One half from each form of the scale, where both serve.
      const Quad values = i % 2 && byte <= kQuickFp4Scales ? fp4_to_bf16(codes, fp4_scale<true>(byte))
                                                           : fp4_to_bf16(codes, fp4_scale<false>(byte));
      for (int w = 0; w < 2; ++w) static_cast<Word*>(p.out)[2 * i + w] = values.word[i % 2 * 2 + w];
    } else {
      const float* x = as<float>(p.a) + 4 * i;
      if constexpr (kKernel == TileKernel::pack_bf16)
        static_cast<Dual*>(p.out)[i] = {{pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3])}};
      if constexpr (kKernel == TileKernel::pack_fp8 && kTarget.fp8_products)
        static_cast<Word*>(p.out)[i] = pack_fp8(x[0], x[1], x[2], x[3]);
      if constexpr (kKernel == TileKernel::exp2)
        for (int e = 0; e < 4; ++e) static_cast<float*>(p.out)[4 * i + e] = quick_exp2(x[e]);
    }
  }
}

__global__ void across_lanes(TileArrays p) {
  Word& counter = dynamic_shared<Shared>().counter;
  if (threadIdx.x == 0) counter = 0;
  barrier();
  const int value = as<int>(p.a)[threadIdx.x];
  static_cast<LaneResults*>(p.out)[threadIdx.x] = {
      wave_index(),
      shuffle(value, (5 * lane() + 3) % kWaveWidth),
      shuffle_xor(value, kWaveWidth - 3),
      int(__popcll(ballot(value % 2 != 0) & ((std::uint64_t{1} << lane()) - 1))),
      int(line_sum(float(value))),
      line_max(value),
      wave_sum(value),
      wave_max(value),
      int(shared_add(counter, 2))};
}

// The bytes of a are `epoch` past its start, as the kernel counts.
__global__ void copies(TileArrays p) {
  begin_kernel();
  auto* staged = reinterpret_cast<std::uint8_t*>(dynamic_shared<Shared>().words);
  const std::uint8_t* from = as<std::uint8_t>(p.a) + p.epoch;
  auto* out = static_cast<std::uint8_t*>(p.out);
  const int half = p.count / 2;
  for (int group = 0; group < 2; ++group) {
    for (int at = wave_index() * kWaveWidth * kCopyBytes; at < half; at += kThreads * kCopyBytes) {
      const int run = group * half + at, mine = run + lane() * kCopyBytes;
      copy_async(staged + run, from + mine, mine / 16 % 3 != 0);
    }
    commit_copies();
  }
  for (int group = 0; group < 2; ++group) {
    group == 0 ? wait_copies<1>() : wait_copies<0>();
    barrier();
    for (int i = int(threadIdx.x); i < half; i += kThreads) out[group * half + i] = staged[group * half + i];
  }
  for (int i = int(threadIdx.x); i < p.count / 16; i += kThreads)
    reinterpret_cast<Quad*>(out + p.count)[i] = load_once(from + 16 * i);
  for (int i = int(threadIdx.x); i < p.count; i += kThreads) out[2 * p.count + i] = std::uint8_t(load_byte(from + i));
}

// With a count of 0, by load_strip from padded rows; else from the `epoch`-th strip of swizzled rows of `count` Quads.
__global__ void banks(TileArrays p) {
  auto* words = reinterpret_cast<Word*>(&dynamic_shared<Shared>());
  for (int i = lane(); i < 16 * 32 * 4; i += kWaveWidth) words[i] = 4 * i;
  barrier();
  const int turn = p.count == 8 ? swizzle<8>(line()) : p.count == 16 ? swizzle<16>(line()) : swizzle<32>(line());
  static_cast<Quad*>(p.out)[lane()] =
      p.count == 0 ? load_strip(reinterpret_cast<const bf16*>(words) + kStripColumns * p.epoch, kStride)
                   : load_quad(words + 4 * (line() * p.count + ((kLineLanes * p.epoch + line_lane()) ^ turn)));
}

// flags[0] deals out tickets, and flags[1 + i] says that row i is ready.
__global__ void relay(TileArrays p) {
  Shared& shared = dynamic_shared<Shared>();
  if (threadIdx.x == 0) shared.counter = flag_add(p.flags, 1) % gridDim.x;
  barrier();
  const Word ticket = shared.counter;
  const Flags flags{p.flags + 1, gridDim.x * kThreads, kThreads};
  int* row = static_cast<int*>(p.out) + ticket * kThreads;
  if (ticket > 0 && !await(flags, (ticket - 1) * kThreads, kThreads, p.epoch, 1 << 24, shared.verdict)) return;
  row[threadIdx.x] = ticket == 0 ? as<int>(p.a)[threadIdx.x] : row[-1 - int(threadIdx.x)] + 1;
  publish(flags, ticket * kThreads, kThreads);
}

// The workgroups with the first tickets each write a tile of 37. Of the last two, one waits for tiles of 50 in order,
// and the other takes blocks of 24 as they come.
__global__ void retile(TileArrays p) {
  constexpr Word kWritten = 37, kRead = 50, kBlock = 24;
  Shared& shared = dynamic_shared<Shared>();
  if (threadIdx.x == 0) shared.counter = flag_add(p.flags, 1) % gridDim.x;
  barrier();
  const Word ticket = uniform(int(shared.counter)), writers = gridDim.x - 2, size = writers * kWritten;
  const Flags flags{p.flags + 1, size, kBlock};
  int* rows = static_cast<int*>(p.out);
  const auto copy = [&](const int* from, Word row, Word first, Word count) {
    if (const Word i = first + threadIdx.x; threadIdx.x < count && i < size) rows[row * size + i] = from[i];
  };
  // The readers are the first to start, so that they have to wait.
  if (ticket >= 2) {
    copy(as<int>(p.a), 0, (ticket - 2) * kWritten, kWritten);
    return publish(flags, (ticket - 2) * kWritten, kWritten);
  }
  if (ticket == 0) {
    for (Word first = 0; first < size; first += kRead)
      if (await(flags, first, lesser(kRead, size - first), p.epoch, 1 << 24, shared.verdict))
        copy(rows, 1, first, kRead);
    return;
  }
  for (Word wanted = (1U << ceil_div(size, kBlock)) - 1, come = 1; wanted != 0 && come != 0; wanted &= ~come) {
    come = await_any(flags, wanted, p.epoch, 1 << 24, shared.verdict);
    for (Word block = 0; block < 32; ++block)
      if (come >> block & 1) copy(rows, 2, block * kBlock, kBlock);
  }
}

__global__ void wait(TileArrays p) {
  static_cast<int*>(p.out)[threadIdx.x] =
      await({p.flags, 1, 1}, 0, 1, p.epoch, p.count, dynamic_shared<Shared>().verdict);
}

__global__ void sum_in_last(TileArrays p) {
  int* rows = static_cast<int*>(p.out);
  rows[blockIdx.x * kThreads + threadIdx.x] = as<int>(p.a)[blockIdx.x * kThreads + threadIdx.x];
  if (!arrive_last(p.flags, gridDim.x, dynamic_shared<Shared>().verdict)) return;
  int sum = 0;
  for (unsigned row = 0; row < gridDim.x; ++row) sum += rows[row * kThreads + threadIdx.x];
  rows[gridDim.x * kThreads + threadIdx.x] = sum;
}

}  // namespace

void run(TileKernel kernel, const TileArrays& arrays, int wave_width, int workgroups) {
  void (*const functions[])(TileArrays) = {product,
                                           two_products,
                                           narrow_product<false>,
                                           narrow_product<true>,
                                           own_layout,
                                           plain_layout,
#ifdef FERRY_EMULATES_MATRIX_UNITS
                                           +[](TileArrays p) { any_layout<mma::Rdna3<bf16>>(p); },
#else
                                           nullptr,
#endif
                                           convert<TileKernel::pack_bf16>,
                                           convert<TileKernel::pack_fp8>,
                                           convert<TileKernel::ocp_to_bf16>,
                                           convert<TileKernel::fp4_to_bf16>,
                                           convert<TileKernel::exp2>,
                                           across_lanes,
                                           copies,
                                           banks,
                                           relay,
                                           retile,
                                           wait,
                                           sum_in_last};
  const bool one_wave = kernel <= TileKernel::rdna_mma || kernel == TileKernel::banks;
#ifdef __CUDACC__
  cudaPointerAttributes memory{};
#else
  hipPointerAttribute_t memory{};
#endif
  hip::check(FERRY_RUNTIME(PointerGetAttributes)(&memory, arrays.out), "finding the GPU");
  hip::check(FERRY_RUNTIME(SetDevice)(memory.device), "choosing the GPU");
  hip::launch("a tile test", functions[int(kernel)],
              {workgroups, wave_width * (one_wave ? 1 : kTileWaves), sizeof(Shared)}, nullptr, arrays);
  hip::check(FERRY_RUNTIME(DeviceSynchronize)(), "a tile test");
}

}  // namespace ferry::test
