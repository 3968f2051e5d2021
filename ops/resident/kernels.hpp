// The resident step: a list of stages that one launch goes through, many times over.
//
// A stage's items are dealt out to the workgroups in turn. Each stage has a flag that counts its finished items, and
// waits for the flags of the stages that it needs. Those come earlier in the list, and every workgroup keeps to its
// order, so the earliest unfinished item can always run.
//
// A flag takes a fence and two trips to memory before the data can even be asked for. So a small result also goes to a
// mirror, in which each value has a tag that names the stage and the step. Its readers poll that, and need no flag.
#pragma once

#include <cstddef>
#include <cstdint>

#include "offload/pass.hpp"
#include "ops/attention/row_job.hpp"
#include "ops/resident/product.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry::resident {

constexpr int kStageBits = 13, kMostStages = 1 << kStageBits, kMostNeeds = 12, kMostHidden = 8192;

enum class Kind {
  // These do something before they wait.
  product,
  route,
  rows,
  any_rows,
  scores,
  select,
  heads,
  turn,
  project_streams,
  join_streams,
  // These wait first.
  attend,
  join,
  draw,
  look_up,
  look_up_blocks,
  pool,
  list,
  gather,
  weigh_streams,
  meeting,
  ending
};

struct Need {
  int stage;
  std::uint32_t items;  // 0 if there is none
};

/// Where an earlier stage's mirror has an input, or null. It is laid out as the input is. A value of 16 bits has its
/// tag above it in one word, and one of 32 in the next word.
struct Mirrored {
  const std::uint32_t* words;
  int stage;
};

struct alignas(16) Stage {
  template <class Body>
  constexpr const Body& as() const {
    return *reinterpret_cast<const Body*>(body);
  }

  Kind kind;
  int items, first_worker;
  int most_workers;  // that share its items
  // Of a product, x and the ids of its matrices. Of `attend`, the queries' start and their rotary end.
  Mirrored inputs[2];
  std::uint32_t* mirror;
  CacheKind cache;  // of `scores` and `attend`
  alignas(16) Need needs[kMostNeeds];
  std::byte body[352];
};

struct Rows {
  RowJob job;
  RowTokens tokens;
  int waves, rounds;  // of a token; and the heads, or pairs of short ones, that each takes in turn
};

/// The scores of an item of top-k.
constexpr int kSegment = 8192;

/// The most heads in an item of ordinary attention, and the rows in one that joins their splits.
constexpr int kMostHeads = 8, kJoinedRows = kWaves / 2;

/// In a history, an id that was drawn after a wrong draft.
constexpr std::int32_t kRejected = -2;

/// What ends a step that has made and verified drafts. The rows of its AdvanceCall are sequences, each with 1 +
/// `drafts` ids, counters and entries of the history. A sequence keeps its ids up to the first that is not the draft in
/// its place.
struct Acceptance {
  /// A sequence's row of `to` becomes the row of `from` that belongs to its last kept id. Strides count 16 bytes.
  struct Carry {
    const void* from;
    void* to;
    int from_stride, to_stride;
    const std::int32_t* rows;  // of `to`, or -1 for none; or null, if they are the sequences' own
  };

  int drafts;                  // or 0, in a step without
  std::int32_t* tokens;        // [1 + drafts, sequences]: the next token, and the drafts
  std::int32_t* lengths;       // [drafts, sequences]: of the steps that make them
  std::int64_t* counters;      // likewise
  const std::int32_t* limits;  // the launch ends once a step would take a sequence past its own
  Carry carries[2];
  int runs;  // of 16 bytes, in a row
};

/// The last stage, if there are several steps. It ends the launch at one of a row's end ids, or once any rank's
/// `request` is not 0.
struct Ending {
  static constexpr int kEndIds = 8;

  AdvanceCall advance;
  const std::int32_t* end_ids;  // [rows, kEndIds]
  const std::uint32_t* request;
  Acceptance acceptance = {};
};

/// Zeros at the start of a launch. The stages' flags follow it.
struct alignas(128) Control {
  static constexpr std::uint32_t kForRanks = 1 << 16;

  std::uint32_t arrivals, workers;
  std::uint32_t failed;   // 1 + the stage whose wait ran out, and kForRanks if that was for other ranks
  std::uint32_t stopped;  // the steps after which `Ending` said so
  alignas(128) std::byte zeros[2 * packed::kWidth];
};
constexpr int kFlagStride = 8;

constexpr int kMostRanks = 8;

/// Every rank has two mailboxes, which exchanges take in turn. In each, every rank has a part with a row for each
/// token. An entry is an f32 under the number of its exchange, whose top bit is set.
struct Peers {
  std::uint64_t* parts[kMostRanks];  // this rank's, in each rank's first mailbox
  const std::uint64_t* own;          // this rank's first mailbox
  int ranks;                         // 0 if there is no exchange
  std::uint32_t row, part;           // their entries
  std::uint32_t before, each;        // the exchanges before this launch, and in a step
  std::uint32_t spared;              // for tests: a wave has no latency unless these bits of a random number are 0
  std::uint32_t latency;             // nanoseconds for which an entry is left alone, where the ranks are pretended
};

/// Nanoseconds modulo 2^32, of one worker in one stage. They are odd, or 0 if it had no item.
struct Stamps {
  std::uint32_t begin, ready, end;
};

/// Tags tell this many steps in a row apart.
constexpr std::uint32_t kEras = 7;
/// What a target may keep on the device for each stage.
constexpr Index kNoteBytes = 512;

}  // namespace ferry::resident

namespace ferry {

struct ResidentCall {
  const resident::Stage* stages;
  int count, steps, workgroups;
  std::uint32_t most_workers;  // the items of a meeting
  std::uint32_t era;           // the steps before this launch, modulo kEras
  std::uint32_t patience;      // looks at a flag or a tag
  resident::Control* control;
  std::uint32_t* flags;
  resident::Stamps* stamps;  // [stages, workgroups], of the last step; or null
  resident::Peers peers;
  std::byte* notes;
  const resident::Stage* unnoted;  // the stages in the host's memory, if the notes are yet to be written
};

FirstUse first_use(const ResidentCall& call);

}  // namespace ferry
