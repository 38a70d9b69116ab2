#include "train/setup.h"

#include <absl/strings/str_format.h>

#include <map>
#include <set>

#include "config/read_settings.h"
#include "core/json.h"
#include "core/log.h"
#include "data/adopt.h"
#include "optim/groups.h"
#include "parallel/layout/compression.h"

namespace lockstep {
namespace {

using Line = nlohmann::ordered_json;

constexpr int kMetricsVersion = 1;

// The blocks that recompute selectively and fully, over all stages.
std::pair<int64_t, int64_t> Recomputing(const Job& job) {
  std::pair<int64_t, int64_t> blocks;
  for (int stage = 0; stage < job.mesh.pipeline; ++stage) {
    blocks.first += job.Recomputing(stage).first;
    blocks.second += job.Recomputing(stage).second;
  }
  return blocks;
}

// A corpus's formats in words, such as "2 files of megatron with 16-bit ids".
std::string FormatsOf(const Corpus& corpus) {
  std::set<std::pair<DataFormat, int64_t>> formats;
  for (const TokenFile& file : corpus.files()) formats.emplace(file.format(), file.width());
  std::vector<std::string> names;
  names.reserve(formats.size());
  for (const auto& [format, width] : formats) {
    names.push_back(
        Cat(ValueOf({.data = {.format = format}}, "data.format"), " with ", 8 * width, "-bit ids"));
  }
  const size_t files = corpus.files().size();
  return Cat(files, files == 1 ? " file of " : " files of ", Join(names));
}

// Prints each source, with the epochs that it will have given by the run's last step.
void PrintSources(const Forecast& forecast, const Inputs& inputs) {
  const auto print = [](const char* label, const Blend::Part& part, const std::string& epochs) {
    Print(absl::StrFormat("%-8s%s: %.3g%%%s", label, part.name, 100 * part.share,
                          part.corpus.synthetic()
                              ? ""
                              : Cat("; ", HumanCount(static_cast<double>(part.corpus.size())),
                                    " tokens", epochs, "; ", FormatsOf(part.corpus))));
  };
  for (const Blend::Part& part : inputs.train.blend().parts())
    print("data", part, absl::StrFormat(", %.3g epochs by the end", forecast.EpochsOf(part.name)));
  if (inputs.valid) {
    for (const Blend::Part& part : inputs.valid->blend().parts()) print("valid", part, "");
  }
  if (forecast.has_phases()) Print("tokens by phase:\n" + forecast.Table());
}

// Shows the model that muP takes for the base, so that a size which was left unscaled stands out.
void PrintMupBase(const Model& model, int64_t base_hidden) {
  const double width = static_cast<double>(model.hidden) / static_cast<double>(base_hidden);
  const auto at_base = [&](const char* name, Axis::Kind kind) {
    const auto size = static_cast<double>(model.Largest(kind));
    return size > 0 ? Cat(", ", name, " ", size / width) : "";
  };
  Print(Cat("muP     ", width, " times as wide as hidden ", base_hidden,
            at_base("heads", Axis::kHeads), ", head_dim ", model.head_dim,
            at_base("ffn", Axis::kFfn), at_base("expert_ffn", Axis::kExpertFfn)));
}

void PrintGroups(const Job& job) {
  const std::vector<ParameterGroup>& groups = job.settings.optimizer.groups;
  std::map<const ParameterGroup*, int64_t> parameters;
  for (const LogicalTensor& tensor : job.model.graph->tensors)
    parameters[&GroupOf(tensor, groups)] += tensor.size();
  for (const ParameterGroup& group : groups) {
    Print(Cat("group   ", group.match, ": ", HumanCount(static_cast<double>(parameters[&group])),
              group.frozen ? " parameters, frozen" : " parameters"));
    if (parameters[&group] == 0)
      Log(Cat("warning: earlier groups of optimizer.groups take all that `", group.match,
              "` matches"));
  }
}

void PrintLoraAndTeacher(const Job& job) {
  const auto count = [&](LogicalTensor::Owner owner) {
    int64_t sum = 0;
    for (const LogicalTensor& t : job.model.graph->tensors) sum += t.owner == owner ? t.size() : 0;
    return HumanCount(static_cast<double>(sum));
  };
  const ModelSettings& s = job.settings.model;
  if (s.lora.rank > 0) {
    Print(Cat("lora    ", count(LogicalTensor::kRun), " parameters in adapters of rank ",
              s.lora.rank, " on ", AsUtf8(Join(s.lora.targets)), "; the base is frozen",
              s.lora.quantize == Quantization::kNf4 ? ", in NF4" : ""));
  }
  if (job.model.teacher) {
    Print(Cat("teacher ", s.distill.teacher, ": ", count(LogicalTensor::kTeacher),
              " parameters, weight ", s.distill.weight, ", temperature ", s.distill.temperature));
  }
}

void PrintPhases(const Settings& s) {
  for (const RecipePhase& phase : s.phases) {
    Print(Cat("phase   from step ", phase.from_step, ": ",
              AsUtf8(Join(phase.words, " ").substr(0, 400))));
    const int64_t warmup = WithOverrides({}, phase.words)->optimizer.warmup_steps;
    if (warmup == 0 || warmup >= phase.from_step) continue;
    Log(Cat("warning: optimizer.warmup_steps counts from the run's start, so the phase from step ",
            phase.from_step, " has no warmup; for one of ", warmup, " steps, set ",
            phase.from_step - 1 + warmup));
  }
}

void PrintChanges(const Amendment& amendment) {
  constexpr size_t kLongest = 200;
  const auto shown = [](const std::string& value) {
    if (value.empty()) return std::string("unset");
    return value.size() > kLongest ? AsUtf8(value.substr(0, kLongest)) + "..." : value;
  };
  for (const auto& [key, from, to] : amendment.changes)
    Print(Cat("change  ", key, " from ", shown(from), " to ", shown(to)));
  if (!amendment.learning_rate.empty()) Print("lr      " + amendment.learning_rate);
  for (const std::string& note : amendment.notes) Log(note);
}

}  // namespace

Line ToJson(const Cursors& cursors) {
  Line counts = Line::object();
  for (const auto& [source, tokens] : TokensBySource(cursors)) counts[AsUtf8(source)] = tokens;
  return counts;
}

Line ToJson(const Amendment& amendment) {
  const auto value = [](const std::string& toml) {
    if (toml.empty()) return Line();
    return Line::accept(toml) ? Line::parse(toml) : Line(toml);
  };
  Line facts = {{"changes", Line::object()}, {"notes", amendment.notes}};
  for (const auto& [key, from, to] : amendment.changes)
    facts["changes"][key] = {{"from", value(from)}, {"to", value(to)}};
  return facts;
}

std::string SetupLine(const Job& job, const Setup& setup) {
  Settings settings = job.settings;
  settings.parallel.tensor_pieces = job.overlap.tensor_pieces;
  settings.parallel.overlap_passes = job.overlap.passes ? Toggle::kOn : Toggle::kOff;
  settings.parallel.expert_slices = job.ExpertSlices();
  Line parallel = {{"data", job.mesh.data}};
  for (const Key& key : Keys(settings)) {
    if (key.name.starts_with("parallel.") && key.name != "parallel.switches")
      parallel[key.name.substr(9)] = Line::parse(key.Value());
  }
  const Shards& shards = job.mesh.shards;
  if (settings.parallel.shard_group == 0) parallel["shard_group"] = job.mesh.replicas();
  if (settings.parallel.ranks_per_node == 0)
    parallel["ranks_per_node"] = job.hardware.ranks_per_node;
  parallel.update({{"stage_ranks", job.mesh.stage_ranks()},
                   {"weight_shards", shards.weights},
                   {"gradient_shards", shards.gradients},
                   {"optimizer_shards", shards.optimizer}});
  Line memory;
  for (size_t role = 0; role < kRoleNames.size(); ++role)
    memory[kRoleNames[role]] = setup.bytes_by_role[role];
  const ResumePoint& resume_point = *setup.resume_point;
  const Position& start = resume_point.history.now;
  Line line = {
      {"setup",
       {{"format", kMetricsVersion},
        {"version", LOCKSTEP_VERSION},
        {"device", ValueOf(settings, "run.device")},
        {"device_name", setup.device_name},
        {"precision", ValueOf(settings, "run.precision")},
        {"ranks", job.mesh.ranks()},
        {"nodes", setup.places.back().node + 1},
        {"parallel", parallel},
        {"parameters", setup.parameters},
        {"parameter_bytes", memory["weights"]},
        {"memory", memory},
        {"offloaded_bytes", setup.offloaded_bytes},
        {"recompute", {{"selective", Recomputing(job).first}, {"full", Recomputing(job).second}}},
        {"flops_per_token", job.FlopsPerToken()},
        {"start", {{"step", start.step}, {"cursors", ToJson(start.cursors)}}}}}};
  if (const std::string& source = resume_point.history.origin.checkpoint;
      !resume_point.resumed && !source.empty()) {
    line["setup"]["branch"] = {{"from", source}};
    line["setup"]["branch"].update(ToJson(resume_point.amendment));
  }
  return Dump(line);
}

std::vector<std::string> SlowPaths(const Program& program, const Target& target) {
  if (!target.cuda()) return {};
  std::vector<std::string> lines;
  std::set<std::string_view> reasons;
  for (const Routine* routine : program.step()) {
    for (const Instruction& instruction : *routine) {
      if (instruction.communicates()) continue;
      const auto [backend, reason] = instruction.kernel->Choose(target, instruction.operands);
      if (backend == kernels::Backend::kPlain && reason != nullptr && reasons.insert(reason).second)
        lines.push_back(Cat(instruction.name(), " takes a slow path: ", reason));
    }
  }
  return lines;
}

void PrintSetup(const Job& job, const Setup& setup, const Inputs& inputs) {
  const Settings& s = job.settings;
  Print(Cat("model   ", s.model.from, ": ", HumanCount(static_cast<double>(setup.parameters)),
            " parameters, ", setup.resume_point->weights, ", ", ValueOf(s, "run.precision")));
  PrintLoraAndTeacher(job);
  if (s.model.mup_base_hidden > 0) PrintMupBase(job.model, s.model.mup_base_hidden);
  Print(Cat("ranks   ", job.mesh.ranks(), " x ", setup.device_name, "; ",
            HumanBytes(setup.planned_bytes), " on the largest"));
  if (const Mesh& mesh = job.mesh; mesh.data < mesh.ranks()) {
    Print(Cat("layout  data ", mesh.data, " x pipeline ", mesh.pipeline, " x context ",
              mesh.context, " x tensor ", mesh.tensor, mesh.pipeline > 1 ? "; blocks " : "",
              Join(s.parallel.layers, " + ")));
  }
  if (const auto [passes, pieces] = job.overlap; passes || pieces > 1) {
    Print(Cat("overlap ", passes ? "interleaved" : "separate", " forward and backward passes",
              pieces > 1 ? Cat("; tensor collectives in ", pieces, " pieces") : ""));
  }
  if (const Shards& shards = job.mesh.shards; shards.optimizer > 1) {
    Print(Cat("shards  weights ", shards.weights, ", gradients ", shards.gradients,
              ", optimizer state ", shards.optimizer));
  }
  if (const Mesh& mesh = job.mesh; !job.model.routers.empty()) {
    const Shards& shards = mesh.expert_shards;
    const RoutingOptions& routing = job.model.routers[0].options;
    Print(Cat("experts top ", routing.top_k, " of ", routing.experts, " in ",
              job.model.routers.size(), " blocks; replicas ", mesh.expert_replicas(), " x expert ",
              mesh.expert, " x expert_tensor ", mesh.expert_tensor,
              shards.optimizer > 1
                  ? Cat("; shards ", shards.weights, ", ", shards.gradients, ", ", shards.optimizer)
                  : ""));
  }
  if (const std::string setting = CompressingSetting(s); !setting.empty()) {
    Print(Cat("network ", setting, " between ", job.mesh.replicas() / job.mesh.shards.optimizer,
              " nodes; the training depends on the nodes and the layout"));
  }
  if (s.memory.recompute == Recompute::kAuto) {
    const auto [selectively, fully] = Recomputing(job);
    Print(Cat("memory  of ", job.model.blocks, " blocks, ", selectively,
              " recompute selectively and ", fully, " fully"));
  }
  if (!s.memory.offload.empty()) {
    Print(Cat("offload ", Join(s.memory.offload), ": ", HumanBytes(setup.offloaded_bytes),
              " a rank in ", s.memory.offload_dir.empty() ? "host memory" : s.memory.offload_dir,
              s.memory.update_on == UpdatePlace::kHost ? ", updated there" : ""));
  }
  Print(Cat("batch   ", s.data.global_batch, " x ", s.data.seq_len, " tokens = data ",
            job.mesh.data, " x micro-batches ", job.micro_batches(), " x sequences ",
            s.data.micro_batch));
  if (const auto& platform = setup.resume_point->history.platform) {
    Print(
        Cat("bits    the same at any layout with this batch, micro-batch, tensor and context "
            "split, on ",
            platform->device, ", by build ", platform->build));
  }
  if (!s.data.ramp.empty())
    Print(Cat("ramp    batches of ", Join(s.data.ramp), " until steps ", Join(s.data.ramp_until)));
  PrintGroups(job);
  PrintPhases(s);
  PrintSources(setup.resume_point->forecast, inputs);
  PrintChanges(setup.resume_point->amendment);
  Print(Cat("folder  ", s.run.dir));
}

}  // namespace lockstep
