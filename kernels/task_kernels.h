#pragma once

#include "kernels/adamw.h"
#include "kernels/address_answers.h"
#include "kernels/attention_sink.h"
#include "kernels/block_matmul.h"
#include "kernels/clamped_experts.h"
#include "kernels/compression.h"
#include "kernels/decay_gates.h"
#include "kernels/eigenvectors.h"
#include "kernels/exact_sum.h"
#include "kernels/fill_drawn.h"
#include "kernels/fp8_moments.h"
#include "kernels/fp8_weights.h"
#include "kernels/gram.h"
#include "kernels/matrix_blocks.h"
#include "kernels/matrix_update.h"
#include "kernels/momentum.h"
#include "kernels/nf4.h"
#include "kernels/permute.h"
#include "kernels/qk_clip.h"
#include "kernels/random.h"
#include "kernels/recurrence.h"
#include "kernels/route.h"
#include "kernels/rowwise.h"
#include "kernels/split_norm.h"
#include "kernels/tally.h"

// The kernels that are nothing but tasks, as kernels/team.h describes. The one file of each device
// that includes this defines LS_ENTRY, to compile them.
namespace lockstep::kernels {

LS_ENTRY(NarrowAdamW)
LS_ENTRY(AddressAnswers)
LS_ENTRY(AttentionSink)
LS_ENTRY(SinkGradientParts)
LS_ENTRY(WidenBlocks)
LS_ENTRY(ScatterWeights)
LS_ENTRY(GatherWeightGradients)
LS_ENTRY(DrawEmptyRows)
LS_ENTRY(GramSchmidt)
LS_ENTRY(CosineBasis)
LS_ENTRY(TransposeBlocks)
LS_ENTRY(TakeLargest)
LS_ENTRY(MergePicks)
LS_ENTRY(AddRowSums)
LS_ENTRY(SortByKeys)
LS_ENTRY(GramInF64)
LS_ENTRY(CopyToF64)
LS_ENTRY(TakeEigenvectors)
LS_ENTRY(FixSigns)
LS_ENTRY(ScaleByEigenvalues)
LS_ENTRY(ShiftProduct)
LS_ENTRY(AddToDigits)
LS_ENTRY(RoundDigits)
LS_ENTRY(FillDrawn)
LS_ENTRY(Fp8AdamW)
LS_ENTRY(Fp8Nesterov)
LS_ENTRY(AmaxOfShares)
LS_ENTRY(ScaleAndShift)
LS_ENTRY(CopyBlocks)
LS_ENTRY(ClipGradient)
LS_ENTRY(CountUpdate)
LS_ENTRY(AdamDirection)
LS_ENTRY(NormRatio)
LS_ENTRY(ScaleColumns)
LS_ENTRY(LimitNormGrowth)
LS_ENTRY(DrawProjection)
LS_ENTRY(Nesterov)
LS_ENTRY(SquaresOfParts)
LS_ENTRY(Normalize)
LS_ENTRY(Descend)
LS_ENTRY(QuantizeNf4)
LS_ENTRY(AddressRows)
LS_ENTRY(LargestLogits)
LS_ENTRY(ClipHeads)
LS_ENTRY(FillNormal)
LS_ENTRY(CarryState)
LS_ENTRY(Route)
LS_ENTRY(RouteBackward)
LS_ENTRY(SigmoidGate)
LS_ENTRY(RowDot)
LS_ENTRY(SplitNorm)
LS_ENTRY(QueueChoices)
LS_ENTRY(TallyQueues)
LS_ENTRY(DropChoices)
LS_ENTRY(CountChoices)
LS_ENTRY(Rebalance)

}  // namespace lockstep::kernels
