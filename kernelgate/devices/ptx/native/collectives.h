// Steps in which the lanes of a warp work together.
#pragma once
#include "state.h"

inline u32 lanes_where(const u64* predicate) {
  u32 mask = 0;
  for (u32 lane = 0; lane < LANES; ++lane) mask |= u32(predicate[lane] & 1) << lane;
  return mask;
}

// Each lane reads a from the lane that b names.
inline void shuffle(Block& block, Warp& warp, const Step& step, u32 mask, u64* out) {
  EACH_LANE(lane, mask) {
    int from = warp.at(step.b)[lane] % LANES;
    out[lane] = warp.at(step.a)[from];
    if (mask >> from & 1) continue;
    Event absent = event(block, ABSENT_LANE, step, warp.index * LANES + lane);
    absent.other_thread = warp.index * LANES + from;
    suspect(block.tally, absent);
    out[lane] = garbage(block, step) * 0x01010101u;
  }
}

// As a shuffle, among all the slots of the list.
inline void gather(Block& block, Warp& warp, const Step& step, u64* out) {
  const s32* slots = block.launch.setup.lists + step.list;
  const u64* from = warp.at(step.a);
  for (int lane = 0; lane < LANES; ++lane) out[lane] = warp.at(slots[from[lane] / LANES])[from[lane] % LANES];
}

// The lanes whose a equals this lane's.
inline void match(Warp& warp, const Step& step, u32 mask, u64* out) {
  const u64* values = warp.at(step.a);
  EACH_LANE(lane, mask) {
    out[lane] = 0;
    EACH_LANE(other, mask) out[lane] |= u64(values[other] == values[lane]) << other;
  }
}

// Of the lanes in b, with one of the atomics' operations.
template <class Apply>
inline void reduce(Warp& warp, const Step& step, u32 mask, u64* out, Apply apply) {
  const u64* values = warp.at(step.a);
  EACH_LANE(lane, mask) {
    out[lane] = values[lane];
    EACH_LANE(other, mask & warp.at(step.b)[lane] & ~(1u << lane)) out[lane] = apply(out[lane], values[other], 0, 4);
  }
}

// D = A B + C in float64. The three lie in one array, in that order and by rows. The list holds pairs of a slot and
// the places of its values: x pairs to read, and then those to write. y holds the sizes, a byte each.
inline void multiply(Block& block, Warp& warp, const Step& step) {
  constexpr int MOST_ELEMENTS = 1024, WIDTH = 8;
  double all[MOST_ELEMENTS];
  const s32* pairs = block.launch.setup.lists + step.list;
  int m = step.y & 255, n = step.y >> 8 & 255, k = step.y >> 16;
  for (int pair = 0; pair < step.x; ++pair) {
    const u64 *values = warp.at(pairs[2 * pair]), *places = warp.at(pairs[2 * pair + 1]);
    for (int lane = 0; lane < LANES; ++lane) all[places[lane]] = as<double>(values[lane]);
  }
  using Row = double __attribute__((vector_size(8 * WIDTH), aligned(8)));
  double *a = all, *b = a + m * k, *c = b + k * n;
  for (int row = 0; row < m; row += 4)
    for (int column = 0; column < n; column += WIDTH) {
      Row sums[4] = {};
      for (int inner = 0; inner < k; ++inner)
        for (int at = 0; at < 4; ++at) sums[at] += a[(row + at) * k + inner] * *reinterpret_cast<Row*>(b + inner * n + column);
      for (int at = 0; at < 4; ++at) *reinterpret_cast<Row*>(c + (row + at) * n + column) += sums[at];
    }
  for (int pair = step.x; pair < step.count / 2; ++pair) {
    u64 *values = warp.at(pairs[2 * pair]), *places = warp.at(pairs[2 * pair + 1]);
    for (int lane = 0; lane < LANES; ++lane) values[lane] = as<u64>(all[places[lane]]);
  }
  block.tally.work += m * n * k / 32;
}
