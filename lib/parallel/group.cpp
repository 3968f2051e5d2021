#include <ferry/mpi.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "lib/model/ranks/nccl.hpp"
#include "offload/integers.hpp"
#include "offload/processors.hpp"

namespace ferry {
namespace {

// Of values in one message. Ranks that stage and ranks that do not make the same calls.
constexpr Index kPiece = 1 << 20;

void check_mpi(const char* what, int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error{fmt::format("{} failed: {}", what, text.data())};
}

// Each MPI has its own way to tell.
bool mpi_takes_device_memory(const Context& ctx) {
  const bool amd = ctx.info().architecture.starts_with("gfx");
  if (void* open_mpi = dlsym(RTLD_DEFAULT, amd ? "MPIX_Query_rocm_support" : "MPIX_Query_cuda_support"))
    if (reinterpret_cast<int (*)()>(open_mpi)() == 1) return true;
#ifdef CRAY_MPICH_VERSION
  if (const char* cray = std::getenv("MPICH_GPU_SUPPORT_ENABLED")) return cray == std::string_view{"1"};
#endif
  int supported = 0;
  auto* mpich = reinterpret_cast<int (*)(int, int*)>(dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support"));
  return mpich && mpich(amd ? 2 : 0, &supported) == MPI_SUCCESS && supported;
}

}  // namespace

struct MpiGroup::State {
  ~State() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    for (MPI_Comm* communicator : {&node, &all})
      if (!finalized && *communicator != MPI_COMM_NULL) MPI_Comm_free(communicator);
  }

  template <class T>
  std::vector<T> gather_on_node(const T& own) const {
    std::vector<T> each(local_size);
    check_mpi("MPI_Allgather", MPI_Allgather(&own, sizeof own, MPI_BYTE, each.data(), sizeof own, MPI_BYTE, node));
    return each;
  }

  void choose_transport(MpiGroup& group, const Context& ctx) {
    std::string why;
    nccl = internal::Nccl::of(group, ctx, allows_links, why);
    if (nccl) {
      transport = Transport::nccl;
    } else if (transport == Transport::nccl) {
      refusal = why;  // the other ranks go on to the sum
      transport = Transport::staged;
    } else if (transport == Transport::automatic) {
      transport = !ctx.device().is_gpu() || (!ctx.device().is_vulkan() && mpi_takes_device_memory(ctx))
                      ? Transport::direct
                      : Transport::staged;
    }
    chosen = true;
  }

  void sum_in_place(void* values, Index count) const {
    check_mpi("MPI_Allreduce", MPI_Allreduce(MPI_IN_PLACE, values, int(count), MPI_FLOAT, MPI_SUM, all));
  }

  MPI_Comm all = MPI_COMM_NULL, node = MPI_COMM_NULL;
  int rank = 0, size = 0, local_rank = 0, local_size = 0, own_processors = 1;
  Transport transport = Transport::automatic;
  std::string refusal;  // of NCCL, which was asked for
  bool chosen = false, allows_links = true;
  const internal::Nccl* nccl = nullptr;
  std::vector<float> staging = std::vector<float>(kPiece);
};

MpiGroup::MpiGroup(MPI_Comm communicator, Transport transport) : state_(std::make_unique<State>()) {
  State& s = *state_;
  int started = 0, finalized = 0;
  MPI_Initialized(&started), MPI_Finalized(&finalized);
  if (!started || finalized) throw Error{"MpiGroup: MPI is not initialised"};
  if (communicator == MPI_COMM_NULL) throw Error{"MpiGroup: the communicator is MPI_COMM_NULL"};
  s.transport = transport, s.allows_links = transport == Transport::automatic || transport == Transport::nccl;
  check_mpi("MPI_Comm_dup", MPI_Comm_dup(communicator, &s.all));
  check_mpi("MPI_Comm_split_type", MPI_Comm_split_type(s.all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &s.node));
  MPI_Comm_rank(s.all, &s.rank), MPI_Comm_size(s.all, &s.size);
  MPI_Comm_rank(s.node, &s.local_rank), MPI_Comm_size(s.node, &s.local_size);

  const cpu_set_t own = internal::job_processors();
  const auto sharers = std::ranges::count_if(s.gather_on_node(own), [&](cpu_set_t other) {
    CPU_AND(&other, &other, &own);
    return CPU_COUNT(&other) > 0;
  });
  s.own_processors = greater(CPU_COUNT(&own) / greater(int(sharers), 1), 1);
}

MpiGroup::~MpiGroup() = default;

int MpiGroup::rank() const { return state_->rank; }
int MpiGroup::size() const { return state_->size; }
int MpiGroup::local_rank() const { return state_->local_rank; }
int MpiGroup::own_processors() const { return state_->own_processors; }
Transport MpiGroup::transport() const { return state_->transport; }

bool MpiGroup::allows_links() const { return state_->allows_links; }

void MpiGroup::least(std::span<Index> values) {
  check_mpi("MPI_Allreduce",
            MPI_Allreduce(MPI_IN_PLACE, values.data(), int(values.size()), MPI_INT64_T, MPI_MIN, state_->all));
}

void MpiGroup::broadcast(std::span<std::byte> bytes, int root) {
  for (Index first = 0; first < std::ssize(bytes); first += kPiece)
    check_mpi("MPI_Bcast",
              MPI_Bcast(&bytes[first], int(lesser(kPiece, std::ssize(bytes) - first)), MPI_BYTE, root, state_->all));
}

void MpiGroup::sum(Context& ctx, View values) {
  State& s = *state_;
  if (!s.chosen) s.choose_transport(*this, ctx);
  if (s.nccl) return s.nccl->sum(values);
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      if (!failure) step();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  attempt([&] {
    if (!s.refusal.empty()) throw Error{fmt::format("NCCL or RCCL cannot carry the sums: {}", s.refusal)};
  });
  const View all = values.reshape({values.size()});
  for (Index first = 0; first < all.size(); first += kPiece) {
    const View piece = all.slice(0, first, lesser(kPiece, all.size() - first)),
               staged{s.staging.data(), piece.extents()};
    const bool stages = s.transport == Transport::staged;
    if (stages) attempt([&] { ctx.download(piece, staged); });
    s.sum_in_place((stages ? staged : piece).data(), piece.size());
    if (stages) attempt([&] { ctx.upload(staged, piece); });
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferry
