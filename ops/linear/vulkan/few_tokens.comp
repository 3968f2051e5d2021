// A product that streams its weights once for up to four tokens. A thread keeps a piece of x, and passes over those 32
// columns of many rows, kRows at a time. A team has all columns of its rows, in kGroups groups of kLanes threads.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/deviation.glsl"
#include "ops/linear/vulkan/product.glsl"

#include "ops/linear/vulkan/digits.glsl"

layout(constant_id = 18) const int kRows = 4;
layout(constant_id = 19) const int kLanes = 32;
layout(constant_id = 20) const int kGroups = 4;
layout(constant_id = 21) const int kMostPasses = 16;
layout(constant_id = 22) const bool kDots = false;

const int kSums = kRows * kTokens;  // a power of two, and at most kLanes
const int kTeamThreads = kGroups * kLanes, kTeams = kThreads / kTeamThreads;
const bool kNormed = (kTraits & kHasNorm) != 0;

shared float of_groups[kMostPasses * kTeams * kSums * kGroups], squares[kTokens * kGroups];

mat4 x[kTokens][2];
Digits digits[kTokens];
float sums[kSums], own_squares[kTokens];

float dot_sixteen(mat4 w, mat4 x) { return dot(w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3], vec4(1)); }

// With a norm, x gets its gain here, and the sums its factor at the end.
void fetch_x(int t, Tile tile, int piece) {
  own_squares[t] = 0;
  [[unroll]] for (int second = 0; second < 2; ++second) {
    const mat4 own = sixteen_of(kXType, x_of(tile, token_at(tile, t, false)), piece, second, a.w.columns);
    if (kNormed) own_squares[t] += dot_sixteen(own, own);
    x[t][second] = kNormed ? matrixCompMult(own, sixteen_of(kXType, a.gain, piece, second, a.w.columns)) : own;
  }
}

void add_squares(int t, bool is_there, bool is_first) {
  const float sum = sum_across(is_there ? own_squares[t] : 0, kLanes);
  const int at = t * kGroups + thread() / kLanes;
  if (thread() < kTeamThreads && thread() % kLanes == 0) squares[at] = is_first ? sum : squares[at] + sum;
}

// A pass's rows. They are fetched a turn of the loop before they are used, lest the compiler fetch them one by one.
Packed packed_rows[kRows];
Fetched other_rows[2 * kRows];

void fetch_row(int r, Tile tile, int team, int turn, int piece) {
  const int first = team * kRows, later = turn * kTeams * kRows;
  if (kType >= kFirstGguf) {
    const int left = max(a.w.rows - 1 - (tile.first_row + first >> int(kGated)), 0);
    packed_rows[r] = fetch_packed(row_at(tile, first + (kGated ? r & 1 : 0)).values +
                                      Address(uint(min(later + r >> int(kGated), left))) * uint(a.w.row_stride),
                                  piece);
  } else {
    [[unroll]] for (int second = 0; second < 2; ++second)
      other_rows[2 * r + second] = fetch_weights(a.w, row_at(tile, first + later + r), piece, second);
  }
}

void multiply_row(int r, int piece) {
  Run runs[2];
  mat4 w[2];
  [[unroll]] for (int second = 0; second < 2; ++second) {
    if (kType >= kFirstGguf) runs[second] = run_of(packed_rows[r], piece, second);
    if (!kDots) w[second] = widen(kType >= kFirstGguf ? as_fetched(runs[second]) : other_rows[2 * r + second], 1);
  }
  [[unroll]] for (int t = 0; t < kTokens; ++t)
    sums[t * kRows + r] =
        kDots ? dot_piece(runs[0], runs[1], digits[t]) : dot_sixteen(w[0], x[t][0]) + dot_sixteen(w[1], x[t][1]);
}

// Two neighbours each take on one of two sums.
void swap_sums(int s, int step) {
  const bool is_upper = (lane() & step) != 0;
  const float lower = sums[s], upper = sums[(s + step) % kSums];
  sums[s] = (is_upper ? upper : lower) + subgroupShuffleXor(is_upper ? lower : upper, step);
}

// Gives the sum of the lane's number, modulo kSums.
float sum_over_group() {
  FERRY_REPEAT_4(s, kSums / 2, swap_sums(2 * s, 1))
  if (kSums >= 4) swap_sums(0, 2);
  if (kSums == 8) swap_sums(4 % kSums, 2), swap_sums(0, 4);
  FERRY_STEPS(step, kSums, kLanes, sums[0] += subgroupShuffleXor(sums[0], step))
  return sums[0];
}

void main() {
  const int team = thread() / kTeamThreads, place = thread() - team * kTeamThreads;
  const Tile tile = find_tile(a.passes * kTeams * kRows, false);
  [[dont_unroll]] for (int first = 0; first < tile.end; first += kTeamThreads) {
    const int piece = min(first + place, tile.end - 1);
    const bool is_there = first + place < tile.end;
    [[unroll]] for (int t = 0; t < kTokens; ++t)
      fetch_x(t, tile, piece);
    [[unroll]] for (int r = 0; r < kRows; ++r)
      fetch_row(r, tile, team, 0, piece);
    if (first == 0) load_table(a.w.table);
    [[unroll]] for (int t = 0; t < (kDots ? kTokens : 0); ++t)
      digits[t] = digits_of(x[t]);
    FERRY_REPEAT_4(t, kTokens, if (kNormed) add_squares(t, is_there, first == 0))
    [[dont_unroll]] for (int turn = 1, pass = team; turn <= a.passes; ++turn, pass += kTeams) {
      [[unroll]] for (int r = 0; r < kRows; ++r)
        multiply_row(r, piece), fetch_row(r, tile, team, min(turn, a.passes - 1), piece);
      [[unroll]] for (int s = 0; s < kSums; ++s)
        sums[s] = is_there ? sums[s] : 0;
      const float sum = sum_over_group();
      const int at = (pass * kSums + place % kLanes) * kGroups + place / kLanes;
      if (place % kLanes < kSums) of_groups[at] = first == 0 ? sum : of_groups[at] + sum;
    }
  }
  barrier();

  [[dont_unroll]] for (int s = 2 * thread(); s < a.passes * kTeams * kSums; s += 2 * kThreads) {
    const int t = s % kSums / kRows;
    if (t >= tile.count) continue;
    vec3 both = vec3(0);  // and the squares
    [[unroll]] for (int g = 0; g < kGroups; ++g)
      both +=
          vec3(of_groups[s * kGroups + g], of_groups[(s + 1) * kGroups + g], kNormed ? squares[t * kGroups + g] : 0);
    if (kNormed) both *= isinf(both.z) ? kNan : inverse_deviation(both.z / a.w.columns, a.eps, 1);
    finish(tile, tile.first + t, s / kSums * kRows + s % kRows, tile.end > 0 ? both.xy : vec2(0));
  }
}
