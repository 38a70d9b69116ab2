#include "parallel/zero/fp8_weights.h"

#include <array>
#include <utility>

#include "kernels/elementwise.h"
#include "kernels/fp8_weights.h"

namespace lockstep {
namespace {

// An amax covers the whole of a parameter, however the ranks split it.
void CastTensors(const State& state, const UpdateOfRun& update, Program& program,
                 Routine& routine) {
  std::vector<FlatBucket::Scaled> all;
  std::vector<const FlatBucket*> buckets;
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.in_blocks || (update && bucket.frozen)) continue;
    all.insert(all.end(), bucket.scaled.begin(), bucket.scaled.end());
    buckets.resize(all.size(), &bucket);
  }
  if (all.empty()) return;

  // A row for each rank that holds other parts of the parameters, and a column for each parameter.
  const ShardGroups zero = ShardGroups::Dense();
  const std::array holders = {Group::kTensor, zero.weights, zero.gradients, zero.optimizer};
  int64_t ranks = 1;
  for (const Group group : holders) ranks *= program.groups[group].size;
  const Tensor table = program.buffers.New(DType::kF32, ranks, std::ssize(all));
  Tensor own = table;
  Routine gathers;
  for (const Group group : holders) {
    const Tensor whole = std::exchange(own, program.groups.OwnPart(group, own));
    if (own != whole) gathers.push_back(Instruction::AllGather(group, own, whole));
  }

  routine.push_back(Instruction::Of(kernels::Zero{own}));
  for (int64_t i = 0; i < table.cols; ++i) {
    if (!all[i].own.masters) continue;
    if (update) update(*buckets[i], all[i].own);
    routine.push_back(Instruction::Of(kernels::ComputeAmax{all[i].own.masters, own.Cols(i, 1)}));
  }
  routine.insert(routine.end(), gathers.rbegin(), gathers.rend());
  for (int64_t i = 0; i < table.cols; ++i) {
    const Trainable& part = all[i].own;
    routine.push_back(Instruction::Of(kernels::ComputeAmax{table.Cols(i, 1), all[i].amax}));
    if (part.masters)
      routine.push_back(Instruction::Of(kernels::Cast{part.masters, all[i].amax, part.weights}));
  }
}

// The parameters in blocks of the dense buckets, or of the experts'. Each tensor rank has blocks of
// its own, but ZeRO's shards and offloaded runs cut through them.
class BlockCaster {
 public:
  BlockCaster(const State& state, bool routed, bool with_frozen, Program& program, Routine& routine)
      : program_(program), routine_(routine) {
    for (const FlatBucket& bucket : state.buckets) {
      if (!bucket.in_blocks || bucket.routed != routed || (bucket.frozen && !with_frozen)) continue;
      for (const FlatBucket::Scaled& scaled : bucket.scaled) {
        parameters_.push_back({&scaled, &bucket, bucket.RunsOf(scaled.own, program.buffers)});
        blocks_ += scaled.amax.size();
        cut_ |= parameters_.back().runs.size() > 1;
      }
    }
    const ShardGroups zero = routed ? ShardGroups::Experts() : ShardGroups::Dense();
    for (const Group group : {zero.optimizer, zero.gradients, zero.weights}) {
      if (program.groups[group].size > 1) holders_.push_back(group);
    }
  }

  void Run(const UpdateOfRun& update) {
    if (parameters_.empty()) return;
    if (!cut_ && holders_.empty()) {
      for (const InBlocks& p : parameters_) Pass(p, update, {.amax = p.scaled->amax});
      return;
    }
    const Tensor table = program_.buffers.New(DType::kF64, blocks_, 1);
    routine_.push_back(Instruction::Of(kernels::Zero{table}));
    for (int64_t at = 0; const InBlocks& p : parameters_)
      Pass(p, update, {.shares = p.TakeShares(table, at)});
    for (const Group group : holders_) routine_.push_back(Instruction::AllReduce(group, table));
    for (int64_t at = 0; const InBlocks& p : parameters_) {
      routine_.push_back(
          Instruction::Of(kernels::AmaxOfShares{p.TakeShares(table, at), p.scaled->amax}));
      Pass(p, nullptr, {.given = p.scaled->amax});
    }
  }

 private:
  struct InBlocks {
    Tensor TakeShares(const Tensor& table, int64_t& at) const {
      return table.Rows(std::exchange(at, at + scaled->amax.size()), scaled->amax.size());
    }

    const FlatBucket::Scaled* scaled;
    const FlatBucket* bucket;
    std::vector<Trainable> runs;
  };

  void Pass(const InBlocks& p, const UpdateOfRun& update, kernels::CastWeightBlocks cast) {
    cast.first = p.scaled->first;
    cast.rows = p.scaled->rows;
    cast.cols = p.scaled->cols;
    for (const Trainable& run : p.runs) {
      if (update) update(*p.bucket, run);
      cast.masters = run.masters;
      if (!cast.shares) cast.y = run.weights;
      routine_.push_back(Instruction::Of(cast));
      cast.first += run.masters.rows;
    }
  }

  Program& program_;
  Routine& routine_;
  std::vector<InBlocks> parameters_;
  std::vector<Group> holders_;
  int64_t blocks_ = 0;
  bool cut_ = false;  // into several runs
};

}  // namespace

void CastWeights(const State& state, const UpdateOfRun& update, Program& program,
                 Routine& routine) {
  CastTensors(state, update, program, routine);
  for (const bool routed : {false, true})
    BlockCaster(state, routed, /*with_frozen=*/!update, program, routine).Run(update);
}

}  // namespace lockstep
