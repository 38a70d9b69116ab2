#include "kernels/recurrence.h"

#include "kernels/alignment.h"

namespace lockstep::kernels {
namespace {

constexpr int kWidestKeyOnTensorCores = 128;

// The FLOPs of one GEMM for each token and head, of a depth and a width.
double ForEachToken(const RecurrenceShape& s, int heads, int depth, int width) {
  return 2.0 * static_cast<double>(s.tokens()) * heads * depth * width;
}

// Either sweep multiplies the state by the queries and twice by the keys, and a chunk's values by
// its two triangular tables. The delta rule has one of the keys' GEMMs and one table to itself.
double FlopsOfASweep(const RecurrenceShape& s, int columns) {
  return ForEachToken(s, s.heads, s.key_dim, columns) * (s.delta() ? 3 : 2) +
         ForEachToken(s, s.heads, kChunk / 2, columns) * (s.delta() ? 2 : 1);
}

}  // namespace

const char* RecurrenceShape::ObstacleIn(DType dtype) const {
  if (dtype != DType::kBf16) return "linear attention goes token by token unless it is in bf16";
  if (key_dim > kWidestKeyOnTensorCores)
    return "linear attention goes token by token if its keys are wider than 128";
  if (key_dim % kWide != 0 || value_dim % kWide != 0)
    return "linear attention goes token by token unless its heads' widths are multiples of 8";
  if (by_channel() && heads != key_heads)
    return "KDA goes token by token if its value heads share keys";
  return nullptr;
}

Choice RecurrenceInputs::Choose(const Target& target) const {
  if (!target.cuda()) return {};
  if (const char* obstacle = shape.ObstacleIn(q.dtype)) return {Backend::kPlain, obstacle};
  if (!AllWide({q, k, v}))
    return {Backend::kPlain, "linear attention goes token by token unless its rows are aligned"};
  return {target.hopper_kernels ? Backend::kHopper : Backend::kDefault};
}

// Assumed shares of a GEMM's rate. A sweep has a CTA for each 64 columns of a head's state, and so
// may leave multiprocessors idle.
Pricing RecurrenceInputs::PricingOn(const Target& target, int columns) const {
  constexpr double kOnCpu = 0.2;
  constexpr double kTokenByToken = 0.01;
  constexpr double kOnTensorCores = 0.4;
  constexpr int64_t kMultiprocessors = 132;
  if (!target.cuda()) return {KernelKind::kOther, kOnCpu};
  if (Choose(target).backend == Backend::kPlain)
    return {KernelKind::kPlainAttention, kTokenByToken};
  const int64_t ctas = int64_t{shape.sequences} * shape.heads * CeilDiv(columns, kChunk);
  const double busy =
      ctas == 0 ? 1
                : static_cast<double>(ctas) / static_cast<double>(RoundUp(ctas, kMultiprocessors));
  return {KernelKind::kOther, kOnTensorCores * busy};
}

double PrepareChunks::flops() const {
  const RecurrenceShape& s = in.shape;
  return tables.scores ? ForEachToken(s, s.key_heads, s.key_dim, kChunk / 2) * (s.delta() ? 2 : 1)
                       : 0;
}

double Sweep::flops() const { return FlopsOfASweep(in.shape, state_rows()); }
double SweepBack::flops() const { return FlopsOfASweep(in.shape, in.shape.value_dim); }

double ChunkGradients::flops() const {
  const RecurrenceShape& s = in.shape;
  return FlopsOfASweep(s, s.value_dim) +
         ForEachToken(s, s.heads, kChunk / 2, s.key_dim) * (s.delta() ? 4 : 2);
}

}  // namespace lockstep::kernels
