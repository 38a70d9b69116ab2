#include "compiler/passes/memory_plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/passes/ordering.h"
#include "core/device/store.h"

namespace lockstep {
namespace {

int64_t Aligned(int64_t bytes) { return RoundUp(bytes, 256); }
int64_t Aligned(const Buffer& b) { return RoundUp(b.bytes, b.offloaded ? kStoreAlignment : 256); }

// A best-fit allocator over a range that grows on demand.
class Heap {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      const bool ends_free = !by_start_.empty() && EndOf(*by_start_.rbegin()) == size_;
      const int64_t growth = bytes - (ends_free ? by_start_.rbegin()->second : 0);
      size_ += growth;
      Give(size_ - growth, growth);
      fit = by_size_.lower_bound({bytes, 0});
    }
    const auto [room, start] = *fit;
    Remove(start);
    if (room > bytes) Insert(start + bytes, room - bytes);
    return start;
  }

  void Give(int64_t start, int64_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += Remove(start + bytes);
    const auto next = by_start_.lower_bound(start);
    if (next != by_start_.begin() && EndOf(*std::prev(next)) == start) {
      start = std::prev(next)->first;
      bytes += Remove(start);
    }
    Insert(start, bytes);
  }

 private:
  static int64_t EndOf(const std::pair<const int64_t, int64_t>& gap) {
    return gap.first + gap.second;
  }
  void Insert(int64_t start, int64_t bytes) {
    by_start_[start] = bytes;
    by_size_.emplace(bytes, start);
  }
  int64_t Remove(int64_t start) {
    const int64_t bytes = by_start_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> by_start_;  // the gaps
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

// Places the routine's buffers of one role and home from `base` on, and returns the bytes that they
// span. A kernel's scratch counts as an activation that lives for that one instruction.
int64_t PlacePassing(Routine& routine, Role role, bool offloaded, int64_t base,
                     const Target& target, Buffers& buffers) {
  const std::vector<int> completions = Completions(routine);
  std::vector<int> free_from(buffers.size());
  for (size_t at = 0; at < routine.size(); ++at) {
    for (const Operand& operand : routine[at].operands) {
      int& when = free_from[operand.tensor.buffer];
      when = std::max(when, completions[at]);
    }
  }

  Heap heap;
  std::vector<std::vector<int>> freed(routine.size() + 1);
  for (size_t at = 0; at < routine.size(); ++at) {
    for (const int id : freed[at]) heap.Give(buffers[id].offset - base, Aligned(buffers[id]));
    for (const Operand& operand : routine[at].operands) {
      Buffer& buffer = buffers[operand.tensor.buffer];
      if (buffer.role != role || buffer.offloaded != offloaded || buffer.offset >= 0) continue;
      LS_CHECK(operand.written && "a buffer is read before it is written");
      buffer.offset = base + heap.Take(Aligned(buffer));
      freed[free_from[operand.tensor.buffer]].push_back(operand.tensor.buffer);
    }
    if (role != Role::kPassing || offloaded || routine[at].communicates()) continue;
    const int64_t bytes = Aligned(routine[at].kernel->ScratchBytes(target, routine[at].operands));
    if (bytes > 0) {
      routine[at].scratch = {role, bytes, base + heap.Take(bytes)};
      heap.Give(routine[at].scratch.offset - base, bytes);
    }
  }
  return heap.size();
}

}  // namespace

void PlanMemory(Program& program, const Target& target) {
  for (Buffer& buffer : program.buffers) {
    if (!Lasts(buffer.role)) continue;
    int64_t& end = buffer.offloaded ? program.store_bytes : program.lasting_bytes;
    buffer.offset = std::exchange(end, end + Aligned(buffer));
    if (!buffer.offloaded) program.bytes_by_role[static_cast<int>(buffer.role)] += Aligned(buffer);
  }
  if (std::ranges::any_of(program.buffers, &Buffer::offloaded)) {
    int64_t passing = 0;
    for (auto& [id, routine] : program.named) {
      passing = std::max(passing, PlacePassing(routine, Role::kPassing, /*offloaded=*/true,
                                               program.store_bytes, target, program.buffers));
    }
    program.store_bytes += passing;
  }
  program.arena_bytes = program.lasting_bytes;
  for (const Role role : {Role::kPassing, Role::kGathered, Role::kReducing, Role::kCounts}) {
    const bool on_host = role == Role::kCounts;
    int64_t& bytes = program.bytes_by_role[static_cast<int>(role)];
    for (auto& [id, routine] : program.named) {
      bytes =
          std::max(bytes, PlacePassing(routine, role, /*offloaded=*/false,
                                       on_host ? 0 : program.arena_bytes, target, program.buffers));
    }
    program.arena_bytes += on_host ? 0 : bytes;
  }
}

}  // namespace lockstep
