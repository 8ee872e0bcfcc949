// Loads, stores, atomics and asynchronous copies, and what they would cost on a GPU.
#pragma once
#include <algorithm>

#include "arithmetic.h"
#include "shadow.h"

// Of these steps, a is the address and c its offset. The list holds the values, each of x bytes. y holds these.
constexpr int SPACE_BITS = 3, SIGNED = 4, VOLATILE = 8, ADDS = 16, IN_FLIGHT = 32, OPERATION_SHIFT = 8;

inline Region* region_of(Block& block, u64 address, u32 size) {
  Region* recent = block.recent;
  if (recent && recent->begin <= address && address + size <= recent->end) return recent;
  for (Region& region : block.launch.regions)
    if (region.begin <= address && address < region.end && address + size <= region.end) return block.recent = &region;
  return nullptr;
}

// The accesses of one warp in one step.
struct Request {
  Block& block;
  Warp& warp;
  const Step& step;
  Access access;
  u32 size;
  u64 sectors[LANES];
  u32 words[LANES], shared_lanes = 0;
  int sector_count = 0, global_lanes = 0;
  bool is_sorted = true;

  Request(Block& block, Warp& warp, const Step& step, Access access, u32 size)
      : block(block), warp(warp), step(step), access(access), size(size) {}

  // Throws the fault. A load between two shared arrays gets no memory: a GPU would read something, and go on.
  __attribute__((always_inline)) Touch find(int lane) {
    u64 address = warp.at(step.a)[lane] + step.c;
    Space space = Space(step.y & SPACE_BITS);
    if (space == GENERIC) space = address >> 60 == 1 ? SHARED : address >> 60 == 2 ? LOCAL : GLOBAL;
    if (space != GLOBAL) address = u32(address);
    Touch touch{block, warp, step, warp.index * LANES + lane, access, space, address, size};
    if (space == GLOBAL) {
      Region* region = region_of(block, address, size);
      if (!region) throw touch.seen(OUT_OF_BOUNDS);
      if (access != LOAD && !region->is_written) before_first_write(block.launch, *region);
      touch.memory = reinterpret_cast<u8*>(address), touch.offset = address - region->base;
      touch.shadow = region->is_written && region->shadow.cells ? &region->shadow : nullptr;
      count_sector(*region, address);
    } else if (space == SHARED) {
      bool is_near = address + size <= block.shared.size();
      if (is_near && block.is_shared[address] && block.is_shared[address + size - 1])
        touch.memory = &block.shared[address], touch.shadow = &block.shadow, touch.offset = address;
      else if (is_near && access == LOAD) suspect(block.tally, touch.seen(OUT_OF_BOUNDS));
      else throw touch.seen(OUT_OF_BOUNDS);
      words[lane] = address / 4, shared_lanes |= 1u << lane;
    } else {
      u64 frame = block.launch.setup.local_bytes;
      if (address + size > frame) throw touch.seen(OUT_OF_BOUNDS);
      touch.memory = &block.local[touch.thread * frame + address];
    }
    if (address & (size - 1)) throw touch.seen(MISALIGNED);
    return touch;
  }

  // The usual access: a whole warp's, to one stretch of global memory that the launch has not written yet.
  Region* find_fresh_stretch(u32 mask, u64& start) {
    const u64* addresses = warp.at(step.a);
    u64 gaps = 0;
    for (u64 lane = 0; lane < LANES; ++lane) gaps |= addresses[lane] ^ (addresses[0] + lane * size);
    start = addresses[0] + step.c;
    bool is_stretch = mask == ALL && !gaps && (step.y & SPACE_BITS) == GLOBAL && !(start & (size - 1));
    Region* region = is_stretch ? region_of(block, start, LANES * size) : nullptr;
    if (!region || (access != LOAD && !region->is_written)) return nullptr;
    if (const Shadow& shadow = region->shadow; region->is_written) {
      if (!shadow.cells) return nullptr;
      u64 first = (start - region->base) >> shadow.grain, last = (start + LANES * size - 1 - region->base) >> shadow.grain;
      // The page is touched by a write first. A read would map the page of zeros, and the write fault again.
      if (access != LOAD) __atomic_fetch_or(&shadow.cells[last].block, 0, __ATOMIC_RELAXED);
      for (u64 at = first; at <= last; ++at) gaps |= shadow.cells[at].block;
      if (gaps) return nullptr;
    }
    for (u64 sector = start / 32; sector <= (start + LANES * size - 1) / 32; ++sector) mark_sector(*region, 32 * sector), ++sector_count;
    global_lanes = LANES;
    return region;
  }

