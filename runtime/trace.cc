#include "runtime/trace.h"

#include <set>

#include "core/json.h"

namespace lockstep {

std::string LabelOf(const Instruction& instruction) {
  if (instruction.meets_others()) {
    return Cat(instruction.name(), " ", kGroupNames[static_cast<int>(instruction.group)]);
  }
  std::string label = instruction.name();
  if (label.find("matmul") == std::string::npos) return label;
  for (const auto& [tensor, written] : instruction.operands) {
    if (tensor.cols > 1) label += Cat(written ? " > " : " ", tensor.rows, "x", tensor.cols);
    if (written) break;
  }
  return IsFp8(instruction.operands[0].tensor.dtype) ? label + " in fp8" : label;
}

std::string TraceEvents(int rank, const std::vector<Span>& spans) {
  std::vector<std::string> events;
  const auto add = [&](const char* kind, const std::string& name, int stream, Json event) {
    event.update({{"ph", kind}, {"name", name}, {"pid", rank}, {"tid", stream}});
    events.push_back(event.dump());
  };
  add("M", "process_name", 0, {{"args", {{"name", Cat("rank ", rank)}}}});
  std::set<int> streams;
  for (const auto& [instruction, start, end] : spans) {
    const Origin& origin = instruction->origin;
    const int stream = instruction->communicates() ? 1 + static_cast<int>(instruction->group) : 0;
    if (streams.insert(stream).second) {
      add("M", "thread_name", stream,
          {{"args", {{"name", stream == 0 ? "compute" : kGroupNames[stream - 1]}}}});
    }
    add("X", LabelOf(*instruction), stream,
        {{"ts", 1e6 * start},
         {"dur", 1e6 * (end - start)},
         {"args",
          {{"phase", kPhaseNames[static_cast<int>(origin.phase)]},
           {"layer", origin.layer},
           {"micro_batch", origin.micro_batch}}}});
  }
  return Join(events, ",\n");
}

std::string TraceFile(const std::vector<std::string>& events_of_ranks) {
  return "{\"traceEvents\": [\n" + Join(events_of_ranks, ",\n") + "\n]}\n";
}

}  // namespace lockstep
