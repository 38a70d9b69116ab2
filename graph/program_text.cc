#include "graph/program_text.h"

#include <absl/strings/str_format.h>

#include "core/text.h"

namespace lockstep {
namespace {

using absl::StrFormat;

std::string TensorText(const Tensor& t, const Buffers& buffers) {
  const Buffer& buffer = buffers[t.buffer];
  const char* home = buffer.role == Role::kCounts ? "host:" : (buffer.offloaded ? "store:" : "");
  return StrFormat("%s[%d,%d%s]@%s%x", Name(t.dtype), t.rows, t.cols,
                   t.dense() ? "" : StrFormat("/%d", t.stride), home, buffer.offset + t.offset);
}

std::string InstructionText(const Instruction& i, const Buffers& buffers) {
  std::array<std::string, 2> sides;
  for (size_t n = 0; const auto& [tensor, written] : i.operands) {
    std::string& side = sides[written ? 1 : 0];
    side += " " + TensorText(tensor, buffers);
    if (!i.peers.empty()) side += StrFormat(" %s %d", written ? "from" : "to", i.peers[n++]);
  }
  std::string text = i.Describe() + ":" + sides[0] + " ->" + sides[1];
  if (const std::string scalars = i.kernel ? i.kernel->Scalars() : ""; !scalars.empty())
    text += ";" + scalars;
  if (i.kernel && i.group == Group::kHost) text += "; on the host";
  if (i.scratch.bytes > 0) text += StrFormat("; scratch %d@%x", i.scratch.bytes, i.scratch.offset);
  if (!i.after.empty()) text += "; after " + Join(i.after);
  return text;
}

}  // namespace

std::string ProgramText(const Program& program) {
  std::string text = Cat("arena of ", HumanBytes(program.arena_bytes),
                         "; a tensor is type[rows,columns/stride]@offset, read -> written");
  for (const auto& [id, routine] : program.named) {
    text += Cat("\n\n", id.first, id.second == 0 ? "" : Cat(", variant ", id.second), ": ",
                routine.size(), " instructions");
    for (int at = 0; const Instruction& instruction : routine)
      text += StrFormat("\n%6d  %s", at++, InstructionText(instruction, program.buffers));
  }
  return text;
}

}  // namespace lockstep
