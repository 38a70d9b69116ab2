#include "checkpoint/restore.h"

#include <algorithm>
#include <set>
#include <span>

#include "checkpoint/mean_row.h"
#include "checkpoint/state_slices.h"
#include "model/hf/hf_config.h"
#include "model/hf/pretrained.h"

namespace lockstep {
namespace {

// A model that was saved as lockstep_moe may now be of a family with other names for its experts.
std::vector<Array> UnderSavedNames(std::vector<Array> arrays, const Checkpoint& checkpoint) {
  std::map<std::string, std::string> saved;
  for (const Array& array : checkpoint.manifest().arrays)
    saved[AsQwenNamesIt(array.name)] = array.name;
  for (Array& array : arrays) {
    if (const auto found = saved.find(array.name); found != saved.end()) array.name = found->second;
  }
  return arrays;
}

// Whether a saved array has since gained rows. CheckSameModel lets only vocabulary tables do so.
bool HasGrown(const Array& saved, const Array& now) {
  return saved.whole().rows < now.whole().rows && saved.whole().cols == now.whole().cols;
}

// By their place in `arrays`, the slots of tensors that were saved without any, as frozen ones are.
std::set<int64_t> ThawedSlots(const Checkpoint& checkpoint, const std::vector<Array>& arrays) {
  const auto owner = [](const Array& slot) { return slot.name.substr(0, slot.name.rfind('/')); };
  std::set<std::string> trained;
  for (const Array& array : checkpoint.manifest().arrays) trained.insert(owner(array));
  std::set<int64_t> thawed;
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    if (!arrays[i].is_weights() && !trained.contains(owner(arrays[i]))) thawed.insert(i);
  }
  return thawed;
}

// The last `count` arrays are the slots of whole matrices.
Status CheckMatrixSlots(const Checkpoint& checkpoint, std::span<const Array> arrays, size_t count) {
  for (const Array& array : arrays.last(count)) {
    const Array* before = checkpoint.FindArray(array.name);
    if (before == nullptr || before->shape == array.shape) continue;
    return BadInput("optimizer.rank or optimizer.block_size is not that of ", checkpoint.folder(),
                    ", where ", array.name, " is [", Join(before->shape), "], not [",
                    Join(array.shape),
                    "]; to change it, branch with checkpoint.from and "
                    "checkpoint.with_optimizer=false");
  }
  return OkStatus();
}

// Fills `values` with a band of a table, of which the checkpoint has only the first rows.
Status ReadGrown(Checkpoint& checkpoint, const Array& saved, const StateSlice& band,
                 std::span<float> values) {
  const Rectangle kept = band.logical.Meet(saved.whole());
  if (kept.size() > 0) LS_TRY(checkpoint.Read(saved.name, Window::Dense(kept, values.data())));
  const std::span<float> added = values.subspan(kept.size());
  std::ranges::fill(added, 0);
  if (added.empty() || !saved.is_weights()) return OkStatus();
  MeanRow mean(saved.whole().cols);
  LS_TRY(checkpoint.Scan(saved, [&](std::span<const float> rows) { mean.Add(rows); }));
  mean.Fill(added, band.logical.first_col, band.logical.cols);
  return OkStatus();
}

// The saved nodes' residuals are dealt out among the present nodes in turn, so their sum stays.
// `first` is the name of the first node's array.
Status ReadResidual(Checkpoint& checkpoint, const std::string& first, const StateSlice& band,
                    std::span<float> values) {
  std::ranges::fill(values, 0);
  std::vector<float> part(values.size());
  for (int node = band.residual_of->index;; node += band.residual_of->size) {
    const Array* saved = checkpoint.FindArray(Cat(first.substr(0, first.rfind('.') + 1), node));
    if (saved == nullptr) return OkStatus();
    const bool grown = band.place().Meet(saved->whole()).size() < band.place().size();
    LS_TRY(grown ? ReadGrown(checkpoint, *saved, band, part)
                 : checkpoint.Read(saved->name, band.Over(part.data())));
    std::ranges::transform(values, part, values.begin(), std::plus());
  }
}

}  // namespace

Status CheckSameModel(const Checkpoint& checkpoint, const Model& model, bool is_branch) {
  LS_ASSIGN(
      const ModelCard saved,
      ParseHuggingFaceConfig(checkpoint.manifest().files.at("config.json"), checkpoint.folder()));
  const ModelChanges changes = CompareModels(saved, model);
  const std::vector<std::string>& differences = is_branch ? changes.barring : changes.all;
  if (differences.empty()) return OkStatus();
  const std::string remedy =
      changes.barring.empty()
          ? "; for that, branch: set another run.dir, and checkpoint.from=" + checkpoint.folder()
          : "; for a new model, set another run.dir";
  return BadInput("the model is not that of ", checkpoint.folder(), ": ", Join(differences),
                  is_branch ? "" : remedy);
}

void KeepSavedRouting(const std::function<ModelFiles()>& saved_files, const World& world,
                      Model& model) {
  if (model.routers.empty() || model.routers[0].options.top_k != 1) return;
  const std::string config = world.Broadcast(world.is_root() ? saved_files()["config.json"] : "");
  const StatusOr<ModelCard> saved = ParseHuggingFaceConfig(config, "");
  if (saved.ok()) model = WithRoutingOf(*saved, model);
}

Status ReadState(Checkpoint& checkpoint, const State& state, bool with_optimizer,
                 Executor& executor) {
  const std::vector<Array> arrays = UnderSavedNames(ArraysOf(state), checkpoint);
  if (with_optimizer) LS_TRY(CheckMatrixSlots(checkpoint, arrays, state.matrix_states.size()));
  const std::set<int64_t> thawed = ThawedSlots(checkpoint, arrays);
  std::vector<float> values;
  for (const StateSlice& slice : HeldSlices(state, with_optimizer)) {
    const Array& array = arrays[slice.array];
    const Array* saved = checkpoint.FindArray(array.name);
    const int64_t rows = CeilDiv(kBandSize, slice.values.cols);
    for (int64_t row = 0; row < slice.values.rows; row += rows) {
      const StateSlice band = slice.Rows(row, std::min(rows, slice.values.rows - row));
      values.resize(band.values.size());
      if (thawed.contains(slice.array) || (slice.optional && saved == nullptr)) {
        std::ranges::fill(values, 0);
      } else if (slice.residual_of) {
        LS_TRY(ReadResidual(checkpoint, arrays[slice.array - slice.residual_of->index].name, band,
                            values));
      } else if (saved != nullptr && HasGrown(*saved, array)) {
        LS_TRY(ReadGrown(checkpoint, *saved, band, values));
      } else {
        LS_TRY(checkpoint.Read(array.name, band.Over(values.data())));
      }
      band.Upload(executor, values.data());
    }
  }
  return OkStatus();
}

}  // namespace lockstep
