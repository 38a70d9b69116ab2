#include "train/guards/replay_checksums.h"

#include <algorithm>
#include <map>

#include "train/guards/checksums.h"

namespace lockstep {
namespace {

class Recorder {
 public:
  explicit Recorder(Trainer& trainer)
      : executor_(trainer.executor()),
        buffers_(trainer.program().buffers),
        only_forward_(!Repeats(trainer.job())),
        checksums_(executor_, trainer.program().io.checksums),
        cleared_(executor_.stream().device().NewEvent()),
        born_(buffers_.size()) {}

  void Before(const Instruction& instruction, Stream& stream) {
    ClearNewBuffers(instruction, stream);
    for (const auto& [tensor, written] : instruction.operands) {
      if (instruction.communicates()) {
        if (written) arrivals_[tensor.buffer].Add(tensor);
      } else if (Covers(instruction, tensor) && arrivals_[tensor.buffer].IsNewsIn(tensor)) {
        Add({&instruction, /*received=*/true}, {tensor});
      }
    }
  }

  void After(const Instruction& instruction) {
    std::vector<Tensor> results;
    for (const auto& [tensor, written] : instruction.operands) {
      if (written && Covers(instruction, tensor)) results.push_back(tensor);
    }
    if (!results.empty()) Add({&instruction, /*received=*/false}, results);
  }

  ReplayChecksums Finish() { return {std::move(marks_), checksums_.Take()}; }

 private:
  // What communications have put into one buffer. It is checksummed when a kernel first uses it,
  // since only then has the stream waited for it.
  struct Arrivals {
    void Add(const Tensor& view) {
      if (std::ranges::count(views, view) == 0) views.push_back(view);
      std::erase_if(summed, [&](const Tensor& old) { return old.Overlaps(view); });
    }
    bool IsNewsIn(const Tensor& operand) {
      const bool news =
          std::ranges::any_of(views, [&](const Tensor& view) { return view.Overlaps(operand); }) &&
          std::ranges::count(summed, operand) == 0;
      if (news) summed.push_back(operand);
      return news;
    }

    std::vector<Tensor> views;
    std::vector<Tensor> summed;
  };

  bool Covers(const Instruction& instruction, const Tensor& tensor) const {
    const Role role = buffers_[tensor.buffer].role;
    if (instruction.communicates() || role == Role::kCounts) return false;
    return !only_forward_ ||
           (instruction.origin.phase == Phase::kForward && role <= Role::kGathered);
  }

  // Some results leave rows unwritten, which would hold whatever the memory held before.
  void ClearNewBuffers(const Instruction& instruction, Stream& stream) {
    for (const Operand& operand : instruction.operands) {
      const Buffer& buffer = buffers_[operand.tensor.buffer];
      if (buffer.role >= Role::kCounts || buffer.offloaded || born_[operand.tensor.buffer])
        continue;
      born_[operand.tensor.buffer] = true;
      executor_.stream().Zero(executor_.Bind(operand.tensor).base, buffer.bytes);
      if (!instruction.communicates()) continue;
      executor_.stream().Record(*cleared_);
      stream.Wait(*cleared_);
    }
  }

  void Add(const ReplayChecksums::Mark& mark, const std::vector<Tensor>& tensors) {
    marks_.push_back(mark);
    checksums_.Add(tensors);
  }

  Executor& executor_;
  const Buffers& buffers_;
  bool only_forward_;
  Checksums checksums_;
  std::unique_ptr<Event> cleared_;
  std::vector<bool> born_;            // by buffer
  std::map<int, Arrivals> arrivals_;  // by buffer
  std::vector<ReplayChecksums::Mark> marks_;
};

}  // namespace

ReplayChecksums ReplayChecksums::Of(Trainer& trainer, const Batch& batch) {
  Recorder recorder(trainer);
  const auto observation = trainer.executor().Observe(
      {.before = [&](const Instruction& i, Stream& stream) { recorder.Before(i, stream); },
       .after = [&](const Instruction& i, Stream& /*stream*/) { recorder.After(i); }});
  trainer.executor().TakeTraffic();  // the metrics count only the last run
  trainer.ComputeGradients(batch);
  return recorder.Finish();
}

std::optional<ReplayChecksums::Mark> ReplayChecksums::Disagreement(Trainer& trainer,
                                                                   const Batch& batch) {
  constexpr int kRuns = 3;
  const ReplayChecksums first = Of(trainer, batch);
  const Mark* earliest = nullptr;
  for (int run = 1; run < kRuns; ++run) {
    const Mark* mark = first.FirstDifference(Of(trainer, batch));
    if (mark != nullptr && (earliest == nullptr || mark < earliest)) earliest = mark;
  }
  return earliest == nullptr ? std::nullopt : std::optional(*earliest);
}

const ReplayChecksums::Mark* ReplayChecksums::FirstDifference(const ReplayChecksums& other) const {
  const auto at = std::ranges::mismatch(checksums, other.checksums).in1;
  return at == checksums.end() ? nullptr : &marks[at - checksums.begin()];
}

}  // namespace lockstep
