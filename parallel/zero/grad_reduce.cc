#include "parallel/zero/grad_reduce.h"

#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// Adds the squares of the gradients that this rank counts to their tensors' totals, in as few runs
// as can be. What lies between two rects is padding, whose gradient is zero.
void AddSquares(GradientReducer& reducer, const State& state, const Tensor& totals, bool by_layer,
                Routine& routine) {
  struct Run {
    Tensor gradients;
    Tensor total;
  };
  std::vector<Run> runs;
  bool open = false;
  for (const ShardRect& rect : state.rects) {
    const Tensor& gradients = rect.state.gradients;
    const Tensor total = by_layer ? totals.Rows(state.tensors[rect.tensor].layer, 1) : totals;
    const bool counted = gradients && rect.counted();
    if (counted && open && runs.back().gradients.buffer == gradients.buffer &&
        runs.back().total == total) {
      Tensor& run = runs.back().gradients;
      run.rows = (gradients.end() - run.offset) / SizeOf(gradients.dtype);
    } else if (counted) {
      runs.push_back({gradients, total});
    }
    open = counted;
  }
  for (const Run& run : runs) routine.push_back(reducer.AddSquares(run.gradients, run.total));
}

// The last sums of one kind of bucket, which wait for their turn on the network.
class Backlog {
 public:
  // What is summed among tensor ranks goes at once, since they do not share this pace.
  void Add(Chain chain, Routine& routine) {
    for (Instruction& i : chain) {
      const bool among_tensor_ranks = i.group == Group::kTensor || i.group == Group::kKeyValue ||
                                      i.group == Group::kExpertTensor;
      among_tensor_ranks ? routine.push_back(std::move(i)) : waiting_.push_back(std::move(i));
    }
  }

  void IssueWhatIsDue(double now, const Pace& pace, Routine& routine) {
    for (; !waiting_.empty() && now >= free_; waiting_.pop_front()) {
      if (waiting_.front().communicates()) free_ = now + pace.duration(waiting_.front());
      routine.push_back(std::move(waiting_.front()));
    }
  }

  void Flush(Routine& routine) {
    while (!waiting_.empty()) IssueStretch(waiting_, routine);
  }

 private:
  Chain waiting_;
  double free_ = 0;
};

}  // namespace

void ReduceGradients(GradientReducer& reducer, const State& state, bool reshard,
                     const std::optional<Pace>& pace, Program& program, Routine& routine) {
  auto trained = std::views::filter(state.buckets, [](const FlatBucket& b) { return !b.frozen; });
  // Only the first tensor rank adds a row-parallel linear's bias, so the ranks' last uses of the
  // vectors may differ. A last use that they share keeps their collectives in one order.
  for (const FlatBucket& bucket : trained) {
    if (bucket.vectors && program.groups[Group::kTensor].size > 1)
      routine.push_back(Instruction::Of(kernels::Release{bucket.whole.gradients}));
  }
  std::multimap<int, Instruction> openings;              // by the position that they precede
  std::multimap<int, Chain> chains;                      // by the position that they follow
  std::multimap<int, std::pair<Backlog*, Chain>> paced;  // likewise
  std::array<Backlog, 2> backlogs;                       // of dense and of routed buckets
  for (const UnshardInterval& interval :
       FindUnshardIntervals(state, &Flat::gradients, reshard, program.buffers, routine)) {
    openings.emplace(interval.first, reducer.Open(interval));
    // A bucket that ZeRO splits must not wait, as its whole gradient would take memory meanwhile.
    const FlatBucket& bucket = *interval.bucket;
    if (pace && interval.whole == bucket.kept.gradients) {
      paced.emplace(interval.last,
                    std::pair(&backlogs[bucket.routed ? 1 : 0], reducer.Reduce(interval)));
    } else {
      chains.emplace(interval.last, reducer.Reduce(interval));
    }
  }

  Routine edited;
  edited.reserve(routine.size() * 9 / 8);
  for (const FlatBucket& bucket : trained) reducer.BeginStep(bucket, edited);
  // A chain goes on by a stretch for each layer, so that its collectives have that long.
  std::vector<Chain> open;
  Occasion advanced;
  const auto advance = [&] {
    for (Chain& chain : open) IssueStretch(chain, edited);
    std::erase_if(open, [](const Chain& chain) { return chain.empty(); });
  };
  double now = 0;
  for (int at = 0; at < std::ssize(routine); ++at) {
    while (auto opening = openings.extract(at)) edited.push_back(opening.mapped());
    const double progress = pace ? pace->progress(routine[at]) : 0;
    const Occasion occasion = OccasionOf(routine[at]);
    edited.push_back(std::move(routine[at]));
    while (auto entry = paced.extract(at))
      entry.mapped().first->Add(std::move(entry.mapped().second), edited);
    now += progress;
    for (Backlog& backlog : backlogs) {
      if (pace && progress > 0) backlog.IssueWhatIsDue(now, *pace, edited);
    }
    if (!chains.contains(at)) continue;
    if (std::exchange(advanced, occasion) != occasion) advance();
    while (auto chain = chains.extract(at))
      IssueStretch(open.emplace_back(std::move(chain.mapped())), edited);
  }
  while (!open.empty()) advance();
  for (Backlog& backlog : backlogs) backlog.Flush(edited);
  for (const FlatBucket& bucket : trained) reducer.EndStep(bucket, edited);
  routine = std::move(edited);
}

void AddGradientSquares(GradientReducer& reducer, const State& state, const StepIo& io,
                        Routine& routine) {
  AddSquares(reducer, state, io.metric(kGradientSquaresMetric), /*by_layer=*/false, routine);
  // The layers' norms take a pass of their own, so that asking for them changes no bit of the norm.
  if (const Tensor layers = io.metric(kLayerSquaresMetric))
    AddSquares(reducer, state, layers, /*by_layer=*/true, routine);
}

}  // namespace lockstep
