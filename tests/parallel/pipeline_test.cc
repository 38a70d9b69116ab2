#include <set>

#include "compiler/compile.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

constexpr int kBlocksOfAStage = 6;

std::vector<Routine> EqualStages(const std::string& schedule, int stages, int chunks,
                                 int micro_batches) {
  const std::vector<int> blocks(stages * chunks, kBlocksOfAStage / chunks);
  const Job job = Must(
      SmallJob(Cat("model.layers=", stages * kBlocksOfAStage, " data.global_batch=", micro_batches,
                   " parallel.pipeline=", stages, " parallel.schedule=", schedule,
                   " parallel.chunks=", chunks, " parallel.layers=[", Join(blocks, ","), "]"),
               stages));
  std::vector<Routine> routines(stages);
  for (int stage = 0; stage < stages; ++stage)
    routines[stage] = Compile(job, stage).program[kGradients];
  return routines;
}

// Plays the stages' routines. Communication is free, and a kernel takes its FLOPs; the embedding
// and the head take nothing, so that stages are equal.
class Clockwork {
 public:
  explicit Clockwork(std::vector<Routine> routines) : stages_(routines.size()) {
    for (size_t s = 0; s < routines.size(); ++s) stages_[s].routine = std::move(routines[s]);
    for (bool moved = true; std::exchange(moved, false);) {
      for (int s = 0; s < std::ssize(stages_); ++s) moved |= Advance(s);
    }
  }

  // Of one stage, in a whole step.
  double Work(Phase phase) const { return stages_[0].work[static_cast<int>(phase)]; }
  double Bubble() const {
    double end = 0;
    for (const Stage& stage : stages_) {
      EXPECT_EQ(stage.next, stage.routine.size());
      end = std::max(end, stage.clock);
    }
    return end - Work(Phase::kForward) - Work(Phase::kInputGradient) - Work(Phase::kWeightGradient);
  }

 private:
  struct Stage {
    Routine routine;
    size_t next = 0;
    double clock = 0;
    std::array<double, 4> work{};
    std::map<int, std::pair<int, size_t>>
        sources;                              // of a received buffer: a stage, and its nth send
    std::map<int, size_t> received;           // by peer
    std::map<int, std::vector<double>> sent;  // times, by peer
  };

  bool Advance(int index) {
    Stage& stage = stages_[index];
    const size_t first = stage.next;
    for (; stage.next < stage.routine.size(); ++stage.next) {
      const Instruction& i = stage.routine[stage.next];
      for (size_t n = 0; n < i.peers.size(); ++n) {
        const auto& [tensor, written] = i.operands[n];
        if (written) stage.sources[tensor.buffer] = {i.peers[n], stage.received[i.peers[n]]++};
        if (!written) stage.sent[i.peers[n]].push_back(stage.clock);
      }
      if (i.communicates()) continue;
      for (const Operand& operand : i.operands) {
        if (!stage.sources.contains(operand.tensor.buffer)) continue;
        const auto [peer, nth] = stage.sources[operand.tensor.buffer];
        const std::vector<double>& times = stages_[peer].sent[index];
        if (nth >= times.size()) return stage.next > first;
        stage.clock = std::max(stage.clock, times[nth]);
      }
      const bool is_head = i.origin.layer > kBlocksOfAStage * std::ssize(stages_);
      const double time = is_head ? 0 : i.kernel->flops();
      stage.clock += time;
      stage.work[static_cast<int>(i.origin.phase)] += time;
    }
    return stage.next > first;
  }

  std::vector<Stage> stages_;
};

TEST(Pipeline, EachBubbleMeetsItsFormula) {
  for (const int p : {2, 3, 4}) {
    for (const int m : {p, p + 1, 2 * p + 1, 3 * p}) {
      SCOPED_TRACE(Cat(p, " stages, ", m, " micro-batches"));
      const Clockwork plain(EqualStages("1f1b", p, 1, m));
      const double f = plain.Work(Phase::kForward) / m;
      const double w = plain.Work(Phase::kWeightGradient) / m;
      const double b = plain.Work(Phase::kInputGradient) / m + w;
      ASSERT_GT(w, 0);
      EXPECT_DOUBLE_EQ(plain.Bubble(), (p - 1) * (f + b));
      EXPECT_DOUBLE_EQ(Clockwork(EqualStages("gpipe", p, 1, m)).Bubble(), (p - 1) * (f + b));
      EXPECT_DOUBLE_EQ(Clockwork(EqualStages("interleaved", p, 2, m)).Bubble(),
                       (p - 1) * (f + b) / 2);
      EXPECT_DOUBLE_EQ(Clockwork(EqualStages("interleaved", p, 3, m)).Bubble(),
                       (p - 1) * (f + b) / 3);
      EXPECT_DOUBLE_EQ(Clockwork(EqualStages("zero-bubble", p, 1, m)).Bubble(),
                       (p - 1) * (f + b - 2 * w));
    }
  }
}

// The most micro-batches that have had their first kernel, and not their last.
int MostHeld(const Routine& routine) {
  std::map<int, int> left;
  for (const Instruction& i : routine) left[i.origin.micro_batch] += i.communicates() ? 0 : 1;
  std::set<int> held;
  size_t most = 0;
  for (const Instruction& i : routine) {
    if (i.communicates() || i.origin.micro_batch < 0) continue;
    held.insert(i.origin.micro_batch);
    most = std::max(most, held.size());
    if (--left[i.origin.micro_batch] == 0) held.erase(i.origin.micro_batch);
  }
  return static_cast<int>(most);
}

TEST(Pipeline, AStageHoldsAtMostAsManyMicroBatchesAsThereAreStages) {
  for (int stage = 0; stage < 4; ++stage) {
    EXPECT_EQ(MostHeld(EqualStages("1f1b", 4, 1, 12)[stage]), 4 - stage);
    EXPECT_EQ(MostHeld(EqualStages("zero-bubble", 4, 1, 12)[stage]), 4);
    EXPECT_EQ(MostHeld(EqualStages("gpipe", 4, 1, 12)[stage]), 12);
  }
}

}  // namespace
}  // namespace lockstep::test