  void count_sector(Region& region, u64 address) {
    u64 sector = address / 32;
    ++global_lanes;
    if (sector_count && sectors[sector_count - 1] == sector) return;
    is_sorted &= !sector_count || sectors[sector_count - 1] < sector;
    sectors[sector_count++] = sector;
    mark_sector(region, address);
  }

  void mark_sector(Region& region, u64 address) {
    if (!region.sectors) return;
    u8 *seen = region.sectors + (address - region.base) / 32, bit = access == LOAD ? 1 : 2;
    if (!(*seen & bit)) *seen |= bit, ++block.tally.distinct_sectors;
  }

  void finish() {
    Tally& tally = block.tally;
    tally.work += 16 + size;
    if (!is_sorted) {
      std::sort(sectors, sectors + sector_count);
      sector_count = std::unique(sectors, sectors + sector_count) - sectors;
    }
    tally.sectors += sector_count, tally.requests += global_lanes > 0;
    tally.uncoalesced += sector_count > 2 * int((global_lanes * size + 31) / 32);
    if (shared_lanes && block.is_measured) count_conflicts();
  }

  // Shared memory serves 128 bytes at a time, and one word from each of its 32 banks.
  void count_conflicts() {
    int together = LANES / std::max(1u, size / 4), worst = 1;
    for (int first = 0; first < LANES; first += together) {
      u8 turns[LANES] = {};
      EACH_LANE(lane, shared_lanes & (ALL >> (LANES - together)) << first) {
        bool is_repeat = false;
        EACH_LANE(other, shared_lanes & ((1u << lane) - (1u << first))) is_repeat |= words[other] == words[lane];
        worst = std::max<int>(worst, turns[words[lane] % 32] += !is_repeat);
      }
    }
    ++block.tally.shared_requests, block.tally.bank_conflicts += worst > 1;
  }
};

template <class T>
void load_as(Block& block, Warp& warp, const Step& step, u32 mask) {
  const s32* slots = block.launch.setup.lists + step.list;
  Request request(block, warp, step, LOAD, sizeof(T) * step.count);
  if (u64 start; !(step.y & SIGNED) && request.find_fresh_stretch(mask, start)) {
    const T* values = reinterpret_cast<T*>(start);
    for (int at = 0, count = step.count; at < count; ++at) {
      u64* slot = warp.at(slots[at]);
      for (int lane = 0; lane < LANES; ++lane) slot[lane] = values[lane * count + at];
    }
    return request.finish();
  }
  EACH_LANE(lane, mask) {
    T values[32 / sizeof(T)];
    Touch touch = request.find(lane);
    if (touch.memory) touch.read(reinterpret_cast<u8*>(values), step.y & VOLATILE);
    else std::memset(values, garbage(block, step), sizeof values);
    for (int at = 0; at < step.count; ++at)
      warp.at(slots[at])[lane] = step.y & SIGNED ? u64(s64(std::make_signed_t<T>(values[at]))) : u64(values[at]);
  }
  request.finish();
}

template <class T>
void store_as(Block& block, Warp& warp, const Step& step, u32 mask) {
  const s32* slots = block.launch.setup.lists + step.list;
  Request request(block, warp, step, STORE, sizeof(T) * step.count);
  Cell mark{};
  mark.in_flight = bool(step.y & IN_FLIGHT);
  u64 start;
  if (Region* region = request.find_fresh_stretch(mask, start)) {
    const u64 grain = region->shadow.grain, size = request.size, first = warp.index * LANES, count = step.count;
    Cell* cells = region->shadow.cells + ((start - region->base) >> grain);
    u8 *memory = reinterpret_cast<u8*>(start), *before = region->shadow.before + (start - region->base);
    T values[LANES * 32 / sizeof(T)];
    for (u64 at = 0; at < count; ++at) {
      const u64* slot = warp.at(slots[at]);
      for (u64 lane = 0; lane < LANES; ++lane) values[lane * count + at] = slot[lane];
    }
    const u32 number = block.number, time = block.clock;
    const u16 site = step.site;
    for (u64 at = 0; at < LANES * size; at += 1 << grain) {
      bool unchanged = same(memory + at, reinterpret_cast<u8*>(values) + at, 1 << grain);
      cells[at >> grain] = {number, time, u16(first + (at >> __builtin_ctz(size))), unchanged, 0, 0, 0, site};
    }
    std::memcpy(before, memory, LANES * size);
    std::memcpy(memory, values, LANES * size);
    return request.finish();
  }
  EACH_LANE(lane, mask) {
    T values[32 / sizeof(T)];
    for (int at = 0; at < step.count; ++at) values[at] = warp.at(slots[at])[lane];
    Touch touch = request.find(lane);
    touch.write(reinterpret_cast<u8*>(values), mark);
    if (mark.in_flight) warp.copies[lane].push_back({u32(touch.offset), touch.size, warp.batches[lane]});
  }
  request.finish();
}

