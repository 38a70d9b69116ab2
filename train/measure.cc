#include "train/measure.h"

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/stopwatch.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"
#include "kernels/stand_in.h"
#include "train/metrics/profile.h"
#include "train/trainer.h"

namespace lockstep {
namespace {

constexpr int64_t kNoiseElements = 1 << 22;
constexpr double kLeastSecondsMeasured = 1;

// What a rank's stand-ins share.
struct AbsentPeers {
  void Hold(const std::vector<kernels::StandIn::Result>& results, const Tensor& source,
            Stream& stream) const {
    stream.Wait(*started);  // as under NCCL's implicit launch order
    stream.Record(*started);
    kernels::Launch(stream, kernels::StandIn{results, source, seconds});
  }

  Tensor noise;  // since zeros would draw less power, and make GEMMs faster
  std::unique_ptr<Event> started;
  double seconds = 0;  // of the collective that is being issued
};

// Each peer answers a collective as this rank does, which keeps the counts of routed rows true.
// What a peer sends by itself is noise.
class StandInCommunicator : public Communicator {
 public:
  StandInCommunicator(const Membership& own, const AbsentPeers& peers)
      : Communicator(own.index, own.size), peers_(peers) {}

  void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) override {
    Fill(out, in, stream);
  }
  void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) override {
    Fill(out, parts.Flat().Part(rank(), size()), stream);
  }
  void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) override {
    Fill(parts, in, stream);
  }
  void AllToAll(const Tensor& in, const Tensor& out, Stream& stream) override {
    Fill(out, in.Part(rank(), size()), stream);
  }
  void SendRecv(const std::vector<Transfer>& transfers, Stream& stream) override {
    std::vector<kernels::StandIn::Result> results;
    for (const auto& [peer, is_send, tensor] : transfers) {
      if (!is_send) results.push_back({tensor.data(), tensor.bytes()});
    }
    peers_.Hold(results, peers_.noise, stream);
  }

 private:
  void Fill(const Tensor& out, const Tensor& source, Stream& stream) const {
    peers_.Hold({{out.data(), out.bytes()}}, source, stream);
  }

  const AbsentPeers& peers_;
};

// `memory` has room for the noise in f32, and after that in bf16, which is finite as f32 too.
Tensor DrawNoise(std::byte* memory, Stream& stream) {
  const Tensor wide = Tensor::Dense(DType::kF32, 1, kNoiseElements, memory);
  const Tensor narrow = Tensor::Dense(DType::kBf16, 1, kNoiseElements, memory + wide.bytes());
  kernels::Launch(stream,
                  kernels::FillNormal{.y = wide, .logical_cols = wide.cols, .stddev = 0.1F});
  kernels::Launch(stream, kernels::Copy{wide, narrow});
  return narrow;
}

}  // namespace

StatusOr<StageTimes> MeasureStage(const Plan& plan, int stage, bool traced, Device& device,
                                  const World& alone) {
  Job job = plan.job;
  job.hardware.target = device.target();
  job.settings.plan.document_tokens = 0;  // as in RandomTokens
  const int rank = job.mesh.RankFor(stage);
  const Memory noise = device.Allocate(6 * kNoiseElements);
  if (!noise) return Failure(device.name(), " has no free memory; is another job using it?");
  AbsentPeers peers = {.started = device.NewEvent()};
  const auto connections = std::make_shared<Connections>(device);
  const Groups groups = job.mesh.GroupsOf(rank);
  for (int i = 0; i < kGroups; ++i) {
    const auto group = static_cast<Group>(i);
    connections->Substitute(group, std::make_unique<StandInCommunicator>(groups[group], peers));
  }
  LS_ASSIGN(const auto trainer, Trainer::AsRank(rank, job, device, alone, connections));
  Executor& executor = trainer->executor();
  peers.noise = DrawNoise(noise.get(), executor.stream());
  executor.stream().Record(*peers.started);

  const std::vector<Span> spans = SimulateAlone(trainer->program(), job, plan.spec);
  StageTimes times;
  std::unordered_map<const Instruction*, double> seconds;
  for (const auto& [instruction, start, end] : spans) {
    if (instruction->meets_others()) seconds[instruction] = end - start;
    times.simulated_s = std::max(times.simulated_s, end);
  }
  const auto observation = executor.Observe({.before = [&](const Instruction& i, Stream& /*on*/) {
    if (i.meets_others()) peers.seconds = seconds[&i];
  }});

  trainer->DrawWeights(job.settings.run.seed);
  const Batch batch = RandomTokens(job, rank);
  const auto step = [&] {
    trainer->ComputeGradients(batch);
    return trainer->Update(/*step=*/1, /*lr=*/0).skipped
               ? Failure("stage ", stage, " has no finite gradient among stand-ins")
               : OkStatus();
  };
  LS_TRY(step());  // the libraries choose their kernels
  const Stopwatch watch;
  int steps = 0;
  for (; watch.seconds() < kLeastSecondsMeasured; ++steps) LS_TRY(step());
  times.measured_s = watch.seconds() / steps;
  if (!traced) return times;
  Profile profile(executor, alone);
  LS_TRY(step());
  times.trace = TraceFile({TraceEvents(0, spans), TraceEvents(1, profile.Spans())});
  return times;
}

}  // namespace lockstep
