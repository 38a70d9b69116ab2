#pragma once

#include "kernels/route.h"

// Counts of the tokens' choices. Those of a sequence stand in one queue, as in GShard: all first
// choices in the order of their positions, then all second ones. A token's sequence is its sample
// modulo the number of sequences.
namespace lockstep::kernels {

// Writes each choice plus 1 to its place, so that ranks which split a sequence can add their
// queues. The places of padding stay 0.
struct QueueChoices {
  static constexpr const char* kName = "queue_choices";

  In choices;
  In samples;    // i32, a row each
  In positions;  // i32, a row each
  Out queues;    // i32 [sequences, k · seq_len]
  In padding;

  int64_t tasks() const { return choices.rows; }

  template <class Team>
  LS_TASK void Task(int64_t token, Team team) const {
    if (IsPadding(padding, token)) return;
    int* queue = queues.row<int>(*samples.row<uint32_t>(token) % queues.rows);
    for (int j = team.index(); j < choices.cols; j += team.size()) {
      queue[j * (queues.cols / choices.cols) + *positions.row<int>(token)] =
          choices.row<int>(token)[j] + 1;
    }
  }

  auto operands() { return std::tie(choices, samples, positions, padding, queues); }
};

struct TallyQueues {
  static constexpr const char* kName = "tally_queues";
  static constexpr bool kTeamIsABlock = true;

  In queues;
  Out counts;  // i32 [sequences, experts]
  Out limits;  // as `counts`: the place of the first choice past the capacity, or the queue's end
  double capacity_factor = 0;  // an expert takes so many even shares of a queue; 0 is no limit

  int64_t tasks() const { return counts.size(); }

  template <class Team>
  LS_TASK int64_t Capacity(int64_t sequence, Team team) const {
    if (capacity_factor == 0) return queues.cols;
    int queued = 0;
    for (int place = team.index(); place < queues.cols; place += team.size())
      queued += queues.row<int>(sequence)[place] > 0 ? 1 : 0;
    const double room = capacity_factor * team.Sum(queued) / static_cast<double>(counts.cols);
    // 1.1 · 100 is a little above 110 in binary.
    return static_cast<int64_t>(fmin(ceil(room * (1 - 1e-12)), static_cast<double>(queues.cols)));
  }

  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t sequence = task / counts.cols;
    const int64_t expert = task % counts.cols;
    const int64_t capacity = Capacity(sequence, team);
    int& limit = limits.row<int>(sequence)[expert];
    int count = 0;
    for (int first = 0; first < queues.cols; first += team.size()) {
      const int place = first + team.index();
      const bool own = place < queues.cols && queues.row<int>(sequence)[place] == expert + 1;
      const Headcount found = team.Count(own);
      if (own && count + found.before == capacity) limit = place;
      count += found.total;
    }
    if (team.index() != 0) return;
    counts.row<int>(sequence)[expert] = count;
    if (count <= capacity) limit = static_cast<int>(queues.cols);
  }

  LS_SCALARS(capacity_factor)
  auto operands() { return std::tie(queues, counts, limits); }
};

// Copies the choices, with kNowhere for those at or past their expert's limit. Padding takes
// no room, and is never dropped.
struct DropChoices {
  static constexpr const char* kName = "drop_choices";

  In choices;
  In samples;
  In positions;
  In limits;
  Out kept;
  int64_t seq_len = 1;
  In padding;

  int64_t tasks() const { return choices.rows; }

  template <class Team>
  LS_TASK void Task(int64_t token, Team team) const {
    const int* limit = limits.row<int>(*samples.row<uint32_t>(token) % limits.rows);
    for (int j = team.index(); j < choices.cols; j += team.size()) {
      const int expert = choices.row<int>(token)[j];
      const bool fits =
          expert != kNowhere &&
          (IsPadding(padding, token) || j * seq_len + *positions.row<int>(token) < limit[expert]);
      kept.row<int>(token)[j] = fits ? expert : kNowhere;
    }
  }

  LS_SCALARS(seq_len)
  auto operands() { return std::tie(choices, samples, positions, limits, padding, kept); }
};

// counts[i] += the choices that equal first + i, other than those of padding
struct CountChoices {
  static constexpr const char* kName = "count_choices";
  static constexpr bool kTeamIsABlock = true;

  In choices;  // dense
  Out counts;  // f64
  int first = 0;
  In padding;

  int64_t tasks() const { return counts.rows; }

  template <class Team>
  LS_TASK void Task(int64_t i, Team team) const {
    const auto wanted = static_cast<int>(first + i);
    int count = 0;
    for (int64_t at = team.index(); at < choices.size(); at += team.size()) {
      if (choices.data<int>()[at] == wanted && !IsPadding(padding, at / choices.cols)) ++count;
    }
    count = team.Sum(count);
    if (team.index() == 0) counts.data<double>()[i] += count;
  }

  LS_SCALARS(first)
  auto operands() { return std::tie(choices, padding, counts); }
};

// Raises by `rate` the bias of each expert whose load is below the mean, and lowers that of each
// above it.
struct Rebalance {
  static constexpr const char* kName = "rebalance";
  static constexpr bool kTeamIsABlock = true;

  In loads;  // f64
  Out bias;  // f32
  float rate = 0;

  static int64_t tasks() { return 1; }

  template <class Team>
  LS_TASK void Task(int64_t /*task*/, Team team) const {
    double total = 0;
    for (int e = team.index(); e < loads.rows; e += team.size()) total += loads.data<double>()[e];
    total = team.Sum(total);
    for (int e = team.index(); e < loads.rows; e += team.size()) {
      const double excess = loads.data<double>()[e] * static_cast<double>(loads.rows) - total;
      if (excess != 0) bias.data<float>()[e] += excess < 0 ? rate : -rate;
    }
  }

  LS_SCALARS(rate)
  auto operands() { return std::tie(loads, bias); }
};

}  // namespace lockstep::kernels
