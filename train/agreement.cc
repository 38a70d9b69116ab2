#include "train/agreement.h"

#include "config/schema.h"
#include "core/build_id.h"

namespace lockstep {
namespace {

using Facts = std::vector<std::pair<std::string, std::string>>;  // names and values

constexpr const char* kModel = "the model of model.from";

Status CheckSame(const Facts& facts, const World& world) {
  for (const auto& [name, own] : facts) {
    const std::string first = world.Broadcast(own);
    LS_TRY(world.Agree(
        own == first ? OkStatus() : BadInput(name, " is ", own, ", but on rank 0 it is ", first)));
  }
  return OkStatus();
}

std::string Describe(const Loader& loader) {
  std::vector<std::string> parts;
  for (const Blend::Part& part : loader.blend().parts()) {
    parts.push_back(
        Cat(part.corpus.size(), " tokens with fingerprint ", std::hex, part.corpus.fingerprint()));
  }
  return Join(parts);
}

}  // namespace

Status CheckSameCommand(const Settings& settings, const World& world) {
  if (world.size() == 1) return OkStatus();
  Facts facts = {{"the build of lockstep", BuildId()}};
  Settings copy = settings;
  for (const Key& key : Keys(copy)) {
    if (key.name != "run.threads") facts.emplace_back(key.name, key.Value());
  }
  return CheckSame(facts, world);
}

Status CheckSameFiles(const Model& model, const Inputs& inputs, const World& world) {
  Facts facts = {{kModel, model.Describe()}, {"data.train", Describe(inputs.train)}};
  if (inputs.valid) facts.emplace_back("data.valid", Describe(*inputs.valid));
  return CheckSame(facts, world);
}

Status CheckSameFiles(const Model& model, const Loader& valid, const World& world) {
  return CheckSame({{kModel, model.Describe()}, {"data.valid", Describe(valid)}}, world);
}

}  // namespace lockstep
