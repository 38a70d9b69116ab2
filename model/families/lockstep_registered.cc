#include <stdexcept>

#include "model/hf/common_fields.h"

// An architecture that a program registers by name through api/. It has a Llama's sizes.
namespace lockstep::families::lockstep_registered {
namespace {

void Config(ConfigTable& t, ModelSpec& m) {
  const bool experts = t.reading() ? t.Has("num_experts") : m.parts.Has(kMoe);
  Families().at(experts ? "lockstep_moe" : "llama").config(t, m);
  t.Text("architecture", m.architecture, "");
  if (t.reading() && m.architecture.empty()) t.Refuse("architecture", "it must be a name");
}

void Build(const Builder& b, const ModelSpec& m) {
  const auto found = RegisteredArchitectures().find(m.architecture);
  if (found == RegisteredArchitectures().end())
    throw std::invalid_argument("only the program that defines it can run it");
  found->second(b, m);
}

}  // namespace

Family Define() {
  return {.name = "a registered architecture",
          .class_name = "LockstepRegisteredForCausalLM",
          .config = Config,
          .loads_in_transformers = [](const ModelSpec&) { return false; },
          .build = Build};
}

}  // namespace lockstep::families::lockstep_registered