inline void load(Block& block, Warp& warp, const Step& step, u32 mask) {
  (step.x == 4 ? load_as<u32> : step.x == 2 ? load_as<u16> : step.x == 8 ? load_as<u64> : load_as<u8>)(block, warp, step, mask);
}

inline void store(Block& block, Warp& warp, const Step& step, u32 mask) {
  (step.x == 4 ? store_as<u32> : step.x == 2 ? store_as<u16> : step.x == 8 ? store_as<u64> : store_as<u8>)(block, warp, step, mask);
}

// The copies of all but the x latest batches land.
inline void wait_for_copies(Block& block, Warp& warp, const Step& step, u32 mask) {
  EACH_LANE(lane, mask) {
    std::vector<Copy>& copies = warp.copies[lane];
    auto open = copies.begin();
    for (; open != copies.end() && open->batch + step.x < warp.batches[lane]; ++open)
      for (u32 at = 0; at < open->size; at += 1u << block.shadow.grain) {
        Cell& cell = block.shadow.cells[(open->offset + at) >> block.shadow.grain];
        cell.in_flight = 0, cell.time = block.clock;
      }
    copies.erase(copies.begin(), open);
  }
}

template <class F>
u64 halves(u64 old, u64 value, u32 size, double (*combine)(double, double)) {
  u64 out = 0;
  for (u32 shift = 0; shift < 8 * size; shift += 16)
    out |= F::narrowed(combine(F::widened(old >> shift), F::widened(value >> shift)), NEAREST) << shift;
  return out;
}

struct Update {
  const char* name;
  u64 (*apply)(u64 old, u64 value, u64 other, u32 size);
};

#define UPDATE(name, expression) {name, [](u64 old, u64 value, u64 other, u32 size) -> u64 { return expression; }}
#define AS(T, expression) [](T a, T b) { return to_slot(T(expression)); }(from_slot<T>(old), from_slot<T>(value))
#define HALVES(name, expression)                                                                          \
  UPDATE(name ".f16", halves<F16>(old, value, size, [](double a, double b) { return expression; })),      \
  UPDATE(name ".bf16", halves<BF16>(old, value, size, [](double a, double b) { return expression; }))
#define EXTREMES(T) UPDATE("min." #T, AS(T, std::min(a, b))), UPDATE("max." #T, AS(T, std::max(a, b)))

const Update UPDATES[] = {
    UPDATE("add", old + value), UPDATE("and", old & value), UPDATE("or", old | value), UPDATE("xor", old ^ value),
    UPDATE("exch", value), UPDATE("cas", (old ^ value) << (64 - 8 * size) ? old : other),
    UPDATE("inc", AS(u32, a >= b ? 0 : a + 1)), UPDATE("dec", AS(u32, a == 0 || a > b ? b : a - 1)),
    EXTREMES(s32), EXTREMES(u32), EXTREMES(s64), EXTREMES(u64),
    UPDATE("add.f32", AS(float, flushed<true>(flushed<true>(a) + flushed<true>(b)))), UPDATE("add.f64", AS(double, a + b)),
    HALVES("add", a + b), HALVES("min", extreme<false>(a, b, false)), HALVES("max", extreme<true>(a, b, false)),
};

// The list holds the operand, and the new value of a swap.
inline void update(Block& block, Warp& warp, const Step& step, u32 mask) {
  const s32* slots = block.launch.setup.lists + step.list;
  Request request(block, warp, step, ATOMIC, step.x);
  Cell mark{};
  mark.added = bool(step.y & ADDS), mark.swapped = !mark.added;
  std::lock_guard<std::mutex> held(block.launch.atomics);
  EACH_LANE(lane, mask) {
    Touch touch = request.find(lane);
    u64 old[2] = {}, value[2];
    touch.read(reinterpret_cast<u8*>(old), true);
    value[0] = UPDATES[step.y >> OPERATION_SHIFT].apply(old[0], warp.at(slots[0])[lane], warp.at(slots[1])[lane], step.x);
    touch.write(reinterpret_cast<u8*>(value), mark);
    warp.at(step.d)[lane] = old[0];
  }
  request.finish();
}
