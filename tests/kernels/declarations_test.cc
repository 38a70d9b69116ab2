#include <gmock/gmock.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "kernels/adapted_matmul.h"
#include "kernels/address_answers.h"
#include "kernels/attention_sink.h"
#include "kernels/checksum.h"
#include "kernels/compression.h"
#include "kernels/copy_heads.h"
#include "kernels/decay_gates.h"
#include "kernels/distillation.h"
#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/exact_sum.h"
#include "kernels/expert_adapters.h"
#include "kernels/experts.h"
#include "kernels/fill_drawn.h"
#include "kernels/fp8_moments.h"
#include "kernels/fp8_weights.h"
#include "kernels/fused_matmul.h"
#include "kernels/gated_norm.h"
#include "kernels/gram.h"
#include "kernels/latent_keys.h"
#include "kernels/logical_checksum.h"
#include "kernels/matrix_blocks.h"
#include "kernels/matrix_update.h"
#include "kernels/momentum.h"
#include "kernels/nf4.h"
#include "kernels/norm.h"
#include "kernels/ordered_sum.h"
#include "kernels/qk_clip.h"
#include "kernels/recurrence.h"
#include "kernels/refresh.h"
#include "kernels/sandwich_norm.h"
#include "kernels/short_conv.h"
#include "kernels/split_norm.h"
#include "kernels/squared_relu.h"
#include "kernels/tally.h"

// A field that is neither an operand nor a listed scalar would be missing from a printed Program.
namespace lockstep::kernels {
namespace {

using AllKernels = std::tuple<
    ActivationForward, ActivationBackward, AdamW, NarrowAdamW, AttentionForward, AttentionMerge,
    AttentionBackward, AttentionSink, AttentionSinkBackward, Checksum, LogitStatistics,
    CrossEntropy, Add, ScaleRows, Copy, Download, Release, Zero, EmbeddingForward,
    EmbeddingBackward, ExpertActivation, ExpertActivationBackward,
    ActivatedMatmul<ExpertActivation>, ActivatedMatmul<ExpertActivationBackward>, Experts,
    SpreadForOverflow, ComputeAmax, Cast, Widen, MatmulActivation, MatmulActivationBackward,
    MatmulCrossEntropy, MatmulLatentKeys, SandwichNorm, GroupedMatmul, Matmul, Gram, ScaleAndShift,
    Nesterov, SquaresOfParts, Normalize, Descend, NormForward, NormBackward, SortChoices,
    AddressRows, SpreadRows, CollectRows, FillNormal, Dropout, ColumnSum, Sum, Rope, Route,
    RouteBackward, QueueChoices, TallyQueues, DropChoices, CountChoices, Rebalance, Scale, SoftCap,
    SigmoidGate, RowDot, SplitNorm, LatentKeys, LatentKeysBackward, ClampedActivation,
    ClampedActivationBackward, ActivatedMatmul<ClampedActivation>,
    ActivatedMatmul<ClampedActivationBackward>, GroupedColumnSum, ScatterWeights,
    GatherWeightGradients, BlockMatmul, CastBlocks, ActivatedCast<ActivationForward>,
    ActivatedCast<ActivationBackward>, PackRows, CastWeightBlocks, AmaxOfShares,
    ActivatedMatmul<ExpertActivation, BlockMatmul>, PrepareChunks, Sweep, SweepBack, ChunkGradients,
    CarryState, DecayGates, DecayGatesBackward, AddRowSums, ShortConv, ShortConvBackward, GatedNorm,
    CopyHeads, SquaredRelu, FillDrawn, AddTerm, AddSums, NarrowSums, AddToDigits, RoundDigits,
    AddSquaresToDigits, OrderedSum, LogicalChecksum, AddressAnswers, AdaptedExperts, AdaptedMatmul,
    AdaptedMatmulThen<ActivationForward>, AdaptedMatmulThen<ActivationBackward>, QuantizeNf4,
    DequantizeNf4, MeasureLogitPair, DistillationLoss, CopyBlocks, ClipGradient, CountUpdate,
    AdamDirection, NormRatio, ScaleColumns, LimitNormGrowth, DrawProjection, RefreshRoots,
    RefreshBases, RefreshProjection, Fp8AdamW, Fp8Nesterov, LargestLogits, ClipHeads, DrawEmptyRows,
    GramSchmidt, CosineBasis, TransposeBlocks, TakeLargest, MergePicks>;

TEST(Declarations, TheListHereHasEveryKernel) {
  constexpr std::string_view kMark = "kName = \"";
  std::set<std::string> declared;
  for (const auto& entry : std::filesystem::directory_iterator("kernels")) {
    if (entry.path().extension() != ".h") continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      const size_t at = line.find(kMark);
      if (at == std::string::npos) continue;
      declared.insert(line.substr(at + kMark.size(), line.rfind('"') - at - kMark.size()));
    }
  }
  const auto names = [](auto... all) { return std::set<std::string>{all.kName...}; };
  EXPECT_EQ(std::apply(names, AllKernels{}), declared);
}

#if __has_builtin(__builtin_clear_padding)
template <class T>
void ClearBytes(const T& field) {
  std::memset(const_cast<void*>(static_cast<const void*>(&field)), 0, sizeof field);
}

template <class T>
void ClearScalars(const T& field) {
  if constexpr (requires { field.scalars(); }) {
    std::apply([](const auto&... listed) { (ClearScalars(listed), ...); }, field.scalars().second);
  } else if constexpr (!std::is_class_v<T>) {
    ClearBytes(field);
  }
}

// Sets all of a kernel's bytes, clears its padding and what it lists, and counts what is left.
template <class K>
int64_t UnlistedBytes() {
  K kernel;
  std::memset(static_cast<void*>(&kernel), 1, sizeof kernel);
  __builtin_clear_padding(&kernel);
  std::apply([](const auto&... tensors) { (ClearBytes(tensors), ...); }, kernel.operands());
  ClearScalars(kernel);
  std::array<char, sizeof kernel> bytes{};
  std::memcpy(bytes.data(), &kernel, sizeof kernel);
  return std::ranges::count(bytes, 1);
}

TEST(Declarations, OperandsAndScalarsCoverEveryField) {
  struct Forgetful : Copy {
    int16_t unlisted = 0;
  };
  EXPECT_EQ(UnlistedBytes<Forgetful>(), 2);
  const auto check = []<class K>(const K&) { EXPECT_EQ(UnlistedBytes<K>(), 0) << K::kName; };
  std::apply([&](const auto&... all) { (check(all), ...); }, AllKernels{});
}
#endif

}  // namespace
}  // namespace lockstep::kernels
