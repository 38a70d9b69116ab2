#include "graph/instruction.h"

#include <algorithm>

#include "core/text.h"

namespace lockstep {

Instruction Instruction::Of(Collective collective, Group group, const Tensor& in,
                            const Tensor& out) {
  LS_CHECK(in.dense() && out.dense() && in.dtype == out.dtype);
  return {.operands = {{in, false}, {out, true}}, .collective = collective, .group = group};
}

Instruction Instruction::Uneven(Group group) {
  return {.collective = Collective::kAllToAll, .group = group};
}

Instruction& Instruction::Carry(const Tensor& in, const Tensor& out, const Tensor& in_counts,
                                const Tensor& out_counts) {
  LS_CHECK(in.dense() && out.dense() && in.dtype == out.dtype);
  operands.insert(operands.end(), {{in}, {out, true}, {in_counts}, {out_counts}});
  return *this;
}

Instruction Instruction::Fetch(const Tensor& stored, const Tensor& to) {
  return Of(Collective::kSendRecv, Group::kFetch, stored, to);
}

Instruction Instruction::Put(const Tensor& from, const Tensor& stored) {
  return Of(Collective::kSendRecv, Group::kPut, from, stored);
}

Instruction Instruction::SendRecv(Group group) {
  return {.collective = Collective::kSendRecv, .group = group};
}

Instruction& Instruction::Send(const Tensor& tensor, int peer) {
  LS_CHECK(tensor.dense());
  operands.push_back({tensor, false});
  peers.push_back(peer);
  return *this;
}

Instruction& Instruction::Receive(const Tensor& tensor, int peer) {
  Send(tensor, peer).operands.back().written = true;
  return *this;
}

const char* Instruction::name() const {
  if (kernel) return kernel->name();
  return IsLocal(group) ? kGroupNames[static_cast<int>(group)] : Name(collective);
}

std::string Instruction::Describe() const {
  std::string text = name();
  if (meets_others()) text += Cat(" in the ", kGroupNames[static_cast<int>(group)], " group");
  if (origin.layer < 0) return text;
  text += Cat(" (", kPhaseNames[static_cast<int>(origin.phase)], ", layer ", origin.layer);
  return text + (origin.micro_batch < 0 ? ")" : Cat(", micro-batch ", origin.micro_batch, ")"));
}

double Instruction::LikelyBytes(const Buffers& buffers) const {
  const auto whole = [](const Operand& o) { return static_cast<double>(o.tensor.bytes()); };
  const auto likely = [&](const Operand& o) { return whole(o) * buffers[o.tensor.buffer].fill; };
  double bytes = kernel ? static_cast<double>(kernel->bytes(operands)) : 0;
  for (const Operand& operand : operands) {
    if (kernel) {
      bytes -= whole(operand) - likely(operand);
    } else if (uneven()) {
      bytes += operand.written ? likely(operand) : 0;
    } else if (collective == Collective::kSendRecv) {
      bytes += operand.written ? 0 : whole(operand);
    } else {
      bytes = std::max(bytes, whole(operand));
    }
  }
  return std::max(bytes, 0.0);
}

bool Instruction::Touches(const Tensor& tensor) const {
  return std::ranges::any_of(operands, [&](const Operand& o) { return o.tensor.Overlaps(tensor); });
}

bool Instruction::Writes(const Tensor& tensor) const {
  return std::ranges::any_of(
      operands, [&](const Operand& o) { return o.written && o.tensor.Overlaps(tensor); });
}

bool Instruction::ConflictsWith(const Instruction& other) const {
  return std::ranges::any_of(operands, [&](const Operand& o) {
    return o.written ? other.Touches(o.tensor) : other.Writes(o.tensor);
  });
}

}  // namespace lockstep
