// What ../machine.py calls: a launch is opened, its blocks are run, and it may be undone to run with other luck.
#include <string>
#include <thread>

#include "blocks.h"

namespace {

constexpr int MEASURED_BLOCKS = 4;  // for bank conflicts, by each thread of the host

// Slots 3 to 5 hold each thread's index, and 6 its warp's.
void furnish(Block& block) {
  const Setup& setup = block.launch.setup;
  block.threads = setup.block[0] * setup.block[1] * setup.block[2];
  block.warps.resize((block.threads + LANES - 1) / LANES);
  block.slots.resize((block.warps.size() * setup.slot_count + 1) * LANES);
  u64* aligned = block.slots.data() + -reinterpret_cast<u64>(block.slots.data()) % 64 / 8;
  for (size_t at = 0; at < block.warps.size(); ++at) {
    Warp& warp = block.warps[at];
    warp.index = at, warp.slots = aligned + at * setup.slot_count * LANES;
    std::memcpy(warp.slots, setup.constants, setup.constant_count * LANES * sizeof(u64));
    for (s64 lane = 0, thread = at * LANES; lane < LANES; ++lane, ++thread) {
      warp.at(3)[lane] = thread % setup.block[0], warp.at(4)[lane] = thread / setup.block[0] % setup.block[1];
      warp.at(5)[lane] = thread / setup.block[0] / setup.block[1], warp.at(6)[lane] = at;
    }
  }
  block.local.resize(block.threads * setup.local_bytes);
  for (const Span* array = setup.shared; array < setup.shared + setup.shared_count; ++array) {
    block.is_shared.resize(array->begin);
    block.is_shared.resize(array->begin + array->size, 1);
  }
  size_t size = block.is_shared.size();
  block.shared.resize(size), block.shared_before.resize(size), block.shared_cells.resize((size >> setup.shared_grain) + 1);
  block.shadow = {block.shared_cells.data(), block.shared_before.data(), int(setup.shared_grain)};
}

void work(Launch& launch, const s64* numbers, s64 count, std::atomic<s64>& taken, s64 budget) {
  Block block{launch};
  furnish(block);
  try {
    for (s64 at, done = 0; !launch.stopped && (at = taken++) < count; ++done) {
      block.is_measured = done < MEASURED_BLOCKS;
      run_block(block, numbers[at], budget);
    }
  } catch (const Event& fault) {
    if (!launch.stopped.exchange(true)) launch.tally.fault = fault;
  }
  std::lock_guard<std::mutex> held(launch.lock);
  Tally &all = launch.tally, &own = block.tally;
  for (int at = 0; at < own.suspicion_count; ++at) suspect(all, own.suspicions[at]);
  all.work = launch.work += own.work;
  all.sectors += own.sectors, all.distinct_sectors += own.distinct_sectors;
  all.requests += own.requests, all.uncoalesced += own.uncoalesced;
  all.shared_requests += own.shared_requests, all.bank_conflicts += own.bank_conflicts;
}

}  // namespace

extern "C" {

// The steps by their codes, then a blank line, then the atomics' operations.
const char* kg_names() {
#define NAME(name) #name "\n"
  static std::string names;
  names = CONTROLS(NAME);
  for (const Named& each : COMPUTED) names += std::string(each.name) + "\n";
  for (const Update& each : UPDATES) names += "\n" + std::string(each.name);
  return names.c_str();
}

Launch* kg_open(const Setup* setup, const Luck* luck) {
  Launch* launch = new Launch{*setup, *luck, {}, std::vector<Region>(setup->region_count)};
  for (s64 at = 0; at < setup->region_count; ++at) {
    Region& region = launch->regions[at];
    region.begin = setup->regions[at].begin, region.end = region.begin + setup->regions[at].size;
    region.base = region.begin & ~31ull, region.sectors = sector_bytes(region) <= MOST_SHADOW_BYTES ? zeros(sector_bytes(region)) : nullptr;
  }
  return launch;
}

// It stops once the launch as a whole has done more work than the budget.
const Tally* kg_run(Launch* launch, const s64* numbers, s64 count, s64 threads, s64 budget) {
  std::atomic<s64> taken{0};
  std::vector<std::thread> others;
  for (s64 at = 1; at < std::min(threads, count); ++at) others.emplace_back([&] { work(*launch, numbers, count, taken, budget); });
  work(*launch, numbers, count, taken, budget);
  for (std::thread& other : others) other.join();
  return &launch->tally;
}

// Of every byte that the launch has changed, and its place.
u64 kg_digest(Launch* launch) {
  u64 digest = 0;
  for (Region& region : launch->regions)
    for (u64 at = region.begin; region.original && at < region.end; ++at)
      if (u8 now = *reinterpret_cast<u8*>(at); now != region.original[at - region.begin])
        digest = (digest ^ digest >> 29 ^ at << 8 ^ now) * 0x9e3779b97f4a7c15;
  return digest;
}

// Sets the flags of the elements that have been stored to, and returns whether that could be told.
s64 kg_stored(Launch* launch, s64 index, u64 first, u64 element_bytes, u64 count, u8* flags) {
  Region& region = launch->regions[index];
  if (!region.shadow.cells) return 0;
  for (u64 at = 0; at < count; ++at) {
    u64 address = first + at * element_bytes;
    if (address < region.begin || address >= region.end) continue;
    const Cell& cell = region.shadow.cells[(address - region.base) >> region.shadow.grain];
    if (cell.added || cell.swapped) return 0;
    flags[at] = cell.block != 0;
  }
  return 1;
}

void kg_close(Launch* launch, s64 undo) {
  for (Region& region : launch->regions) {
    if (undo && region.original) std::memcpy(reinterpret_cast<void*>(region.begin), region.original, region.end - region.begin);
    std::free(region.original);
    release(region.shadow.cells, shadow_bytes(region, region.shadow.grain));
    release(region.sectors, sector_bytes(region));
  }
  delete launch;
}
}
