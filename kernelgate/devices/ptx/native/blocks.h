// Running one block. A warp runs until it must wait. Lanes that part meet again because the earliest step goes first.
#pragma once
#include <cfenv>

#include "collectives.h"
#include "memory.h"

#define CONTROLS(X) \
  X(branch) X(exit) X(stop) X(barrier) X(converge) X(load) X(store) X(update) X(commit) X(wait) \
  X(active) X(ballot) X(shuffle) X(gather) X(match) X(reduce) X(multiply)
#define CODE(name) CODE_##name,
enum Code { CONTROLS(CODE) FIRST_COMPUTED };

constexpr int ROUNDINGS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
constexpr int POLLS_IN_A_TURN = 64, WORK_BETWEEN_LOOKS = 1 << 16;
// A barrier's x.
constexpr int WAITS = 1, ONE_LINE = 2;

inline bool reaches(const Setup& setup, int from, int to) {
  std::vector<bool> seen(setup.step_count);
  for (std::vector<int> open{from}; !open.empty();) {
    int pc = open.back();
    for (open.pop_back(); pc < setup.step_count && !seen[pc]; ++pc) {
      const Step& step = setup.steps[pc];
      seen[pc] = true;
      if (step.code == CODE_branch) open.push_back(step.x);
      if (step.guard < 0 && step.code <= CODE_stop) break;
    }
  }
  return seen[to];
}

inline Event at_barrier(const Block& block, int pc, int thread, int other_pc) {
  const Step* steps = block.launch.setup.steps;
  Event stuck = event(block, BARRIER, steps[pc], thread);
  stuck.other_site = other_pc < 0 ? -1 : steps[other_pc].site;
  return stuck;
}

// Threads that have returned count as arrived. Those that went round the barrier, to what follows it, do not.
inline void release_if_due(Block& block, int number) {
  Barrier& barrier = block.barriers[number];
  const Setup& setup = block.launch.setup;
  if (!barrier.warps || barrier.arrived < (barrier.expected ? barrier.expected : block.alive)) return;
  if (int past = block.exit_branch; past > barrier.pc && !barrier.expected && setup.steps[barrier.pc].x & ONE_LINE)
    if (reaches(setup, barrier.pc, past) && !reaches(setup, past, barrier.pc)) throw at_barrier(block, barrier.pc, -1, -1);
  block.exit_branch = -1, ++block.clock;
  u32 seen[LANES] = {}, members = barrier.expected ? barrier.warps : ALL;
  for (Warp& warp : block.warps)
    if (members != ALL && members >> warp.index & 1)
      for (int other = 0; other < LANES; ++other) seen[other] = std::max(seen[other], warp.seen[other]);
  EACH_LANE(member, members) seen[member] = block.clock;
  for (Warp& warp : block.warps)
    for (Group& group : warp.groups) {
      if (group.state != Group::AT_BARRIER || group.barrier != number) continue;
      std::memcpy(warp.seen, seen, sizeof seen);
      const Step& step = setup.steps[group.pc++];
      if (step.d >= 0) EACH_LANE(lane, group.mask) warp.at(step.d)[lane] = barrier.votes;
      group.state = Group::READY;
    }
  barrier = {};
}

// a names the barrier, b is the number of threads or 0, and c is each one's vote.
inline void arrive(Block& block, Warp& warp, const Step& step, Group group) {
  int lane = __builtin_ctz(group.mask), number = group.barrier = warp.at(step.a)[lane] % 16;
  Barrier& barrier = block.barriers[number];
  barrier.expected = u32(warp.at(step.b)[lane]);
  if (barrier.warps && !barrier.expected && step.x & ONE_LINE && block.launch.setup.steps[barrier.pc].site != step.site)
    throw at_barrier(block, group.pc, warp.index * LANES + lane, barrier.pc);
  barrier.arrived += barrier.expected && group.mask == warp.alive ? LANES : __builtin_popcount(group.mask);
  barrier.votes += __builtin_popcount(lanes_where(warp.at(step.c)) & group.mask);
  barrier.warps |= 1u << warp.index, barrier.pc = group.pc;
  if (step.x & WAITS) group.state = Group::AT_BARRIER;
  else ++group.pc;
  warp.groups.push_back(group);
  release_if_due(block, number);
}

inline void leave(Block& block, Warp& warp, const Group& group, u32 mask) {
  warp.alive &= ~mask, block.alive -= __builtin_popcount(mask);
  block.exit_branch = std::max(block.exit_branch, group.last_branch);
  for (Group& other : warp.groups)
    if (other.state == Group::AT_COLLECTIVE) other.state = Group::READY;
  for (int number = 0; number < 16; ++number) release_if_due(block, number);
}

