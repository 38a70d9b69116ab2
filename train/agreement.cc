#include "train/agreement.h"

#include <dlfcn.h>
#include <link.h>

#include "config/schema.h"
#include "core/device/cpu/host.h"
#include "core/hash.h"
#include "core/io/file.h"
#include "core/portable.h"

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

// The shared library that holds this function. The loader gives the program itself an empty name.
std::string OwnLibrary() {
  Dl_info symbol{};
  void* object = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&OwnLibrary), &symbol, &object, RTLD_DL_LINKMAP) == 0)
    return "";
  return static_cast<const link_map*>(object)->l_name;
}

// Adds how this rank sees a few of the files, spread evenly. The loader notices a difference in the
// others when it first reads them.
void AddSample(const char* key, const Loader& loader, Facts& facts) {
  constexpr int64_t kMostFiles = 8;
  const std::vector<TokenFile> files = loader.blend().Files();
  for (int64_t i = 0; i < std::ssize(files); i += CeilDiv(std::ssize(files), kMostFiles)) {
    const StatusOr<MappedFile> own = MappedFile::Peek(files[i].path());
    facts.emplace_back(
        Cat(files[i].path(), " of ", key),
        own.ok() ? Cat(own->size(), " bytes with fingerprint ", std::hex, own->Fingerprint())
                 : Cat("unreadable on ", cpu::HostName(), " (", own.status().message(), ")"));
  }
}

}  // namespace

std::string BuildId() {
  uint64_t hash = 0;
  for (const std::string& path : {std::string("/proc/self/exe"), OwnLibrary()}) {
    if (const auto file = MappedFile::Open(path); file.ok()) hash = Hash(file->bytes(), hash);
  }
  return Cat(LOCKSTEP_VERSION, " with hash ", std::hex, hash);
}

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
  Facts facts = {{kModel, model.Describe()}};
  AddSample("data.train", inputs.train, facts);
  if (inputs.valid) AddSample("data.valid", *inputs.valid, facts);
  return CheckSame(facts, world);
}

Status CheckSameFiles(const Model& model, const std::optional<Loader>& valid, const World& world) {
  Facts facts = {{kModel, model.Describe()}};
  if (valid) AddSample("data.valid", *valid, facts);
  return CheckSame(facts, world);
}

}  // namespace lockstep
