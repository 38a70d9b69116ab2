#include "parallel/zero/compressed_sum.h"

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

std::shared_ptr<const Compressor> CompressorOf(const Settings& settings) {
  if (settings.parallel.compression == Compression::kPowerSgd)
    return NewPowerSgd(settings.parallel.compression_rank);
  const std::shared_ptr<const Optimizer> optimizer =
      Optimizers().at(settings.optimizer.name)(settings.optimizer, DType::kF32);
  return {optimizer, optimizer->compressor()};
}

}  // namespace

CompressedSum::CompressedSum(const Settings& settings, Program& program, State& state)
    : program_(program), compressor_(CompressorOf(settings)) {
  if (!compressor_) return;
  state.warm_starts = compressor_->starts_warm();
  for (const bool routed : {false, true}) LayOut(routed, settings.run.seed, state);
}

void CompressedSum::LayOut(bool routed, uint64_t seed, State& state) {
  const Group replicas = (routed ? ShardGroups::Experts() : ShardGroups::Dense()).replicas;
  const int nodes = state.nodes[routed ? 1 : 0] = program_.groups[replicas].size;
  std::map<int, std::pair<Tensor, Tensor>> residuals;  // by bucket
  for (int index = 0; FlatBucket & bucket : state.buckets) {
    if (bucket.routed == routed && !bucket.vectors && !bucket.frozen) {
      bucket.compressed = true;
      residuals[index] = NewState(bucket.own.gradients.rows, state);
      matrices_[replicas];
    }
    ++index;
  }
  for (ShardRect& rect : state.rects) {
    if (!rect.state.gradients || !residuals.contains(rect.bucket)) continue;
    const Tensor gradient = rect.Of(&Trainable::gradients);
    const int64_t first =
        (gradient.offset - state.buckets[rect.bucket].own.gradients.offset) / SizeOf(DType::kF32);
    const auto part_of = [&](const Tensor& all) {
      return all.Rows(first, gradient.size()).Reshaped(rect.rows, rect.cols);
    };
    NodeGradient matrix = {
        .gradient = gradient,
        .residual = part_of(residuals[rect.bucket].first),
        .next_residual = part_of(residuals[rect.bucket].second),
        .key = RandomKeyOfRows(state.tensors[rect.tensor], rect.first_row, seed)};
    if (const int64_t rows = compressor_->WarmRows(rect.rows, rect.cols, nodes); rows > 0) {
      const auto [now, next] = NewState(rows * rect.cols, state);
      matrix.warm_start = now.Reshaped(rows, rect.cols);
      matrix.next_warm_start = next.Reshaped(rows, rect.cols);
    }
    rect.residual = matrix.residual;
    rect.warm_start = matrix.warm_start;
    matrices_[replicas].push_back(matrix);
  }
}

std::pair<Tensor, Tensor> CompressedSum::NewState(int64_t size, State& state) {
  state.unshared.push_back(program_.buffers.New(DType::kF32, size, 1, Role::kOptimizer));
  return states_.emplace_back(state.unshared.back(),
                              program_.buffers.New(DType::kF32, size, 1, Role::kGradients));
}

void CompressedSum::Exchange(Routine& routine) const {
  MatrixEmitter e(program_.buffers, routine);
  for (const auto& entry : matrices_) {
    const Group group = entry.first;
    const int nodes = program_.groups[group].size;
    const auto sum = [&](const Tensor& own) {
      if (nodes > 1) routine.push_back(Instruction::AllReduce(group, own));
    };
    const auto gather = [&](const Tensor& own) {
      const Tensor all = nodes > 1 ? e.New(nodes * own.rows, 1) : own;
      if (nodes > 1) routine.push_back(Instruction::AllGather(group, own, all));
      return all.Reshaped(nodes, own.rows);
    };
    compressor_->Exchange(entry.second, {sum, gather}, e);
  }
}

void CompressedSum::Commit(Routine& routine) const {
  for (const auto& [now, next] : states_)
    routine.push_back(Instruction::Of(kernels::Copy{next, now}));
}

}  // namespace lockstep