inline void charge(Block& block, s64 budget, const Step& step) {
  Launch& launch = block.launch;
  s64 spent = launch.work += block.tally.work;
  block.tally.work = 0;
  if (launch.stopped || spent > budget) throw event(block, OVER_BUDGET, step, 0);
}

inline u32 leading_lane(const Luck& luck, u32 mask) { return luck.reverse ? 1u << (31 - __builtin_clz(mask)) : mask & -mask; }

// Until the group waits, parts, or passes `next`. Returns false if it is waiting for memory to change.
inline bool advance(Block& block, Warp& warp, Group group, int next, s64 budget) {
  const Step* steps = block.launch.setup.steps;
  alignas(64) u64 scratch[LANES];
  auto park = [&](int pc, u32 mask, Group::State state = Group::READY) {
    if (mask) warp.groups.push_back({pc, mask, state, group.last_branch, 0});
    return true;
  };
  for (int polls = 0; group.pc < next; ++group.pc) {
    const Step& step = steps[group.pc];
    u32 mask = step.guard < 0 ? group.mask : group.mask & (lanes_where(warp.at(step.guard)) ^ -step.negated);
    ++block.tally.work;
    if (step.code >= FIRST_COMPUTED) {
      if (!mask) continue;
      bool is_whole = mask == warp.alive;
      if (step.y) std::fesetround(ROUNDINGS[step.y]);
      u64* out = is_whole ? warp.at(step.d) : scratch;
      COMPUTED[step.code - FIRST_COMPUTED].compute(out, warp.at(step.a), warp.at(step.b), warp.at(step.c), step.x, step.y);
      if (step.y) std::fesetround(FE_TONEAREST);
      if (is_whole) continue;
    } else {
      if (step.code == CODE_branch && step.guard >= 0) group.last_branch = group.pc;
      if (!mask) continue;
      int thread = warp.index * LANES + __builtin_ctz(mask);
      if (block.launch.luck.apart && CODE_load <= step.code && step.code <= CODE_update) {
        u32 lane = leading_lane(block.launch.luck, group.mask);
        park(group.pc, group.mask & ~lane);
        group.mask = lane, mask &= lane;
      }
      switch (step.code) {
        case CODE_branch:  // to x; y says that the loop reads what other threads write
          if (block.tally.work > WORK_BETWEEN_LOOKS) charge(block, budget, step);
          if (mask != group.mask) return park(group.pc + 1, group.mask & ~mask), park(step.x, mask);
          if (step.y && ++polls > POLLS_IN_A_TURN) return !park(step.x, mask);
          group.pc = step.x - 1;
          continue;
        case CODE_exit: leave(block, warp, group, mask); return park(group.pc + 1, group.mask & ~mask);
        case CODE_stop: {  // x numbers the reason
          Event stop = event(block, STOP, step, thread);
          stop.size = step.x;
          throw stop;
        }
        case CODE_barrier:
          park(group.pc + 1, group.mask & ~mask);
          group.mask = mask;
          arrive(block, warp, step, group);
          return true;
        case CODE_converge: {  // the lanes that a names
          u32 members = 0;
          for (int lane = 0; lane < LANES; ++lane) members |= mask >> lane & 1 ? warp.at(step.a)[lane] : 0;
          if (members & warp.alive & ~group.mask) return park(group.pc, group.mask, Group::AT_COLLECTIVE);
          warp.seen[warp.index] = ++block.clock;
          continue;
        }
        case CODE_load: load(block, warp, step, mask); continue;
        case CODE_store: store(block, warp, step, mask); continue;
        case CODE_update: update(block, warp, step, mask); continue;
        case CODE_commit: EACH_LANE(lane, mask) ++warp.batches[lane]; continue;
        case CODE_wait: wait_for_copies(block, warp, step, mask); continue;
        case CODE_multiply: multiply(block, warp, step); continue;
        case CODE_active: std::fill_n(scratch, LANES, mask); break;
        case CODE_ballot: std::fill_n(scratch, LANES, lanes_where(warp.at(step.a)) & mask); break;
        case CODE_shuffle: shuffle(block, warp, step, mask, scratch); break;
        case CODE_gather: gather(block, warp, step, scratch); break;
        case CODE_match: match(warp, step, mask, scratch); break;
        case CODE_reduce: reduce(warp, step, mask, scratch, UPDATES[step.x].apply); break;
      }
    }
    u64* out = warp.at(step.d);
    for (u64 lane = 0; lane < LANES; ++lane) out[lane] = u64(mask) >> lane & 1 ? scratch[lane] : out[lane];
  }
  return park(group.pc, group.mask);
}

