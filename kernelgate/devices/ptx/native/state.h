// What the machine holds. The structs down to `Tally` are mirrored in ../machine.py.
#pragma once
#include <atomic>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using s8 = int8_t;

constexpr int LANES = 32;
constexpr u32 ALL = ~0u;
// A generic address says which space it is in by bits that no host address has.
constexpr u64 SHARED_WINDOW = 1ull << 60, LOCAL_WINDOW = 2ull << 60;

// One step for a whole warp. A slot is a register: 64 bits for each lane, of which a step reads those of its type.
struct Step {
  s32 code, guard, negated, d, a, b, c, list, count, x, y, site;
};

struct Span {
  u64 begin, size;
};

struct Setup {
  const Step* steps;
  const s32* lists;
  const u64* constants;  // the first slots
  const Span *regions, *shared;
  s64 step_count, constant_count, slot_count, region_count, shared_count, local_bytes;
  s64 grid[3], block[3];
  s64 global_grain, shared_grain;  // log2 of the narrowest store
  s64 checks_races, checks_lanes;
};

// Choices that a GPU may make either way.
struct Luck {
  s64 reverse;    // warps run from the last to the first
  s64 apart;      // lanes run one by one, in that order, until they wait for each other
  s64 stale;      // a write that races arrives late
  s64 garbage;    // each byte of what was never written
  s64 only_site;  // elsewhere, nothing is late and garbage is 0; -1 for everywhere
};

enum Kind : s64 { NONE, OUT_OF_BOUNDS, MISALIGNED, RACE, UNWRITTEN, ABSENT_LANE, BARRIER, STOP, OVER_BUDGET };
enum Space { GENERIC, GLOBAL, SHARED, LOCAL };
enum Access { LOAD, STORE, ATOMIC };

struct Event {
  s64 kind, site, block, thread, space, access, size;
  u64 address;
  s64 other_site, other_block, other_thread;
};

constexpr int MOST_SUSPICIONS = 8;

struct Tally {
  Event fault;
  Event suspicions[MOST_SUSPICIONS];  // faults only if the results depend on luck
  s64 suspicion_count, work, unshadowed, unsaved;
  s64 sectors, distinct_sectors, requests, uncoalesced, shared_requests, bank_conflicts;
};

// The last write to one grain of memory.
struct Cell {
  u32 block;  // from 1; inverted if shared memory has only been read
  u32 time;
  u16 thread : 10, unchanged : 1, added : 1, swapped : 1, in_flight : 1;
  u16 site;
};

struct Shadow {
  Cell* cells = nullptr;
  u8* before = nullptr;  // what each grain held before that write
  int grain = 0;
};

struct Region {
  u64 begin = 0, end = 0, base = 0;
  std::atomic<bool> is_written{false};
  Shadow shadow;
  u8* original = nullptr;
  u8* sectors = nullptr;  // bit 0: read, bit 1: written
};

struct Launch {
  Setup setup;
  Luck luck;
  Tally tally;
  std::vector<Region> regions;
  std::mutex lock, atomics;
  std::atomic<bool> stopped{false};
  std::atomic<s64> work{0};
};

// The lanes of a warp that are at one step.
struct Group {
  enum State { READY, AT_BARRIER, AT_COLLECTIVE };
  int pc;
  u32 mask;
  State state;
  int last_branch, barrier;
};

struct Copy {
  u32 offset, size, batch;
};

struct Warp {
  u64* slots;
  int index;
  u32 alive;
  std::vector<Group> groups;
  u32 seen[LANES];  // what each warp wrote before this time is ordered before what this one does now
  std::vector<Copy> copies[LANES];
  u32 batches[LANES];
  u64* at(int slot) const { return slots + LANES * slot; }
};

struct Barrier {
  int arrived, expected, votes, pc;
  u32 warps;
};

// One of the host's threads, and the block that it runs.
struct Block {
  Launch& launch;
  Tally tally{};
  u32 number = 0, clock = 0;
  int threads = 0, alive = 0, exit_branch = -1;
  bool is_measured = false;
  std::vector<Warp> warps;
  Barrier barriers[16];
  std::vector<u64> slots;
  std::vector<u8> shared, shared_before, is_shared, local;
  std::vector<Cell> shared_cells;
  Shadow shadow;
  Region* recent = nullptr;
};

#define EACH_LANE(lane, mask) for (u32 left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), true); left_ &= left_ - 1)

template <class To, class From>
inline To as(From from) {
  To to{};
  std::memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline Event event(const Block& block, Kind kind, const Step& step, int thread) {
  return {kind, step.site, block.number - 1, thread, 0, 0, 0, 0, -1, -1, -1};
}

inline void suspect(Tally& tally, const Event& seen) {
  for (int at = 0; at < tally.suspicion_count; ++at)
    if (tally.suspicions[at].kind == seen.kind && tally.suspicions[at].site == seen.site) return;
  if (tally.suspicion_count < MOST_SUSPICIONS) tally.suspicions[tally.suspicion_count++] = seen;
}

inline bool is_unlucky(const Block& block, const Step& step) {
  return block.launch.luck.only_site < 0 || block.launch.luck.only_site == step.site;
}

inline u8 garbage(const Block& block, const Step& step) { return is_unlucky(block, step) ? block.launch.luck.garbage : 0; }
