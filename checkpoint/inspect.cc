#include "checkpoint/inspect.h"

#include <absl/strings/str_format.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_dir.h"
#include "core/io/file.h"
#include "core/json.h"

namespace lockstep {
namespace {

using Facts = nlohmann::ordered_json;

StatusOr<Facts> Gather(const std::string& path, bool verify) {
  LS_ASSIGN(const std::string folder, FindCheckpoint(path));
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(folder));
  const Manifest& m = checkpoint.manifest();
  LS_ASSIGN(const Json config, ParseJsonObject(m.files.at("config.json"), folder));
  LS_ASSIGN(const auto steps, CheckpointDir(ExpandHome(path)).Steps());
  int64_t parameters = 0;
  Facts weights = Facts::object();
  for (const Array& array : m.arrays) {
    if (verify) LS_TRY(checkpoint.Scan(array, [](std::span<const float> /*values*/) {}));
    if (!array.is_weights()) continue;
    weights[array.weights_name()] = array.shape;
    parameters += array.whole().size();
  }
  int64_t bytes = 0;
  for (const Shard& shard : checkpoint.shards()) bytes += shard.bytes;
  Facts files = Facts::array();
  for (const auto& [name, contents] : m.files) files.push_back(name);
  Facts cursors = Facts::array();
  for (const TokensRead& c : m.progress.cursors)
    cursors.push_back({{"source", c.source}, {"tokens", c.tokens}});
  return Facts{{"path", folder},
               {"format", checkpoint.format()},
               {"version", m.version},
               {"step", m.progress.step},
               {"tokens", m.progress.tokens},
               {"cursors", cursors},
               {"model_type", config.value("model_type", "")},
               {"parameters", parameters},
               {"shards", checkpoint.shards().size()},
               {"bytes", bytes},
               {"files", files},
               {"steps_of_run", steps},
               {"verified", verify},
               {"weights", weights},
               {"settings", m.settings}};
}

std::string ForPeople(const Facts& f) {
  const auto text = [](const Facts& value) { return value.get<std::string>(); };
  std::string page;
  for (const auto& [name, shape] : f["weights"].items())
    absl::StrAppendFormat(&page, "%-60s %s\n", name, Join(shape, " x "));
  page += Cat("\npath    ", text(f["path"]), "\nformat  ", f["format"], ", written by Lockstep ",
              text(f["version"]), "\nstep    ", f["step"], ", after ", f["tokens"],
              " tokens\nmodel   ", text(f["model_type"]), ", ", HumanCount(f["parameters"]),
              " parameters\nshards  ", f["shards"], ", of ", HumanBytes(f["bytes"]),
              " in all\nfiles   ", Join(f["files"].get<std::vector<std::string>>()), "\n");
  for (const Facts& c : f["cursors"])
    page += Cat("data    ", c["tokens"], " tokens into ", text(c["source"]), "\n");
  if (!f["steps_of_run"].empty()) page += Cat("run     has steps ", Join(f["steps_of_run"]), "\n");
  return page + (f["verified"] ? "whole   every byte matches its checksum"
                               : "whole   as far as the files' sizes and structure tell");
}

}  // namespace

StatusOr<std::string> InspectCheckpoint(const std::string& path, const InspectOptions& options) {
  LS_ASSIGN(const Facts facts, Gather(path, !options.quick));
  return options.json ? Dump(facts) : ForPeople(facts);
}

}  // namespace lockstep
