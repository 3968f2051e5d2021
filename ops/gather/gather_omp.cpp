#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"
#include "ops/gather/kernels.hpp"

namespace ferry {
namespace {

struct GatherKernel {
  FERRY_INLINE void run(Index item) const {
    size == 4   ? move<std::uint32_t>(item)
    : size == 8 ? move<std::uint64_t>(item)
    : size == 2 ? move<std::uint16_t>(item)
                : move<std::uint8_t>(item);
  }

  template <class Word>
  FERRY_INLINE void move(Index item) const {
    Index at[3];
    const int count = nest.find(item, at), sharing = nest.strides[2][0] == 0 ? count : 1;
    const Index to_step = nest.strides[0][0], from_step = nest.strides[1][0];
    for (int first = 0; first < count; first += sharing) {
      const Index place = place_of(indices.index(at[2] + first * nest.strides[2][0]), extent);
      Word* to = static_cast<Word*>(out) + at[0] + first * to_step;
      if (place < extent) {
        const Word* from = static_cast<const Word*>(x) + at[1] + first * from_step + place * stride;
        for (int i = 0; i < sharing; ++i) to[i * to_step] = from[i * from_step];
      } else {
        for (int i = 0; i < sharing; ++i) to[i * to_step] = 0;
        if (fault) *fault = 1;
      }
    }
  }

  Nest<3> nest;
  Elements indices;
  const void* x;
  void* out;
  Index size, extent, stride;
  std::int32_t* fault;
};

}  // namespace

void gather_omp(const Launch& launch, const GatherCall& g) {
  const auto nest =
      Nest<3>::of(g.out.extents(), {g.out.strides(), g.x.strides(), g.indices.strides()}, thread_run(launch));
  launch_threads(launch, nest.items(), double(g.out.size()),
                 GatherKernel{nest, Elements::of(g.indices), g.x.data(), g.out.data(), size_of(g.x.type()), g.extent,
                              g.stride, g.fault});
}

}  // namespace ferry
