// Who wrote what. A read that races with a write may see the old value or the new one, and luck picks.
#pragma once
#include <sys/mman.h>

#include <cstdlib>

#include "state.h"

constexpr u64 MOST_SHADOW_BYTES = 3ull << 29, MOST_SAVED_BYTES = 1 << 24, OWN_MAPPING_BYTES = 1 << 22;

// Pages that are never touched cost nothing.
inline u8* zeros(u64 size) {
  if (size < OWN_MAPPING_BYTES) return static_cast<u8*>(std::calloc(size, 1));
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  madvise(mapped, size, MADV_HUGEPAGE);
  return static_cast<u8*>(mapped);
}

inline void release(void* memory, u64 size) {
  if (size < OWN_MAPPING_BYTES) std::free(memory);
  else if (memory) munmap(memory, size);
}

inline u64 cell_bytes(const Region& region, int grain) { return (((region.end - region.base) >> grain) + 1) * sizeof(Cell); }
inline u64 shadow_bytes(const Region& region, int grain) { return cell_bytes(region, grain) + region.end - region.base; }
inline u64 sector_bytes(const Region& region) { return (region.end - region.base) / 32 + 1; }

inline void before_first_write(Launch& launch, Region& region) {
  std::lock_guard<std::mutex> held(launch.lock);
  if (region.is_written) return;
  int grain = region.shadow.grain = launch.setup.global_grain;
  u64 size = region.end - region.begin;
  u8* memory = shadow_bytes(region, grain) <= MOST_SHADOW_BYTES ? zeros(shadow_bytes(region, grain)) : nullptr;
  region.shadow.cells = reinterpret_cast<Cell*>(memory);
  region.shadow.before = memory ? memory + cell_bytes(region, grain) : nullptr;
  if (size <= MOST_SAVED_BYTES && (region.original = static_cast<u8*>(std::malloc(size))))
    std::memcpy(region.original, reinterpret_cast<void*>(region.begin), size);
  launch.tally.unshadowed += !memory;
  launch.tally.unsaved += !region.original;
  region.is_written = true;
}

// A constant size becomes one instruction, and any other a call.
inline void copy(void* to, const void* from, u32 size) {
  switch (size) {
    case 16: std::memcpy(to, from, 16); break;
    case 8: std::memcpy(to, from, 8); break;
    case 4: std::memcpy(to, from, 4); break;
    case 2: std::memcpy(to, from, 2); break;
    default: std::memcpy(to, from, size);
  }
}

inline bool same(const void* left, const void* right, u32 size) {
  switch (size) {
    case 16: return !std::memcmp(left, right, 16);
    case 4: return !std::memcmp(left, right, 4);
    case 2: return !std::memcmp(left, right, 2);
    default: return !std::memcmp(left, right, size);
  }
}

// One lane's access.
struct Touch {
  Block& block;
  const Warp& warp;
  const Step& step;
  int thread;
  Access access;
  Space space;
  u64 address;
  u32 size;
  u8* memory = nullptr;
  const Shadow* shadow = nullptr;
  u64 offset = 0;  // in the shadow

  Event seen(Kind kind) const { return {kind, step.site, block.number - 1, thread, space, access, size, address, -1, -1, -1}; }

  bool is_unwritten(const Cell& cell) const { return space == SHARED && cell.block != block.number; }

  bool races_with(const Cell& cell) const {
    if (!cell.block || !block.launch.setup.checks_races) return false;
    if (cell.block != block.number || cell.in_flight) return true;
    int other = cell.thread / LANES;
    if (cell.thread == thread || (other == warp.index && !block.launch.setup.checks_lanes)) return false;
    return cell.time >= warp.seen[other];
  }

  // Returns whether the other write arrives late.
  __attribute__((noinline)) bool report_race(const Cell& cell) const {
    Event race = seen(RACE);
    race.other_site = cell.site, race.other_block = cell.block - 1, race.other_thread = cell.thread;
    suspect(block.tally, race);
    return block.launch.luck.stale && is_unlucky(block, step);
  }

  // What was read as unwritten may only have been written too late.
  __attribute__((noinline)) void report_early_read(Cell read) const {
    read.block = block.number, read.in_flight = 0;
    if (!races_with(read)) return;
    Event race = seen(RACE);
    race.other_site = step.site, race.other_block = race.block, race.other_thread = thread;
    race.site = read.site, race.thread = read.thread, race.access = LOAD;
    suspect(block.tally, race);
  }

  void read(u8* out, bool is_volatile) const {
    copy(out, memory, size);
    if (!shadow) return;
    u32 piece = std::min(size, 1u << shadow->grain);
    for (u32 at = 0; at < size; at += piece) {
      Cell& cell = shadow->cells[(offset + at) >> shadow->grain];
      if (is_unwritten(cell)) {
        cell.block = ~block.number, cell.time = block.clock, cell.thread = thread, cell.site = step.site;
        suspect(block.tally, seen(UNWRITTEN));
        std::memset(out + at, garbage(block, step), piece);
      } else if (!is_volatile && !cell.unchanged && !cell.swapped && races_with(cell) && report_race(cell)) {
        std::memcpy(out + at, shadow->before + offset + at, piece);
      }
    }
  }

  // `mark` says what kind of write it is.
  void write(const u8* value, Cell mark) const {
    if (!shadow) return copy(memory, value, size);
    u32 piece = 1u << shadow->grain;
    mark.block = block.number, mark.time = block.clock, mark.thread = thread, mark.site = step.site;
    for (u32 at = 0; at < size; at += piece) {
      Cell& cell = shadow->cells[(offset + at) >> shadow->grain];
      u8 *now = memory + at, *before = shadow->before + offset + at;
      bool is_new = is_unwritten(cell), unchanged = !is_new && same(now, value + at, piece);
      bool both_atomic = access == ATOMIC && (cell.added || cell.swapped);
      if (is_new) {
        if (cell.block == ~block.number) report_early_read(cell);
        std::memset(before, garbage(block, step), piece);
      } else if (!unchanged && !both_atomic && races_with(cell) && report_race(cell)) {
        copy(before, value + at, piece);  // it is overwritten by the write that is late
        continue;
      } else {
        copy(before, now, piece);
      }
      copy(now, value + at, piece);
      cell = mark;
      cell.unchanged = unchanged;
    }
  }
};
