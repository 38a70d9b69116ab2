#include "kernels/refresh.h"

#include <algorithm>
#include <cmath>

#include "kernels/eigenvectors.h"
#include "kernels/elementwise.h"
#include "kernels/factorize.h"
#include "kernels/matmul.h"
#include "kernels/split_norm.h"

namespace lockstep::kernels {
namespace {

// Textbook counts of FLOPs, in units of side³.
constexpr double kCubesOfEigenvectors = 9;
constexpr double kCubesOfQr = 8.0 / 3;
// Assumed: the share of a GEMM's throughput that a factorisation reaches.
constexpr double kFactorizationShare = 0.01;

// The parts of a Refresh's `work`. The eigenpairs take the room of all but `third`.
struct Work {
  explicit Work(const Tensor& all)
      : first(all.Rows(0, all.cols)),
        second(all.Rows(all.cols, all.cols)),
        estimates(all.Rows(2 * all.cols, 1).Flat()),
        third(all.Rows(2 * all.cols + 2, all.cols)),
        pairs{Tensor::Dense(DType::kF64, all.cols, all.cols, first.data()),
              Tensor::Dense(DType::kF64, all.cols, 1, estimates.data())} {}

  Tensor first;
  Tensor second;
  Tensor estimates;
  Tensor third;
  Eigenpairs pairs;
};

int64_t ReadUpdates(const Refresh& refresh, Stream& stream) {
  float updates = 0;
  stream.Download(&updates, refresh.updates.data(), sizeof updates);
  return static_cast<int64_t>(updates);
}

// Writes x's leading left singular vectors, or its right ones, as TakeEigenvectors does.
bool FindSingularVectors(const Tensor& x, bool right, const Tensor& to, const Work& room,
                         Stream& stream) {
  Launch(stream, GramInF64{x, room.pairs.vectors, /*columns=*/right});
  if (!Eigendecompose(stream, room.pairs.vectors, room.pairs.values)) return false;
  Launch(stream, TakeEigenvectors{room.pairs, to});
  return true;
}

void IterateBasis(const RefreshBases& k, int64_t block, Stream& stream) {
  const int64_t blocks = k.blocks();
  const Work room(k.work);
  const Tensor& product = room.first;
  const Tensor& fresh = room.second;
  const Tensor& estimates = room.estimates;
  const Tensor basis = k.bases.Part(block, blocks);
  Launch(stream, Matmul{.a = basis, .b = k.factors.Part(block, blocks), .c = product});
  Launch(stream, RowDot{.a = basis, .b = product, .dots = estimates});
  Launch(stream, ShiftProduct{estimates, basis, product});
  Launch(stream, SortByKeys{estimates, product, fresh});
  OrthonormalizeByQr(stream, fresh);

  const Tensor squares = k.exp_avg_sq.Part(block, blocks);
  Launch(stream, SortByKeys{estimates, squares, k.spare, /*columns=*/k.right});
  Launch(stream, Copy{k.spare, squares});

  const Tensor mean = k.exp_avg.Part(block, blocks);
  const Tensor& turn = product;
  Launch(stream, Matmul{.a = fresh, .b = basis, .c = turn, .transpose_b = true});
  Launch(stream, k.right ? Matmul{.a = mean, .b = turn, .c = k.spare, .transpose_b = true}
                         : Matmul{.a = turn, .b = mean, .c = k.spare});
  Launch(stream, Copy{k.spare, mean});
  Launch(stream, Copy{fresh, basis});
}

}  // namespace

Pricing Refresh::PricingOn(const Target& target) {
  return {.share = kFactorizationShare, .host_waits = target.cuda()};
}

int64_t Refresh::ScratchBytes(const Target& target) const {
  return std::max(FactorizationBytes(work.cols), target.cuda() ? Matmul::kCudaWorkspace : 0);
}

double Refresh::MeanFlops(int64_t blocks, double cubes) const {
  return static_cast<double>(blocks) * cubes * std::pow(work.cols, 3) /
         static_cast<double>(cadence.every);
}

double RefreshRoots::flops() const { return MeanFlops(blocks(), kCubesOfEigenvectors); }
double RefreshBases::flops() const { return MeanFlops(blocks(), kCubesOfQr); }
double RefreshProjection::flops() const { return MeanFlops(1, kCubesOfEigenvectors); }

// Where a factorisation fails, the last result stays, here as in the two kernels below.
void RefreshRoots::OnAnyDevice(Stream& stream) const {
  const int64_t update = ReadUpdates(*this, stream);
  const Work room(work);
  const Tensor& vectors = room.third;
  for (int64_t block = 0; block < blocks(); ++block) {
    if (!cadence.IsDue(update, block)) continue;
    update == 1
        ? Launch(stream, GramInF64{gradients.Part(block, blocks()), room.pairs.vectors, right})
        : Launch(stream, CopyToF64{factors.Part(block, blocks()), room.pairs.vectors});
    if (!Eigendecompose(stream, room.pairs.vectors, room.pairs.values)) continue;
    Launch(stream, ScaleByEigenvalues{room.pairs, vectors, -1.0F / 8});
    Launch(
        stream,
        Matmul{.a = vectors, .b = vectors, .c = roots.Part(block, blocks()), .transpose_a = true});
  }
}

void RefreshBases::OnAnyDevice(Stream& stream) const {
  const int64_t update = ReadUpdates(*this, stream);
  const Work room(work);
  for (int64_t block = 0; block < blocks(); ++block) {
    if (update == 1) {
      const Tensor basis = bases.Part(block, blocks());
      if (FindSingularVectors(gradients.Part(block, blocks()), right, basis, room, stream))
        OrthonormalizeByQr(stream, basis);
    } else if (cadence.IsDue(update, block)) {
      IterateBasis(*this, block, stream);
    }
  }
}

// The rows that stand for the null space are not made orthogonal to the others: the gradient would
// then project onto them as rounding errors alone, which Adam would scale up to whole steps.
void RefreshProjection::OnAnyDevice(Stream& stream) const {
  if (!cadence.IsDue(ReadUpdates(*this, stream), 0)) return;
  if (FindSingularVectors(gradient, gradient.rows >= gradient.cols, projection, Work(work), stream))
    Launch(stream, FixSigns{projection});
}

}  // namespace lockstep::kernels
