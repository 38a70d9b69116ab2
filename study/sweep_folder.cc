#include "study/sweep_folder.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "checkpoint/checkpoint_dir.h"
#include "checkpoint/manifest.h"
#include "config/phases.h"
#include "core/hash.h"
#include "core/io/file.h"
#include "data/file_list.h"
#include "model/model.h"
#include "plan/cluster_spec.h"
#include "train/ending.h"

namespace lockstep {
namespace {

using Paths = std::vector<std::string>;

// Files are read whole while all of them come to no more than this. Otherwise their times decide.
constexpr int64_t kMostBytesRead = 256 << 20;

// Adds the token files that match, with their indices and loss masks.
Status AddData(const std::string& pattern, Paths& paths) {
  if (pattern == SyntheticData()[0].paths[0]) return OkStatus();
  LS_ASSIGN(const Paths files, ListTokenFiles(ExpandHome(pattern)));
  for (const std::string& file : files) {
    const size_t before = paths.size();
    const bool of_pair = file.ends_with(".bin") || file.ends_with(".idx");
    const std::string prefix = of_pair ? file.substr(0, file.size() - 4) : file;
    for (const char* suffix : {"", ".bin", ".idx", ".mask", ".index", ".loss"}) {
      if (Exists(prefix + suffix) && !IsFolder(prefix + suffix)) paths.push_back(prefix + suffix);
    }
    if (paths.size() == before) return BadInput(file, " is missing");
  }
  return OkStatus();
}

// Adds the files of a model's folder. A preset has none.
void AddModel(const std::string& folder, bool with_weights, Paths& paths) {
  Paths own;
  for (const std::string& name : NamesIn(folder)) {
    if (name == "config.json" || (with_weights && name.find(".safetensors") != std::string::npos))
      own.push_back(std::filesystem::path(folder) / name);
  }
  std::ranges::sort(own);
  paths.insert(paths.end(), own.begin(), own.end());
}

Status AddSources(const DataSettings& data, Paths& paths) {
  for (const auto* blend : {&data.train, &data.valid}) {
    for (const Source& source : *blend) {
      for (const std::string& pattern : source.paths) LS_TRY(AddData(pattern, paths));
    }
  }
  return OkStatus();
}

// The data, the model's folder, checkpoint.from, and for a plan, the cluster's file.
StatusOr<Paths> FilesOf(const Settings& s, bool simulated) {
  Paths paths;
  LS_ASSIGN(const Model model, ResolveModel(s.model));
  AddModel(model.folder, !simulated, paths);
  if (simulated) {
    const bool local =
        s.plan.cluster.empty() ? s.run.device == DeviceChoice::kCpu : s.plan.cluster == "local";
    const std::string cluster = local ? LocalClusterPath() : ExpandHome(s.plan.cluster);
    if (Exists(cluster)) paths.push_back(cluster);
    return paths;
  }
  LS_TRY(AddSources(s.data, paths));
  for (const RecipePhase& phase : s.phases)
    LS_TRY(AddSources(InPhaseOf(s, phase.from_step).data, paths));
  if (!s.checkpoint.from.empty()) {  // whose index holds the checksums of all else
    LS_ASSIGN(const std::string checkpoint, FindCheckpoint(s.checkpoint.from));
    paths.push_back(IndexPath(checkpoint));
  }
  return paths;
}

}  // namespace

SweepFolder::InputsId SweepFolder::InputsOf(const Settings& settings, bool simulated) {
  const StatusOr<Paths> paths = FilesOf(settings, simulated);
  if (!paths.ok()) return {};
  InputsId id;
  int64_t bytes = 0;
  uint64_t by_times = 0;
  uint64_t key = 0;
  for (const std::string& path : *paths) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0) return {};
    bytes += file.st_size;
    id.changed_at =
        std::max(id.changed_at, absl::ToDoubleSeconds(absl::DurationFromTimespec(file.st_ctim)));
    by_times = Hash(Cat(file.st_size, " ", file.st_mtim.tv_sec), by_times);
    key = Hash(Cat(path, " ", file.st_ctim.tv_sec, " ", file.st_ctim.tv_nsec), key + by_times);
  }
  const auto [entry, is_new] = hashes_.try_emplace(key, bytes > kMostBytesRead ? by_times : 0);
  if (is_new && bytes <= kMostBytesRead) {
    for (const std::string& path : *paths) {
      const StatusOr<MappedFile> file = MappedFile::Open(path);
      entry->second = Checksum(file.ok() ? file->bytes() : "", entry->second);
    }
  }
  id.hash = absl::StrFormat("%010x", entry->second >> 24);
  return id;
}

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

Status SweepFolder::Place(Grid::Cell& cell) {
  const InputsId inputs = InputsOf(cell.settings, cell.record.simulated);
  LS_ASSIGN(const std::string name, PlaceOne(cell, inputs));
  cell.dir = PathOf(name);
  for (Grid::Cell& cooldown : cell.cooldowns) {
    LS_ASSIGN(const std::string own, PlaceOne(cooldown, inputs));
    cooldown.dir = PathOf(own);
    cooldown.record.trunk = name;
  }
  return OkStatus();
}

StatusOr<std::string> SweepFolder::PlaceOne(Grid::Cell& cell, const InputsId& inputs) {
  PointRecord& record = cell.record;
  if (!inputs.hash.empty()) LS_TRY(Upgrade(cell, inputs));
  record.inputs = inputs.hash;
  record.made_at = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());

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
    record.saves = found->second.saves;
    record.branch_step = found->second.branch_step;
    record.varied.insert(found->second.varied.begin(), found->second.varied.end());
    return found->first;
  }
  // A plan is made afresh each time, and a point that never started has nothing to keep.
  const bool taken = !record.simulated && !inputs.hash.empty() && HasStarted(cell.id);
  std::string id = taken ? Cat(cell.id, "-", inputs.hash) : cell.id;
  earlier_[id] = record;
  return id;
}

}  // namespace lockstep
