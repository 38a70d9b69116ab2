#include "compiler/passes/interleave.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "compiler/nominal_cost.h"
#include "compiler/passes/ordering.h"

namespace lockstep {
namespace {

// Messages are taken to cost at least this share of the kernels. An order that hides them then also
// hides quicker ones, and suits a network that is slower than the nominal one.
constexpr double kLeastMessageShare = 0.6;
constexpr double kLeastMessageShareOnCpus = 1;  // whose networks vary far more
// Kernels slow down beside a message, so it takes less of their nominal time to hide it.
constexpr double kMessageOverKernels = 0.8;
// What a message that is under way counts, beside time that is lost already. Later kernels may hide
// it, but one that is left at a step's end holds up two stages.
constexpr double kUnderWay = 0.35;
constexpr double kUnderWayAtTheEnd = 1.5;
constexpr int kMessagesInFlight = 8;  // of a pass; an earlier one is taken to be over

struct Chore {
  enum Resource { kWithin, kBetween, kCompute };

  Resource resource = kCompute;
  double cost = 0;
  int messages_before = 0;
  std::vector<int> awaits;  // messages of its pass, by their number
};

// A pass as the clock sees it.
struct Strand {
  Strand(Routine pass, bool awaits_handover, const Buffers& buffers, const Job& job) {
    OrderStreams(pass, /*overlap=*/true);
    int messages = awaits_handover ? 1 : 0;
    for (const Instruction& i : pass) {
      Chore& chore = chores.emplace_back(Chore{.messages_before = messages});
      for (const int earlier : i.after) chore.awaits.push_back(chores[earlier].messages_before);
      if (!i.communicates()) {
        computing += chore.cost = NominalKernelCost(i, buffers, job);
      } else {
        chore.resource = CrossesNodes(i.group, job) ? Chore::kBetween : Chore::kWithin;
        talking += chore.cost = kMessageOverKernels * NominalCollectiveCost(i, buffers, job);
        ++messages;
      }
      progress.push_back(computing);
      layers.insert(i.origin.layer);
    }
    if (awaits_handover && !chores.empty()) chores[0].awaits.push_back(0);
    for (double& done : progress) done /= std::max(computing, 1.0);
  }

  void SlowMessages(double factor) {
    for (Chore& chore : chores) chore.cost *= chore.resource == Chore::kCompute ? 1 : factor;
  }

  std::vector<Chore> chores;
  std::vector<double> progress = {0};  // the share of its kernels' cost before each place
  std::set<int> layers;
  double computing = 0;
  double talking = 0;
};

// The device after some instructions of both passes. As in the executor and in NCCL, a message
// starts after all earlier kernels have ended and all earlier messages have started.
struct Clock {
  Clock After(const Chore& chore, int pass) const {
    Clock next = *this;
    double ready = now;
    for (const int message : chore.awaits) {
      if (chore.messages_before - message <= kMessagesInFlight)
        ready = std::max(ready, ends[pass][message % kMessagesInFlight]);
    }
    if (chore.resource == Chore::kCompute) {
      next.now = ready + chore.cost;
    } else {
      next.started = std::max({ready, started, link_free[chore.resource]});
      next.link_free[chore.resource] = next.started + chore.cost;
      next.ends[pass][chore.messages_before % kMessagesInFlight] = next.started + chore.cost;
    }
    return next;
  }

  // Lower is better.
  double Score(double weight) const {
    return now + (std::max(link_free[0] - now, 0.0) + std::max(link_free[1] - now, 0.0)) * weight;
  }

