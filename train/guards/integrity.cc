#include "train/guards/integrity.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/device/cpu/host.h"
#include "core/json.h"
#include "core/log.h"
#include "train/guards/checksums.h"
#include "train/guards/replay_checksums.h"

namespace lockstep {
namespace {

// The state in parts, each of which has replicas on a set of ranks of its own.
enum Part { kWeights, kOptimizer, kExpertWeights, kExpertOptimizer, kUnshared, kParts };
constexpr std::array kPartNames = {"weights", "optimizer state", "experts' weights",
                                   "experts' optimizer state", "unshared optimizer state"};

// The lowest rank that holds a replica of this rank's `part`.
int FirstHolder(const Mesh& mesh, int rank, int part) {
  if (part == kUnshared) return rank;
  const ShardGroups zero = part < kExpertWeights ? ShardGroups::Dense() : ShardGroups::Experts();
  rank = mesh.GroupsOf(rank)[zero.replicas].leader;
  if (part == kOptimizer || part == kExpertOptimizer) return rank;
  return mesh.GroupsOf(mesh.GroupsOf(rank)[zero.optimizer].leader)[zero.gradients].leader;
}

// What one rank found.
struct Evidence {
  std::string host;
  std::vector<uint64_t> state;  // by Part
  int changed = kParts;         // the first Part that is not as it was sealed
  std::string difference;       // the kernel at which the two runs first differ
  bool received = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence, host, state, changed, difference, received)

class Jury {
 public:
  Jury(const Job& job, std::vector<Evidence> evidence) : job_(job), all_(std::move(evidence)) {}

  // The checks that name a rank most surely come first. No message means no corruption.
  Corruption Verdict() {
    for (const auto check : {&Jury::Seals, &Jury::Results, &Jury::Replicas, &Jury::Arrivals}) {
      if (findings_.empty()) (this->*check)();
    }
    constexpr size_t kMostFindings = 8;
    if (findings_.size() > kMostFindings) {
      findings_[kMostFindings] = Cat("and ", findings_.size() - kMostFindings, " more");
      findings_.resize(kMostFindings + 1);
    }
    return {Join(findings_, "; "), {hosts_.begin(), hosts_.end()}};
  }

 private:
  std::string Name(int rank) const { return Cat("rank ", rank, " on ", all_[rank].host); }
  void Blame(int rank, const std::string& what) {
    findings_.push_back(Cat(Name(rank), " ", what));
    hosts_.insert(all_[rank].host);
  }

  void Seals() {
    for (int rank = 0; rank < std::ssize(all_); ++rank) {
      if (all_[rank].changed == kParts) continue;
      Blame(rank,
            Cat("holds other ", kPartNames[all_[rank].changed], " than its last update left"));
    }
  }

  // A rank whose first difference came from outside only passed it on.
  void Results() {
    for (int rank = 0; rank < std::ssize(all_); ++rank) {
      if (all_[rank].difference.empty() || all_[rank].received) continue;
      Blame(rank, "got two results from the same inputs in " + all_[rank].difference);
    }
  }

  void Replicas() {
    for (int part = 0; part < kParts && findings_.empty(); ++part) {
      std::map<int, std::map<uint64_t, std::vector<int>>> camps;  // by first holder and checksum
      for (int rank = 0; rank < std::ssize(all_); ++rank)
        camps[FirstHolder(job_.mesh, rank, part)][all_[rank].state[part]].push_back(rank);
      for (const auto& [holder, by_checksum] : camps) {
        if (by_checksum.size() > 1) Outvote(by_checksum, kPartNames[part]);
      }
    }
  }

  void Outvote(const std::map<uint64_t, std::vector<int>>& camps, const char* part) {
    std::vector<int> voters;
    for (const auto& [checksum, ranks] : camps)
      voters.insert(voters.end(), ranks.begin(), ranks.end());
    std::ranges::sort(voters);
    const auto most = std::ranges::find_if(
        camps, [&](const auto& camp) { return 2 * camp.second.size() > voters.size(); });
    if (most == camps.end()) {
      findings_.push_back(Cat(NameRanks(voters), " should hold the same ", part,
                              ", but do not, and there is no majority"));
      return;
    }
    for (const int rank : voters) {
      if (!std::ranges::binary_search(most->second, rank))
        Blame(rank, Cat("holds other ", part, " than its replicas"));
    }
  }

  // NCCL may sum in another order each time, so without run.deterministic this proves nothing.
  void Arrivals() {
    for (int rank = 0; rank < std::ssize(all_); ++rank) {
      if (!all_[rank].received) continue;
      const std::string finding =
          Cat(Name(rank), " received two different inputs for ", all_[rank].difference);
      if (!Repeats(job_)) return Log("warning: in two runs of a checked step, " + finding);
      findings_.push_back(finding);
    }
  }

