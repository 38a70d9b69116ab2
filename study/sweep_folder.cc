#include "study/sweep_folder.h"

#include <chrono>

#include "core/io/file.h"
#include "train/ending.h"

namespace lockstep {

StatusOr<SweepFolder> SweepFolder::Open(const std::string& path) {
  SweepFolder folder;
  folder.path_ = path;
  LS_ASSIGN(folder.earlier_, ReadRecords(path));
  return folder;
}

bool SweepFolder::HasStarted(const std::string& id) const {
  const std::optional<Ending> ending = Ending::Read(PathOf(id));
  return Exists(PathOf(id) + "/metrics.jsonl") || (ending && ending->kind == Ending::kDone) ||
         (earlier_.contains(id) && !earlier_.at(id).job.empty());
}

// Format 1 does not say which files a point read. They are today's if they are older than it.
Status SweepFolder::Upgrade(const Grid::Cell& cell, const InputsId& inputs) {
  for (auto& [id, old] : earlier_) {
    // A point of other ranks may have had another batch, unless the settings give one.
    const bool same_series = old.series == cell.settings_id && (id == cell.id || cell.fixed_batch);
    if (!old.settings.empty() || !same_series || old.made_at < inputs.changed_at) continue;
    old.series = cell.record.series;
    old.settings = cell.record.settings;
    old.inputs = inputs.hash;
    LS_TRY(old.Write(PathOf(id)));
  }
  return OkStatus();
}

StatusOr<std::string> SweepFolder::Place(Grid::Cell& cell) {
  PointRecord& record = cell.record;
  const InputsId inputs = hasher_.Of(cell.settings, record.simulated);
  if (!inputs.hash.empty()) LS_TRY(Upgrade(cell, inputs));
  record.inputs = inputs.hash;
  record.made_at =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();

  // With files missing nothing can run, and the latest result stands.
  const std::pair<const std::string, PointRecord>* found = nullptr;
  for (auto at = earlier_.lower_bound(cell.id);
       at != earlier_.end() && at->first.starts_with(cell.id); ++at) {
    const bool suits = inputs.hash.empty() || at->second.inputs == inputs.hash;
    if (suits && (found == nullptr || at->second.made_at > found->second.made_at)) found = &*at;
  }
  if (found != nullptr) {
    record.inputs = found->second.inputs;
    record.job = found->second.job;
    record.made_at = found->second.made_at;
    return PathOf(found->first);
  }
  // A plan is made afresh each time, and a point that never started has nothing to keep.
  const bool taken = !record.simulated && !inputs.hash.empty() && HasStarted(cell.id);
  const std::string id = taken ? Cat(cell.id, "-", inputs.hash) : cell.id;
  earlier_[id] = record;
  return PathOf(id);
}

}  // namespace lockstep
