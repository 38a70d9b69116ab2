#include "parallel/pipeline/balance.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

using Counts = std::vector<int64_t>;

int64_t FewestBlocks(int chunk, const StageMap& map) {
  return chunk == 0 || chunk == map.chunks() - 1 ? 0 : 1;
}

// Gives equal blocks, one by one, to the lightest stage. The head costs `head` blocks.
Counts DealBlocks(int64_t blocks, double head, const StageMap& map) {
  Counts counts(map.chunks());
  std::vector<double> stage_costs(map.stages);
  stage_costs[map.stage_of.back()] = head;
  const auto give = [&](int chunk) {
    ++counts[chunk];
    ++stage_costs[map.stage_of[chunk]];
    --blocks;
  };
  const auto load = [&](int chunk) {
    return std::pair(stage_costs[map.stage_of[chunk]],
                     static_cast<double>(counts[chunk]) + (chunk == map.chunks() - 1 ? head : 0));
  };
  for (int chunk = 1; chunk < map.chunks() - 1; ++chunk) give(chunk);
  while (blocks > 0) {
    // Ties go to later stages, which hold fewer micro-batches.
    int lightest = 0;
    for (int chunk = 1; chunk < map.chunks(); ++chunk)
      lightest = load(chunk) <= load(lightest) ? chunk : lightest;
    give(lightest);
  }
  return counts;
}

class UnequalBlocks {
 public:
  UnequalBlocks(std::span<const double> layer_costs, const StageMap& map, int64_t micro_batches)
      : head_(layer_costs.back()), map_(map), micro_batches_(micro_batches) {
    std::partial_sum(layer_costs.begin(), layer_costs.end() - 1, std::back_inserter(before_));
  }

  // The cuts that make the costliest chunk cheapest. With one chunk a stage, no others are better.
  Counts Cut() const {
    struct Best {
      double cost = INFINITY;
      int64_t count = 0;  // of the last chunk's blocks
    };
    // By the number of chunks, and of the blocks that they hold.
    std::vector best(map_.chunks() + 1, std::vector<Best>(before_.size()));
    best[0][0].cost = 0;
    for (int chunk = 0; chunk < map_.chunks(); ++chunk) {
      for (int64_t end = 0; end < std::ssize(before_); ++end) {
        Best& own = best[chunk + 1][end];
        for (int64_t count = FewestBlocks(chunk, map_);
             count <= end && CostOf(chunk, end - count, end) < own.cost; ++count) {
          const double cost =
              std::max(best[chunk][end - count].cost, CostOf(chunk, end - count, end));
          if (cost < own.cost) own = {cost, count};
        }
      }
    }
    Counts counts(map_.chunks());
    int64_t end = std::ssize(before_) - 1;
    for (int chunk = map_.chunks(); chunk > 0; --chunk)
      end -= counts[chunk - 1] = best[chunk][end].count;
    return counts;
  }

  // Moves single blocks from chunk to chunk for as long as that improves the score.
  void Improve(Counts& counts) const {
    std::vector<double> best = ScoreOf(counts);
    for (bool moved = true; std::exchange(moved, false);) {
      for (int from = 0; from < map_.chunks(); ++from) {
        for (int to = 0; to < map_.chunks() && counts[from] > FewestBlocks(from, map_); ++to) {
          Counts trial = counts;
          --trial[from];
          ++trial[to];
          std::vector<double> score = ScoreOf(trial);
          if (score >= best) continue;
          best = std::move(score);
          counts = std::move(trial);
          moved = true;
        }
      }
    }
  }

 private:
  double CostOf(int chunk, int64_t first, int64_t end) const {
    return before_[end] - (chunk == 0 ? 0 : before_[first]) +
           (chunk == map_.chunks() - 1 ? head_ : 0);
  }

  // A step's time, in which the heaviest stage sets the pace and the heaviest chunk the bubble; and
  // to break ties, the stages' costs from the heaviest down.
  std::vector<double> ScoreOf(const Counts& counts) const {
    std::vector<double> score(map_.stages);
    double heaviest_chunk = 0;
    int64_t first = 0;
    for (int chunk = 0; chunk < map_.chunks(); first += counts[chunk++]) {
      const double cost = CostOf(chunk, first, first + counts[chunk]);
      score[map_.stage_of[chunk]] += cost;
      heaviest_chunk = std::max(heaviest_chunk, cost);
    }
    std::ranges::sort(score, std::greater());
    score.insert(score.begin(), static_cast<double>(micro_batches_) * score[0] +
                                    (map_.stages - 1) * heaviest_chunk);
    return score;
  }

  std::vector<double> before_;  // by block: the cost of the embedding and all earlier blocks
  double head_;
  const StageMap& map_;
  int64_t micro_batches_;
};

}  // namespace

std::vector<int64_t> BalanceBlocks(std::span<const double> layer_costs, const StageMap& map,
                                   int64_t micro_batches) {
  const std::span<const double> costs = layer_costs.subspan(1, layer_costs.size() - 2);
  if (std::ranges::count(costs, costs[0]) == std::ssize(costs))
    return DealBlocks(std::ssize(costs), layer_costs.back() / costs[0], map);
  const UnequalBlocks blocks(layer_costs, map, micro_batches);
  Counts counts = blocks.Cut();
  blocks.Improve(counts);
  return counts;
}

}  // namespace lockstep
