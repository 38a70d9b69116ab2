#include "plan/simulator.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

namespace lockstep {
namespace {

class Simulation {
 public:
  Simulation(const std::vector<Tasks>& tasks, const SimulationOptions& options)
      : tasks_(tasks), options_(options), stages_(tasks.size()), times_(tasks.size()) {
    for (size_t s = 0; s < tasks.size(); ++s) {
      times_[s].resize(tasks[s].size(), {kNotYet, kNotYet});
      for (int t = 0; const Task& task : tasks[s])
        stages_[s].streams[task.stream].queue.push_back(t++);
    }
  }

  std::vector<std::vector<Interval>> Run() && {
    for (int s = 0; s < std::ssize(stages_); ++s) StartWhatIsReady(s);
    while (!agenda_.empty()) {
      const auto [time, s] = *agenda_.begin();
      now_ = time;
      const Flow flow = TakeFirstToEnd(s);
      Credit(flow.own);
      if (flow.other.stage >= 0) Credit(flow.other);
    }
    for (const std::vector<Interval>& stage : times_) LS_CHECK(stage.back().end != kNotYet);
    return std::move(times_);
  }

 private:
  static constexpr double kNotYet = -1;

  struct Id {
    int stage = -1;
    int task = 0;
  };
  // Work in progress, for one task or for both ends of a transfer.
  struct Flow {
    Work left;
    Id own;
    Id other;
  };
  struct TaskStream {
    std::deque<int> queue;
    size_t unfinished = 0;  // flows that its first task still waits for
  };
  struct Stage {
    std::map<int, TaskStream> streams;
    std::vector<Flow> flows;
    double updated = 0;  // when the flows' remainders held
    double due = 0;      // its entry in the agenda
  };

  const Task& At(Id id) const { return tasks_[id.stage][id.task]; }

  double Speed(const Stage& stage, Resource resource) const {
    const auto same =
        std::ranges::count(stage.flows, resource, [](const Flow& f) { return f.left.resource; });
    if (resource != Resource::kCompute) return 1.0 / static_cast<double>(same);
    const bool talks = std::ranges::any_of(stage.flows, [](const Flow& f) {
      return f.left.resource == Resource::kWithin || f.left.resource == Resource::kBetween;
    });
    return talks ? 1 - options_.overlap_cost : 1;
  }
  double TimeLeft(const Stage& stage, const Flow& flow) const {
    return std::max(flow.left.seconds, 0.0) / Speed(stage, flow.left.resource);
  }
  auto FirstToEnd(Stage& stage) const {
    return std::ranges::min_element(stage.flows, {},
                                    [&](const Flow& f) { return TimeLeft(stage, f); });
  }

  // A change to a stage's flows changes the speed of the others.
  template <class Change>
  void ChangeFlows(int s, const Change& change) {
    Stage& stage = stages_[s];
    for (Flow& flow : stage.flows)
      flow.left.seconds -= (now_ - stage.updated) * Speed(stage, flow.left.resource);
    stage.updated = now_;
    change(stage);
    agenda_.erase({stage.due, s});
    if (stage.flows.empty()) return;
    stage.due = now_ + TimeLeft(stage, *FirstToEnd(stage));
    agenda_.emplace(stage.due, s);
  }

  void AddFlow(Flow flow) {
    if (options_.free_network && flow.left.resource != Resource::kCompute) flow.left.seconds = 0;
    if (flow.left.resource == Resource::kBetween) flow.left.seconds *= options_.network_slowness;
    ChangeFlows(flow.own.stage, [&](Stage& stage) { stage.flows.push_back(flow); });
  }

  Flow TakeFirstToEnd(int s) {
    Flow flow;
    ChangeFlows(s, [&](Stage& stage) {
      const auto first = FirstToEnd(stage);
      flow = *first;
      stage.flows.erase(first);
    });
    return flow;
  }

  void Credit(Id id) {
    TaskStream& stream = stages_[id.stage].streams[At(id).stream];
    if (--stream.unfinished > 0) return;
    stream.queue.pop_front();
    times_[id.stage][id.task].end = now_;
    StartWhatIsReady(id.stage);
  }

  // One collective's start may let the next start, on any stream.
  void StartWhatIsReady(int s) {
    for (bool again = true; std::exchange(again, false);) {
      for (auto& [number, stream] : stages_[s].streams) {
        if (stream.unfinished > 0 || stream.queue.empty()) continue;
        const Id id = {s, stream.queue.front()};
        if (!IsReady(id)) continue;
        const Task& task = At(id);
        times_[s][id.task].start = now_;
        stream.unfinished = std::max<size_t>(task.transfers.size(), 1);
        for (const Task::Transfer& transfer : task.transfers) Post(id, transfer);
        if (task.transfers.empty()) Meet(id);
        again = again || number > 0;
      }
    }
  }

  bool IsReady(Id id) const {
    const std::vector<Interval>& times = times_[id.stage];
    const Task& task = At(id);
    return (task.launched_after < 0 || times[task.launched_after].start != kNotYet) &&
           std::ranges::none_of(task.after, [&](int t) { return times[t].end == kNotYet; });
  }

  // A transfer moves once both ends have posted it, on the sender's links.
  void Post(Id id, const Task::Transfer& transfer) {
    const std::pair channel = transfer.is_send ? std::pair(id.stage, transfer.stage)
                                               : std::pair(transfer.stage, id.stage);
    std::deque<Id>& waiting = posts_[channel];
    if (waiting.empty() || waiting.front().stage == id.stage) return waiting.push_back(id);
    const Id peer = waiting.front();
    waiting.pop_front();
    AddFlow(transfer.is_send ? Flow{transfer.work, id, peer} : Flow{transfer.work, peer, id});
  }

  void Meet(Id id) {
    const Task& task = At(id);
    if (task.meeting <= 1) return AddFlow({task.work, id});
    std::vector<Id>& present = meetings_[{task.stream, task.meeting}];
    present.push_back(id);
    if (std::ssize(present) < task.meeting) return;
    for (const Id party : std::exchange(present, {})) AddFlow({At(party).work, party});
  }

  const std::vector<Tasks>& tasks_;
  SimulationOptions options_;
  std::vector<Stage> stages_;
  std::vector<std::vector<Interval>> times_;
  double now_ = 0;
  std::set<std::pair<double, int>> agenda_;              // when each busy stage next ends a flow
  std::map<std::pair<int, int>, std::deque<Id>> posts_;  // by sender and receiver
  std::map<std::pair<int, int>, std::vector<Id>> meetings_;  // by stream and size
};

}  // namespace

std::vector<std::vector<Interval>> Simulate(const std::vector<Tasks>& stages,
                                            const SimulationOptions& options) {
  return Simulation(stages, options).Run();
}

}  // namespace lockstep
