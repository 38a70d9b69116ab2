#include "train/guards/spikes.h"

#include <algorithm>
#include <fstream>

#include "train/bookmarks.h"

namespace lockstep {
namespace {

constexpr size_t kWindow = 32;
constexpr size_t kFewestLosses = 8;

}  // namespace

void Spikes::Recall(const std::string& dir, const World& world, Progress& progress) {
  if (guard_.spike == 0) return;
  recent_.clear();
  rollbacks_ = 0;
  Json cursors;
  std::ifstream metrics;
  if (world.is_root()) metrics.open(dir + "/metrics.jsonl");
  for (std::string text; std::getline(metrics, text);) {
    StatusOr<Json> line = ParseJsonObject(text, dir);
    if (!line.ok()) continue;
    if ((*line)["loss"].is_number() && !line->contains("skipped")) Note((*line)["loss"]);
    const Json& rollback = (*line)["rolled_back"];
    if (!rollback.contains("cursors")) continue;
    ++rollbacks_;
    if ((*line)["step"] == progress.step) cursors = rollback["cursors"];
  }
  const Json shared = Json::parse(world.Broadcast(Json{recent_, rollbacks_, cursors}.dump()));
  shared[0].get_to(recent_);
  rollbacks_ = shared[1];
  MoveTo(shared[2], progress.cursors);
}

bool Spikes::IsSpike(double loss) {
  if (guard_.spike > 0 && recent_.size() >= kFewestLosses && loss > guard_.spike * usual())
    return true;
  Note(loss);
  return false;
}

double Spikes::usual() const {
  std::vector<double> sorted(recent_.begin(), recent_.end());
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

void Spikes::Note(double loss) {
  recent_.push_back(loss);
  if (recent_.size() > kWindow) recent_.pop_front();
}

}  // namespace lockstep