  const Job& job_;
  std::vector<Evidence> all_;  // by rank
  std::vector<std::string> findings_;
  std::set<std::string> hosts_;
};

}  // namespace

// With run.deterministic, the Trainer has already checked that a step repeats.
Integrity::Integrity(Trainer& trainer, const World& world)
    : trainer_(trainer),
      world_(world),
      repeatability_(trainer.job().settings.run.deterministic ? Repeatability::kSeen
                                                              : Repeatability::kUntried) {}

bool Integrity::Checks(int64_t step) const {
  const int64_t every = trainer_.job().settings.guard.check_every;
  return every > 0 && step % every == 0;
}

void Integrity::Seal(int64_t step) {
  if (Checks(step + 1)) seal_ = StateChecksums();
}

std::vector<uint64_t> Integrity::StateChecksums() {
  std::array<std::vector<Tensor>, kParts> parts;
  for (const FlatBucket& bucket : trainer_.state().buckets) {
    std::vector<Tensor>& weights = parts[bucket.routed ? kExpertWeights : kWeights];
    std::vector<Tensor>& optimizer = parts[bucket.routed ? kExpertOptimizer : kOptimizer];
    weights.push_back(bucket.kept.weights);
    for (const FlatBucket::Scaled& scaled : bucket.scaled) weights.push_back(scaled.amax);
    optimizer.insert(optimizer.end(), bucket.slots.begin(), bucket.slots.end());
    if (!bucket.fixed && bucket.own.masters != bucket.own.weights)
      optimizer.push_back(bucket.own.masters);
  }
  for (const Untrained& weights : trainer_.state().untrained)
    parts[kWeights].push_back(weights.values);
  parts[kUnshared] = trainer_.state().unshared;
  Checksums checksums(trainer_.executor(), trainer_.program().io.checksums);
  for (const std::vector<Tensor>& part : parts) checksums.Add(part);
  return checksums.Take();
}

bool Integrity::ReplicasDiffer(const std::vector<uint64_t>& state) {
  for (int part = static_cast<int>(replicas_.size()); part < kParts; ++part)
    replicas_.push_back(world_.Split(FirstHolder(trainer_.job().mesh, world_.rank(), part)));
  bool differ = false;
  for (int part = 0; part < kParts; ++part) {
    const auto checksum = static_cast<int64_t>(state[part]);
    if (replicas_[part].Max(checksum) != checksum) differ = true;
  }
  return differ;
}

// After a passing fault further runs agree, and with a kernel that is not repeatable they do not.
void Integrity::TryRepeatability(const Batch& batch) {
  const std::optional<ReplayChecksums::Mark> mark = ReplayChecksums::Disagreement(trainer_, batch);
  const Status repeats =
      world_.Agree(mark && !mark->received ? Failure(mark->kernel->Describe(), " on rank ",
                                                     world_.rank(), " of ", cpu::HostName())
                                           : OkStatus());
  if (repeats.ok()) return;
  repeatability_ = Repeatability::kDisproved;
  if (!world_.is_root()) return;
  Log(Cat("warning: ", repeats.message(),
          " gives other results in each run, so checked steps will compare only the state"));
}

std::optional<Corruption> Integrity::ComputeGradients(const Batch& batch) {
  const ReplayChecksums first = ReplayChecksums::Of(trainer_, batch);
  const ReplayChecksums::Mark* mark = nullptr;
  if (repeatability_ != Repeatability::kDisproved)
    mark = first.FirstDifference(ReplayChecksums::Of(trainer_, batch));
  if (repeatability_ == Repeatability::kUntried) {
    repeatability_ = Repeatability::kSeen;
    if (world_.Any(mark != nullptr)) TryRepeatability(batch);
  }

  Evidence own = {cpu::HostName(), StateChecksums()};
  own.changed = static_cast<int>(std::ranges::mismatch(own.state, seal_).in1 - own.state.begin());
  if (mark != nullptr && repeatability_ == Repeatability::kSeen) {
    own.difference = mark->kernel->Describe();
    own.received = mark->received;
  }
  const bool replicas_differ = ReplicasDiffer(own.state);
  if (!world_.Any(replicas_differ || own.changed != kParts || !own.difference.empty()))
    return std::nullopt;
  std::vector<Evidence> all;
  for (const std::string& text : world_.Gather(Json(own).dump())) all.push_back(Json::parse(text));
  Corruption corruption = Jury(trainer_.job(), std::move(all)).Verdict();
  corruption.message = world_.Broadcast(corruption.message);
  return corruption.message.empty() ? std::nullopt : std::optional(corruption);
}

}  // namespace lockstep
