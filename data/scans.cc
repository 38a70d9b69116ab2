#include "data/scans.h"

#include <utility>

#include "core/bytes.h"

namespace lockstep {

void SharedScans::Join(const World& world) {
  rank_ = world.rank();
  ranks_ = world.size();
}

void SharedScans::ScanAhead(const Blend& blend, const Cursors& cursors, int64_t sequences,
                            const Blend::Visitor& scan) {
  if (rank_ < 0) return;
  for (const WindowTurn& turn : blend.LikelyScans(cursors, sequences)) {
    // Sources start at different ranks, since all count their turns from 0.
    const int64_t start = turn.part * ranks_ / std::ssize(blend.parts());
    if ((start + turn.count) % ranks_ != rank_ || found_.contains(turn)) continue;
    StatusOr<TokenRanges> ranges = scan(turn);
    if (!ranges.ok()) return;  // the step that needs the window meets the error again
    unsent_ += PackValue(turn) + PackValue(std::string(BytesOfRows<TokenRange>(*ranges)));
    found_[turn] = *std::move(ranges);
  }
}

void SharedScans::Exchange(const World& world) {
  const std::string all = world.Broadcast(world.Concatenate(std::exchange(unsent_, {})));
  for (std::string_view left = all; !left.empty();) {
    const auto turn = UnpackValue<WindowTurn>(left);
    found_[turn] = RowsOfBytes<TokenRange>(UnpackValue<std::string>(left));
  }
}

const TokenRanges* SharedScans::Find(const WindowTurn& turn) const {
  const auto found = found_.find(turn);
  return found == found_.end() ? nullptr : &found->second;
}

void SharedScans::Forget(const Cursors& cursors) {
  std::erase_if(found_, [&](const auto& scan) {
    return scan.first.count < cursors.all[cursors.active[scan.first.part]].turn;
  });
}

}  // namespace lockstep
