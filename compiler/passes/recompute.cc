#include "compiler/passes/recompute.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "graph/op.h"
#include "graph/use_def.h"

namespace lockstep {
namespace {

class Recomputer {
 public:
  Recomputer(const std::vector<Recompute>& levels, const Graph& graph, Tape& tape)
      : tape_(tape),
        forward_(graph.nodes.size()),
        writers_(tape.buffers.size()),
        repeatable_(graph.nodes.size()) {
    for (const Instruction& instruction : tape.instructions) {
      if (instruction.origin.phase != Phase::kForward) break;
      forward_[instruction.origin.node].push_back(instruction);
    }
    const UseDef use_def(tape.instructions);
    for (int buffer = 0; buffer < std::ssize(writers_); ++buffer) {
      for (const UseDef::Use& def : use_def.Defs(buffer)) {
        const Origin& origin = tape.instructions[def.at].origin;
        if (origin.phase == Phase::kForward) writers_[buffer].insert(origin.node);
      }
    }
    for (size_t n = 0; n < graph.nodes.size(); ++n) {
      const Node& node = graph.nodes[n];
      const bool in_block = node.layer > 0 && node.layer < graph.layers - 1;
      repeatable_[n] =
          node.always_recomputed || (in_block && levels[node.layer] >= node.op->recomputed_from());
    }
    KeepWhatCrossesLayers(graph, use_def);
    KeepWhatSharesABufferWithTheKept();
  }

  void Run() {
    Routine edited;
    for (auto begin = tape_.instructions.begin(); begin != tape_.instructions.end();) {
      const Origin origin = begin->origin;
      const auto end = std::find_if(begin, tape_.instructions.end(), [&](const Instruction& i) {
        return i.origin.node != origin.node ||
               (i.origin.phase == Phase::kForward) != (origin.phase == Phase::kForward);
      });
      if (origin.phase == Phase::kForward) {
        edited.insert(edited.end(), begin, end);
      } else {
        AppendBackward({begin, end}, edited);
      }
      begin = end;
    }
    tape_.instructions = WithoutIdleRepeats(std::move(edited));
  }

 private:
  // A node is repeated for what it saves, and its own result may be of no use: the experts' second
  // GEMM and the way back from them, for one.
  Routine WithoutIdleRepeats(Routine routine) const {
    std::vector<bool> used(tape_.buffers.size(), true);
    for (const auto& [original, again] : again_) used[again] = false;
    Routine kept;
    for (Instruction& i : std::views::reverse(routine)) {
      const auto is_needed = [&](const Operand& o) { return o.written && used[o.tensor.buffer]; };
      const bool sends = !i.kernel && i.collective == Collective::kSendRecv;
      if (!sends && std::ranges::none_of(i.operands, is_needed)) continue;
      for (const Operand& operand : i.operands) used[operand.tensor.buffer] = true;
      kept.push_back(std::move(i));
    }
    std::ranges::reverse(kept);
    return kept;
  }

  // Any use counts: the loss reads its input only in the backward pass.
  void KeepWhatCrossesLayers(const Graph& graph, const UseDef& use_def) {
    for (int buffer = 0; buffer < std::ssize(writers_); ++buffer) {
      for (const int writer : writers_[buffer]) {
        for (const UseDef::Use& use : use_def.Uses(buffer)) {
          if (graph.nodes[writer].layer != tape_.instructions[use.at].origin.layer)
            repeatable_[writer] = false;
        }
      }
    }
  }

  // Nodes that work in place on one buffer are all repeated, or none is.
  void KeepWhatSharesABufferWithTheKept() {
    for (bool changed = true; std::exchange(changed, false);) {
      for (const std::set<int>& nodes : writers_) {
        if (std::ranges::all_of(nodes, [&](int n) { return repeatable_[n]; })) continue;
        for (const int n : nodes) {
          changed |= repeatable_[n];
          repeatable_[n] = false;
        }
      }
    }
  }

  // Adds to `nodes` those that must run again before `instructions` can.
  void FindNeeds(std::span<const Instruction> instructions, std::set<int>& nodes) {
    for (const Instruction& instruction : instructions) {
      for (const Operand& operand : instruction.operands) {
        const int buffer = operand.tensor.buffer;
        const std::set<int>& writers = writers_[buffer];
        if (writers.empty() || !repeatable_[*writers.begin()] || again_.contains(buffer)) continue;
        again_[buffer] = tape_.buffers.Add(tape_.buffers[buffer]);
        for (const int n : writers) {
          if (nodes.insert(n).second) FindNeeds(forward_[n], nodes);
        }
      }
    }
  }

  // `backward` is the backward pass of one node.
  void AppendBackward(std::span<const Instruction> backward, Routine& edited) {
    std::set<int> nodes;
    FindNeeds(backward, nodes);
    for (const int n : nodes) {
      for (const Instruction& instruction : forward_[n]) {
        edited.emplace_back(Renamed(instruction)).origin.phase = Phase::kInputGradient;
      }
    }
    for (const Instruction& instruction : backward) edited.push_back(Renamed(instruction));
  }

  Instruction Renamed(Instruction instruction) const {
    for (Operand& operand : instruction.operands) {
      const auto renamed = again_.find(operand.tensor.buffer);
      if (renamed != again_.end()) operand.tensor.buffer = renamed->second;
    }
    return instruction;
  }

  Tape& tape_;
  std::vector<Routine> forward_;        // by node
  std::vector<std::set<int>> writers_;  // by buffer: the nodes that write it going forward
  std::vector<bool> repeatable_;        // by node
  std::map<int, int> again_;            // a buffer, and the one that it is computed into again
};

}  // namespace

void AddRecomputation(const std::vector<Recompute>& levels, const Graph& graph, Tape& tape) {
  Recomputer(levels, graph, tape).Run();
}

}  // namespace lockstep