  double now = 0;  // when the last kernel ends
  double started = 0;
  std::array<double, 2> link_free{};
  std::array<std::array<double, kMessagesInFlight>, 2> ends{};  // by pass and message
};

// For one place in the forward pass: the places in the backward pass that may go with it, and
// whether the best way to each ends with a forward instruction.
struct AlignmentRow {
  size_t first = 0;
  std::vector<bool> from_forward;
};

// Dynamic programming over pairs of places, as in aligning two sequences.
std::vector<AlignmentRow> Align(const Strand& forward, const Strand& backward, const Clock& start) {
  const double width = 1 / static_cast<double>(std::max<size_t>(forward.layers.size(), 1));
  const auto place_at = [&](double progress) {
    return static_cast<size_t>(std::ranges::lower_bound(backward.progress, progress) -
                               backward.progress.begin());
  };
  const size_t chores = forward.chores.size();
  std::vector<AlignmentRow> rows(chores + 1);
  std::vector<Clock> above;
  for (size_t f = 0; f <= chores; ++f) {
    const size_t first = rows[f].first =
        std::max<size_t>(place_at(forward.progress[f] - width), 1) - 1;
    const size_t last = std::min(place_at(f < chores ? forward.progress[f + 1] + width : 2),
                                 backward.chores.size());
    const double weight = f < chores ? kUnderWay : kUnderWayAtTheEnd;
    std::vector<Clock> clocks;
    clocks.reserve(last + 1 - first);
    for (size_t b = first; b <= last; ++b) {
      Clock best = start;
      bool from_forward = f > 0 && b - rows[f - 1].first < above.size();
      if (from_forward) best = above[b - rows[f - 1].first].After(forward.chores[f - 1], 0);
      if (b > first) {
        const Clock other = clocks.back().After(backward.chores[b - 1], 1);
        from_forward = from_forward && best.Score(weight) < other.Score(weight);
        if (!from_forward) best = other;
      }
      clocks.push_back(best);
      rows[f].from_forward.push_back(from_forward);
    }
    above = std::move(clocks);
  }
  return rows;
}

// `handover` is the bytes that a pass takes from another stage, and gives to one.
std::vector<Turn> BestTurns(const Routine& forward, const Routine& backward, const Buffers& buffers,
                            int64_t handover, const Job& job) {
  Strand first(forward, /*awaits_handover=*/false, buffers, job);
  Strand second(backward, /*awaits_handover=*/handover > 0, buffers, job);
  const double share =
      job.device() == DeviceKind::kCpu ? kLeastMessageShareOnCpus : kLeastMessageShare;
  const double factor = std::max(
      share * (first.computing + second.computing) / std::max(first.talking + second.talking, 1.0),
      1.0);
  for (Strand* strand : {&first, &second}) strand->SlowMessages(factor);

  // The backward pass's input is still arriving at the start, and the forward pass's output should
  // have left by the end.
  Clock start;
  if (handover > 0) {
    const Chore transfer = {Chore::kBetween, factor * NominalHandoverCost(handover, job)};
    start = start.After(transfer, 1);
    first.chores.push_back(transfer);
    first.progress.push_back(1);
  }

  const std::vector<AlignmentRow> rows = Align(first, second, start);
  std::vector<Turn> turns;
  for (size_t f = first.chores.size(), b = backward.size(); f > 0 || b > 0;) {
    turns.push_back({std::min(f, forward.size()), b});
    while (b > 0 && !rows[f].from_forward[b - rows[f].first]) --b;
    while (f > 0 && rows[f].from_forward[b - rows[f].first]) --f;
  }
  std::ranges::reverse(turns);
  return turns;
}

// The instructions of which all ranks of a stage have equally many: communications, and the uses of
// weight matrices, around which ZeRO adds its own.
class Landmarks {
 public:
  Landmarks(const Chunks& rank, int chunk, Pass::Kind kind) {
    const auto is_matrix = [&](const Operand& o) {
      return rank.matrices.contains(o.tensor.buffer);
    };
    size_t place = 0;
    for (const Instruction& i : rank.chunks[chunk].passes[kind]) {
      ++place;
      if (i.communicates() || std::ranges::any_of(i.operands, is_matrix)) starts_.push_back(place);
    }
    starts_.push_back(place + 1);
  }

  // The place in this pass that answers to `place` in the leader's.
  size_t PlaceLike(size_t place, const Landmarks& leader) const {
    LS_CHECK(starts_.size() == leader.starts_.size() && "the ranks of a stage have unlike passes");
    const auto passed =
        std::ranges::upper_bound(leader.starts_, place) - leader.starts_.begin() - 1;
    const size_t last = starts_[passed + 1] - 1;
    if (place + 1 == leader.starts_[passed + 1]) return last;
    return std::min(starts_[passed] + place - leader.starts_[passed], last);
  }

 private:
  std::vector<size_t> starts_ = {0};  // of the pass and after each landmark; then one past its end
};

}  // namespace

void SetFillerAside(Chunk& chunk, bool whole_term) {
  Routine& pass = chunk.passes[Pass::kBackward];
  auto last = pass.end();
  bool hides = false;
  for (auto i = pass.begin(); i != pass.end(); ++i) {
    if (i->communicates()) hides = true;
    if (i->communicates() || i->kernel->flops() == 0) continue;
    if (!std::exchange(hides, false) && i->origin.phase == Phase::kWeightGradient) last = i;
  }
  if (last == pass.end()) return;
  chunk.filler = {*last};
  const auto follows = [&](const Instruction& i) {
    return i.origin.phase == Phase::kWeightGradient &&
           std::ranges::any_of(chunk.filler,
                               [&](const Instruction& f) { return i.ConflictsWith(f); });
  };
  for (auto i = pass.erase(last); whole_term && i != pass.end();) {
    if (follows(*i)) {
      chunk.filler.push_back(std::move(*i));
      i = pass.erase(i);
    } else {
      ++i;
    }
  }
}

std::vector<Turn> Interleave(const Chunks& own, const Chunks& leader, int forward_chunk,
                             int backward_chunk, const Job& job) {
  const int64_t handover =
      job.mesh.pipeline == 1 ? 0 : leader.chunks[0].handovers[0].back().tensor.bytes();
  std::vector<Turn> turns = BestTurns(leader.chunks[forward_chunk].passes[Pass::kForward],
                                      leader.chunks[backward_chunk].passes[Pass::kBackward],
                                      leader.tape.buffers, handover, job);
  const auto follow = [&](int chunk, Pass::Kind kind, size_t Turn::*place) {
    const Landmarks here(own, chunk, kind);
    const Landmarks there(leader, chunk, kind);
    for (Turn& turn : turns) turn.*place = here.PlaceLike(turn.*place, there);
  };
  follow(forward_chunk, Pass::kForward, &Turn::forward);
  follow(backward_chunk, Pass::kBackward, &Turn::backward);
  return turns;
}

}  // namespace lockstep
