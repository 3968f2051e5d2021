#include "offload/omp/team.hpp"
#include "ops/common/gguf_runs.hpp"
#include "ops/formats/kernels.hpp"

namespace ferry {
namespace {

// A wave has a row.
struct GgufRowsKernel {
  struct Arguments {
    const std::byte* values;
    const std::int32_t* ids;
    void* out;
    Index rows, runs, stride, out_stride;
    Type type, out_type;
  };

  static FERRY_INLINE void run(const Arguments& a, Index id) {
    const Index place = wave::item(id), row = a.ids ? a.ids[place] : place;
    for (Index run = wave::lane(id); run < a.runs; run += wave::kWidth) {
      const gguf::Values values =
          row >= 0 && row < a.rows ? gguf::read_run(a.type, a.values + row * a.stride, unsigned(run)) : gguf::Values{};
      const Index at = place * a.out_stride + run * gguf::kRunValues;
      FERRY_UNROLL for (int i = 0; i < gguf::kRunValues; ++i) {
        if (a.out_type == Type::f16) {
          write_number(Type::f16, a.out, at + i, values[i]);
        } else {
          write_activation(a.out_type, a.out, at + i, values[i]);
        }
      }
    }
  }
};

}  // namespace

void gguf_rows_omp(const Launch& launch, const ConstView& matrix, const ConstView& ids, const View& out) {
  team::launch_waves<GgufRowsKernel>(
      alone_if_short(launch, 8 * out.size()), out.extent(0),
      {static_cast<const std::byte*>(matrix.data()), static_cast<const std::int32_t*>(ids.data()), out.data(),
       matrix.extent(0), out.extent(1) / gguf::kRunValues, matrix.stride(0), out.stride(0), matrix.type(), out.type()});
}

}  // namespace ferry
