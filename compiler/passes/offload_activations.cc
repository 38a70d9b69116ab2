#include "compiler/passes/offload_activations.h"

#include <algorithm>
#include <map>

#include "graph/use_def.h"
#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// Time is counted in the FLOPs of the routine's GEMMs. A link moves so many bytes during one: an
// H100's 52 GB/s, or a disk's 5, against the 600 TFLOP/s of its step.
constexpr double kHostBytesAFlop = 52e9 / 600e12;
constexpr double kDiskBytesAFlop = 5e9 / 600e12;
constexpr double kGpuOverCpu = 1000;
// A buffer rests for the rest of a forward pass and for about three times that in the loss and the
// backward pass.
constexpr double kForwardShareOfRest = 0.25;
constexpr double kMargin = 1.3;  // for a fetch, whose lateness would stall

// A buffer that lies unused from one position in the routine to another.
struct Rest {
  int buffer = 0;
  int from = 0;
  int to = 0;
  int released = 0;  // before this position
};

std::vector<Rest> FindRests(const Routine& routine, const Buffers& buffers) {
  const UseDef use_def(routine);
  const auto forward = [&](const UseDef::Use& use) {
    return routine[use.at].origin.phase == Phase::kForward;
  };
  std::vector<Rest> list;
  for (int buffer = 0; buffer < std::ssize(buffers); ++buffer) {
    if (buffers[buffer].role != Role::kPassing) continue;
    const std::span<const UseDef::Use> uses = use_def.Uses(buffer);
    const auto last = std::find_if(uses.rbegin(), uses.rend(), forward);
    if (last != uses.rbegin() && last != uses.rend())
      list.push_back({buffer, last->at, last[-1].at});
  }
  std::ranges::stable_sort(list, {}, &Rest::from);
  return list;
}

class Offloader {
 public:
  Offloader(Routine& routine, Buffers& buffers, double bytes_a_flop)
      : routine_(routine), buffers_(buffers), bytes_a_flop_(bytes_a_flop) {
    for (const Instruction& i : routine_)
      clock_.push_back(clock_.back() + (i.communicates() ? 0 : i.kernel->flops()));
  }

  void Run() {
    std::vector<Rest> rests = Choose();
    std::ranges::stable_sort(rests, std::greater(), &Rest::to);
    double link_taken_from = clock_.back();
    for (const Rest& rest : rests) {
      link_taken_from = std::min(link_taken_from, clock_[rest.to]) - kMargin * Duration(rest);
      const auto in_time = std::ranges::upper_bound(clock_, link_taken_from) - clock_.begin() - 1;
      Move(rest, std::max(static_cast<int>(in_time), rest.released));
    }
    Rewrite();
  }

 private:
  double Duration(const Rest& rest) const {
    return static_cast<double>(buffers_[rest.buffer].bytes) / bytes_a_flop_;
  }

  std::vector<Rest> Choose() const {
    std::vector<Rest> chosen;
    double link_free = 0;
    for (Rest rest : FindRests(routine_, buffers_)) {
      const double start = clock_[rest.from + 1];
      const double gone = std::max(link_free, start) + Duration(rest);
      if (gone > start + kForwardShareOfRest * (clock_[rest.to] - start)) continue;
      link_free = gone;
      rest.released = static_cast<int>(std::ranges::lower_bound(clock_, gone) - clock_.begin());
      chosen.push_back(rest);
    }
    return chosen;
  }

  void Move(const Rest& rest, int fetched) {
    const Tensor stored =
        buffers_.NewOffloaded(DType::kE4M3, buffers_[rest.buffer].bytes, 1);  // as bytes
    Tensor before = stored;
    before.buffer = rest.buffer;
    Tensor after = stored;
    after.buffer = buffers_.Add(buffers_[rest.buffer]);
    renamed_[rest.buffer] = {rest.to, after.buffer};
    moves_.emplace(std::pair(rest.from + 1, 0), Instruction::Put(before, stored));
    moves_.emplace(std::pair(rest.released, 1), Instruction::Of(kernels::Release{before}));
    moves_.emplace(std::pair(fetched, 2 + rest.to), Instruction::Fetch(stored, after));
  }

  void Rewrite() {
    Routine edited;
    auto move = moves_.begin();
    for (int at = 0; at < std::ssize(routine_); ++at) {
      for (; move != moves_.end() && move->first.first == at; ++move)
        edited.push_back(move->second);
      for (Operand& operand : edited.emplace_back(std::move(routine_[at])).operands) {
        const auto renamed = renamed_.find(operand.tensor.buffer);
        if (renamed != renamed_.end() && at >= renamed->second.first)
          operand.tensor.buffer = renamed->second.second;
      }
    }
    routine_ = std::move(edited);
  }

  Routine& routine_;
  Buffers& buffers_;
  double bytes_a_flop_;
  std::vector<double> clock_ = {0};  // when each instruction starts
  // By the position they precede, and their turn.
  std::multimap<std::pair<int, int>, Instruction> moves_;
  std::map<int, std::pair<int, int>> renamed_;  // by buffer: from which position, to which
};

}  // namespace

void OffloadActivations(const Job& job, Buffers& buffers, Routine& routine) {
  const MemorySettings& memory = job.settings.memory;
  const double rate = memory.offload_dir.empty() ? kHostBytesAFlop : kDiskBytesAFlop;
  Offloader(routine, buffers,
            rate * memory.offload_pace * (job.device() == DeviceKind::kCpu ? kGpuOverCpu : 1))
      .Run();
}

}  // namespace lockstep
