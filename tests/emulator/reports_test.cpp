#include <algorithm>
#include <set>

#include "support/device.hpp"
#include "tests/emulator/faulty_kernels.hpp"

namespace ferry::test {
namespace {

std::vector<double> words_after(Fault fault, int workgroups = 2) {
  Context ctx = context();
  const OnDevice words{ctx, Array{Type::i32, {kFaultyWords}}};
  run(fault, static_cast<std::uint32_t*>(words.data()), workgroups);
  return words.download().values;
}

}  // namespace

TEST_CASE("the emulator names each kind of fault, in any order of waves", "[emulator]") {
  const auto [fault, text] = GENERATE(table<Fault, std::string>({
      {Fault::barrier_in_some_lanes, "divergent barrier: lane 0 is at barrier, but lane 7 has ended"},
      {Fault::barrier_in_some_waves, "divergent barrier: wave 1 waits for wave 0"},
      {Fault::product_after_lanes_end, "idle lanes"},
      {Fault::product_in_a_branch, "idle lanes: lane 0 is at a shuffle"},
      {Fault::shuffle_from_an_ended_lane, "idle lanes: a shuffle reads a lane that has ended"},
      {Fault::unwritten_shared, "read of unwritten shared memory"},
      {Fault::unwritten_half_of_a_word, "read of unwritten shared memory"},
      {Fault::past_shared, "out of bounds: a write of 4 bytes"},
      {Fault::before_shared, "out of bounds: a write of 4 bytes at byte -4 of"},
      {Fault::past_global, "out of bounds: a read of 4 bytes at byte 4096 of an allocation of 4096"},
      {Fault::before_global, "out of bounds: a read of 4 bytes"},
      {Fault::misaligned, "misaligned access"},
      {Fault::read_without_barrier, "with no barrier between"},
      {Fault::write_without_barrier, "with no barrier between"},
      {Fault::exchange_within_a_wave, "with no wave barrier between"},
      {Fault::two_writers, "race: a write of byte 0 of an allocation"},
      {Fault::no_release, "with no release and acquire between"},
      {Fault::no_acquire, "with no release and acquire between"},
      {Fault::store_after_release, "with no release and acquire between"},
      {Fault::flag_never_set, "deadlock"},
  }));
  CAPTURE(fault);
  for (int launch = 0; launch < 2; ++launch) CHECK_THROWS_WITH(words_after(fault), Says(text));
}

TEST_CASE("a copy races with earlier reads, and a report gives the line", "[emulator]") {
  CHECK_THROWS_WITH(words_after(Fault::copy_over_what_is_read),
                    (Says("race") || Says("has not waited")) && Says("faulty_kernels.hip:"));
}

TEST_CASE("what is a fault on one vendor's GPUs alone is reported there", "[emulator]") {
  const bool nvidia = context().info().architecture.starts_with("sm_");
  CHECK_THROWS_WITH(words_after(nvidia ? Fault::copy_of_the_latest_group : Fault::uniform_that_differs),
                    Says(nvidia ? "has not waited for its copy" : "lanes disagree"));
  if (!context().info().architecture.starts_with("gfx1"))  // where copies go through registers
    CHECK_THROWS_WITH(words_after(Fault::copy_not_waited_for), Says("has not waited for its copy"));
  CHECK_NOTHROW(words_after(nvidia ? Fault::uniform_that_differs : Fault::copy_of_the_latest_group));
  if (nvidia) {
    CHECK_NOTHROW(words_after(Fault::other_waves_stores_not_finished));
  } else {
    CHECK_THROWS_WITH(words_after(Fault::other_waves_stores_not_finished), Says("race: a read of byte 8 of"));
  }
}

TEST_CASE("each workgroup in turn is held at its wait, until a reset has hidden what it waits for",
          "[emulator][edge]") {
  int hung = 0;
  for (int launch = 0; launch < 3; ++launch) {
    try {
      words_after(Fault::reset_while_polled, 3);
    } catch (const Error& error) {
      CHECK_THAT(error.what(), Says("deadlock"));
      ++hung;
    }
  }
  CHECK(hung == 2);  // all but the launch that holds the workgroup that resets
}

TEST_CASE("workgroups can wait for each other only while all are resident", "[emulator]") {
  const int units = context().info().compute_units;
  CHECK(words_after(Fault::all_must_be_resident, units)[0] == units);
  CHECK_THROWS_WITH(words_after(Fault::all_must_be_resident, 4 * units + 1), Says("and 1 more cannot start"));
}

TEST_CASE("harmless sharing is not reported", "[emulator]") {
  CHECK(words_after(Fault::same_value_from_all)[0] == 7);
  CHECK_NOTHROW(words_after(Fault::neighbouring_bytes));
  CHECK_NOTHROW(words_after(Fault::uniform_in_a_branch));
}

TEST_CASE("each launch takes waves and workgroups in another order", "[emulator]") {
  std::set<std::vector<double>> orders;
  for (int launch = 0; launch < 5; ++launch) orders.insert(words_after(Fault::record_order, 100));
  CHECK(orders.size() == 5);
  std::set<double> first_waves;
  for (int launch = 0; launch < 40; ++launch) first_waves.insert(words_after(Fault::record_order, 1)[1]);
  CHECK(first_waves.size() == kFaultyWaves);
}

}  // namespace ferry::test
