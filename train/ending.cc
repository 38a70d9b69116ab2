#include "train/ending.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/io/file.h"
#include "core/json.h"

namespace lockstep {
namespace {

constexpr int kEndingFormat = 1;
constexpr std::array<std::string_view, 5> kKinds = {"done", "stopped", "failed", "lost", "corrupt"};

std::string EndingPath(const std::string& dir) { return dir + "/ending.json"; }

}  // namespace

std::optional<Ending> Ending::Read(const std::string& dir) {
  StatusOr<Json> json = ReadJsonObject(EndingPath(dir));
  if (!json.ok()) return std::nullopt;
  const auto* kind = std::ranges::find(kKinds, TextAt(*json, "kind"));
  if (kind == kKinds.end()) return std::nullopt;
  Ending ending = {static_cast<Kind>(kind - kKinds.begin()), TextAt(*json, "message")};
  for (const Json& host : (*json)["hosts"]) {
    if (host.is_string()) ending.hosts.push_back(host);
  }
  return ending;
}

std::string_view Ending::KindName() const { return kKinds[kind]; }

void Ending::Remove(const std::string& dir) { unlink(EndingPath(dir).c_str()); }

Status Ending::Write(const std::string& dir) const {
  const nlohmann::ordered_json json = {
      {"format", kEndingFormat}, {"kind", kKinds[kind]}, {"message", message}, {"hosts", hosts}};
  return WriteText(EndingPath(dir), Dump(json) + "\n");
}

}  // namespace lockstep
