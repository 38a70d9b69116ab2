#include "checkpoint/average.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_dir.h"
#include "checkpoint/shard.h"
#include "core/io/file.h"
#include "data/vocabulary.h"
#include "model/base_record.h"
#include "model/hf/hf_config.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

StatusOr<std::vector<Checkpoint>> OpenEachOnce(const std::vector<std::string>& sources) {
  std::vector<Checkpoint> checkpoints;
  std::map<std::string, std::string> seen;  // by id
  for (const std::string& source : sources) {
    LS_ASSIGN(const std::string folder, FindCheckpoint(source));
    LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(folder));
    if (checkpoint.manifest().files.contains(kBaseFile))
      return BadInput(source, " holds LoRA adapters, whose mean is not that of their models");
    if (const auto [earlier, is_new] = seen.emplace(CheckpointId(folder), source); !is_new)
      return BadInput(earlier->second, " and ", source, " are the same checkpoint; name it once");
    checkpoints.push_back(std::move(checkpoint));
  }
  return checkpoints;
}

Status CheckAlike(const Checkpoint& one, const Checkpoint& other) {
  if (one.manifest().files == other.manifest().files) return OkStatus();  // as within one run
  const auto model_of = [](const Checkpoint& c) {
    return ParseHuggingFaceConfig(c.manifest().files.at("config.json"), c.folder());
  };
  LS_ASSIGN(const ModelCard model, model_of(one));
  LS_ASSIGN(const ModelCard other_model, model_of(other));
  if (const auto changes = CompareModels(other_model, model).all; !changes.empty())
    return BadInput(one.folder(), " is not the model of ", other.folder(), ": ", Join(changes));
  LS_ASSIGN(const Vocabulary ours, Vocabulary::Of(one.manifest().files));
  LS_ASSIGN(const Vocabulary theirs, Vocabulary::Of(other.manifest().files));
  const auto id = ours.FirstConflict(theirs);
  if (!id) return OkStatus();
  return BadInput(one.folder(), " and ", other.folder(), " have different tokenizers: id ", *id,
                  " is ", ours.Describe(*id), " and ", theirs.Describe(*id));
}

// Sums in f64, so the order of the sources does not matter in practice.
Status WriteMean(std::vector<Checkpoint>& checkpoints, const Array& array, const Block& block,
                 ShardWriter& writer) {
  const int64_t rows = RoundUp(CeilDiv(kBandSize / 8, block.place.cols), block.tile_rows);
  for (int64_t row = 0; row < block.place.rows; row += rows) {
    const Rectangle band = block.place.Meet({row, 0, rows, block.place.cols});
    std::vector<float> values(band.size());
    std::vector<double> sums(band.size());
    for (Checkpoint& checkpoint : checkpoints) {
      LS_TRY(checkpoint.Read(array.name, Window::Dense(band, values.data())));
      if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); }))
        return BadInput(array.name, " of ", checkpoint.folder(),
                        " is not finite; leave that checkpoint out");
      std::ranges::transform(sums, values, sums.begin(), std::plus());
    }
    const auto count = static_cast<double>(checkpoints.size());
    std::ranges::transform(sums, values.begin(),
                           [&](double sum) { return static_cast<float>(sum / count); });
    LS_TRY(writer.Write(block, Window::Dense(band, values.data())));
  }
  return OkStatus();
}

Status WriteAverage(std::vector<Checkpoint>& checkpoints, Manifest manifest,
                    const std::string& folder) {
  manifest.version = LOCKSTEP_VERSION;
  std::erase_if(manifest.arrays, [](const Array& a) { return !a.is_weights(); });
  std::vector<Block> blocks;
  blocks.reserve(manifest.arrays.size());
  for (const Array& array : manifest.arrays)
    blocks.push_back(NewBlock(std::ssize(blocks), array.whole()));
  LS_ASSIGN(ShardWriter writer, ShardWriter::Create(folder, 0, manifest.arrays, std::move(blocks)));
  for (const Block& block : writer.blocks())
    LS_TRY(WriteMean(checkpoints, manifest.arrays[block.array], block, writer));
  LS_ASSIGN(const Shard shard, writer.Close());
  LS_ASSIGN(auto tables, WriteCatalog(folder, 0, manifest.arrays, writer.blocks(), {shard}));
  LS_TRY(WriteIndex(folder, manifest, std::move(tables)));
  return SyncFolder(folder);
}

// Locks the draft's folder, and empties it of what a killed command left.
StatusOr<File> ClaimDraft(const std::string& draft) {
  std::error_code error;
  fs::create_directories(draft, error);
  if (error) return Failure("cannot make ", draft, ": ", error.message());
  LS_ASSIGN(File lock, File::Open(draft + "/lock", File::kWrite));
  if (lock.TryLock() == File::kHeldByAnother) return BadInput("another command is writing ", draft);
  for (const std::string& name : {ShardName(0), CatalogName(0), std::string(kIndexName)})
    fs::remove(fs::path(draft) / name, error);
  return lock;
}

}  // namespace

StatusOr<std::vector<std::string>> Average(const std::vector<std::string>& sources,
                                           const std::string& out) {
  const fs::path folder = (fs::absolute(ExpandHome(out)) / "").lexically_normal().parent_path();
  if (std::error_code error; Exists(folder) && !(IsFolder(folder) && fs::is_empty(folder, error)))
    return BadInput(out,
                    " exists; the first word is a new folder to write, and the checkpoints follow");
  LS_ASSIGN(std::vector<Checkpoint> checkpoints, OpenEachOnce(sources));
  const Checkpoint& latest = *std::ranges::max_element(
      checkpoints, {}, [](const Checkpoint& c) { return c.manifest().progress.step; });
  std::vector<std::string> folders;
  for (const Checkpoint& checkpoint : checkpoints) {
    if (&checkpoint != &latest) LS_TRY(CheckAlike(checkpoint, latest));
    folders.push_back(checkpoint.folder());
  }

  const fs::path draft =
      folder.parent_path() / Cat(".", folder.filename().string(), ".lockstep-average");
  LS_ASSIGN(const File lock, ClaimDraft(draft));
  const absl::Cleanup remove = [&] { RemoveFolder(draft); };
  LS_TRY(WriteAverage(checkpoints, latest.manifest(), draft));
  LS_TRY(Rename(draft, folder));
  std::error_code ignored;
  fs::remove(folder / "lock", ignored);
  return folders;
}

}  // namespace lockstep