// Groups that wait for each other at different steps. Only `bar.warp.sync`, which has x set, can go on from there.
inline bool meet_apart(Block& block, Warp& warp) {
  const Step* steps = block.launch.setup.steps;
  u32 waiting = 0;
  for (Group& group : warp.groups) waiting |= group.state == Group::AT_COLLECTIVE ? group.mask : 0;
  bool met = false;
  for (Group& group : warp.groups) {
    if (group.state != Group::AT_COLLECTIVE) continue;
    const Step& step = steps[group.pc];
    if (warp.at(step.a)[__builtin_ctz(group.mask)] & warp.alive & ~waiting) continue;
    if (!step.x) throw event(block, STOP, step, warp.index * LANES);  // for the first reason
    group.state = Group::READY, ++group.pc, met = true;
    warp.seen[warp.index] = ++block.clock;
  }
  return met;
}

// Returns whether it did anything.
inline bool run_warp(Block& block, Warp& warp, s64 budget) {
  std::vector<Group>& groups = warp.groups;
  const Luck& luck = block.launch.luck;
  int polling = -1;  // the groups up to this step have had their turn
  for (bool has_run = false;; has_run = true) {
    Group chosen{INT32_MAX, 0, Group::READY, -1, 0};
    u32 ready = 0;
    for (size_t at = 0; at < groups.size(); ++at) {
      Group& group = groups[at];
      for (size_t other = 0; other < at && group.state == Group::AT_COLLECTIVE; ++other)
        if (groups[other].state == group.state && groups[other].pc == group.pc) group.state = Group::READY;
      if (group.state != Group::READY || group.pc <= polling) continue;
      ready |= group.mask;
      if (luck.apart ? group.mask & leading_lane(luck, ready) : group.pc < chosen.pc) chosen.pc = group.pc;
    }
    if (chosen.pc == INT32_MAX) return meet_apart(block, warp) || has_run;
    int next = INT32_MAX, kept = 0;
    for (Group& group : groups) {
      if (group.pc == chosen.pc && group.state != Group::AT_BARRIER) {
        chosen.mask |= group.mask, chosen.last_branch = std::max(chosen.last_branch, group.last_branch);
        continue;
      }
      if (group.state == Group::READY && group.pc > chosen.pc && !luck.apart) next = std::min(next, group.pc);
      groups[kept++] = group;
    }
    groups.resize(kept);
    if (!advance(block, warp, chosen, next, budget)) polling = std::max(chosen.pc, groups.back().pc);
  }
}

// Slots 0 to 2 hold the block's index.
inline void run_block(Block& block, s64 number, s64 budget) {
  const Setup& setup = block.launch.setup;
  const s64 index[3] = {number % setup.grid[0], number / setup.grid[0] % setup.grid[1], number / setup.grid[0] / setup.grid[1]};
  block.number = number + 1, block.clock = 0, block.alive = block.threads, block.exit_branch = -1;
  std::memset(block.barriers, 0, sizeof block.barriers);
  std::fill(block.local.begin(), block.local.end(), block.launch.luck.garbage);
  for (Warp& warp : block.warps) {
    for (int axis = 0; axis < 3; ++axis) std::fill_n(warp.at(axis), LANES, index[axis]);
    warp.alive = ALL >> std::max(0, (warp.index + 1) * LANES - block.threads);
    warp.groups.assign(1, {0, warp.alive, Group::READY, -1, 0});
    std::memset(warp.seen, 0, sizeof warp.seen);
    for (std::vector<Copy>& copies : warp.copies) copies.clear();
  }
  const int count = block.warps.size();
  while (block.alive) {
    bool has_run = false;
    for (int at = 0; at < count; ++at) has_run |= run_warp(block, block.warps[block.launch.luck.reverse ? count - 1 - at : at], budget);
    if (has_run) continue;
    const Group* stuck = nullptr;
    for (Warp& warp : block.warps)
      for (Group& group : warp.groups) stuck = stuck && stuck->state == Group::AT_COLLECTIVE ? stuck : &group;
    throw at_barrier(block, stuck->pc, -1, -1);
  }
  if (block.tally.work > WORK_BETWEEN_LOOKS) charge(block, budget, setup.steps[0]);
}
