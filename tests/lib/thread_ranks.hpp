// Ranks that are threads of the test.
#pragma once

#include <ferry/group.hpp>

#include <algorithm>
#include <barrier>
#include <thread>

#include "support/device.hpp"

namespace ferry::test {

class ThreadRanks {
 public:
  class Member final : public Group {
   public:
    Member(ThreadRanks& all, int rank, Context& ctx) : all_(all), rank_(rank), ctx_(ctx) {}

    int rank() const override { return rank_; }
    int size() const override { return int(all_.offers_.size()); }
    void least(std::span<Index> values) override {
      combine(values, [](Index a, Index b, int) { return std::min(a, b); });
    }
    void broadcast(std::span<std::byte> bytes, int root) override {
      combine(bytes, [root](std::byte a, std::byte b, int rank) { return rank == root ? b : a; });
    }
    void sum(Context& ctx, View values) override {
      std::vector<float> staged(values.size());
      ctx.download(values, {staged.data(), values.extents()});
      combine(std::span{staged}, [](float a, float b, int) { return a + b; });
      ctx.upload({staged.data(), values.extents()}, values);
    }
    std::vector<void*> peer_memory(Context&, Index bytes) override {
      if (!offers_memory) return {};
      std::vector<void*> each(size());
      each[rank_] = (memory_ = Buffer{ctx_, Type::e8m0, {bytes}}).data();
      combine(std::span{each}, [](void* a, void* b, int) { return a ? a : b; });
      if (is_cut_off) each[(rank_ + 1) % size()] = (elsewhere_ = Buffer{ctx_, Type::e8m0, {bytes}}).data();
      return each;
    }

    /// The emulator has no other way to peer memory.
    bool offers_memory = !is_real_gpu();
    /// What it writes to the next rank's memory is lost.
    bool is_cut_off = false;
    Index meetings = 0;
    /// After so many, it is gone without a word.
    Index last_meeting = -1;

   private:
    template <class T, class Join>
    void combine(std::span<T> values, Join join) {
      if (meetings == last_meeting) throw Error{"it has died"};
      const std::vector<T> own(values.begin(), values.end());
      all_.offers_[rank_] = static_cast<const void*>(own.data());
      all_.meeting_.arrive_and_wait();
      const bool all_came = std::ranges::count(all_.offers_, nullptr) == 0;
      for (int rank = 0; rank < size() && all_came; ++rank) {
        const T* theirs = static_cast<const T*>(all_.offers_[rank]);
        for (std::size_t i = 0; i < values.size(); ++i)
          values[i] = rank == 0 ? theirs[i] : join(values[i], theirs[i], rank);
      }
      all_.meeting_.arrive_and_wait();
      if (!all_came) throw Error{"a rank is gone"};
      if (++meetings == last_meeting) throw Error{"it has died"};
    }

    ThreadRanks& all_;
    int rank_;
    Context& ctx_;
    Buffer memory_, elsewhere_;
  };

  /// On the host, unless they share the device under test, each with its thread's own stream.
  explicit ThreadRanks(int size, bool on_device = false)
      : meeting_(size), offers_(size), device_(on_device ? context().device() : Device::host()) {}

  /// Gives each rank's error, or an empty text. Catch's assertions are for the main thread alone.
  std::vector<std::string> run(const std::function<void(Context&, Member&)>& body) {
    std::vector<std::string> errors(offers_.size());
    std::barrier all_done{std::ssize(offers_)};
    ContextOptions options{.check_bounds = true, .threads = 1};
    if (device_.is_gpu() && is_real_gpu()) options.stream = reinterpret_cast<void*>(2);  // NOLINT(*-int-to-ptr)
    std::vector<std::jthread> threads;
    threads.reserve(offers_.size());
    for (int rank = 0; rank < std::ssize(offers_); ++rank)
      threads.emplace_back([&, rank] {
        Context ctx{device_, options};
        Member member{*this, rank, ctx};
        try {
          body(ctx, member);
        } catch (const Error& error) {
          errors[rank] = error.what();
        }
        offers_[rank] = nullptr;
        meeting_.arrive_and_drop();
        all_done.arrive_and_wait();  // others may still write to its memory
      });
    threads.clear();
    return errors;
  }

 private:
  std::barrier<> meeting_;
  std::vector<const void*> offers_;
  Device device_;
};

}  // namespace ferry::test
