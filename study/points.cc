#include "study/points.h"

#include <absl/time/time.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "config/read_settings.h"
#include "core/io/file.h"
#include "plan/listing.h"
#include "train/ending.h"

namespace lockstep {
namespace {

constexpr int kFormat = 3;
constexpr std::array kPointRoles = {"separate", "trunk", "cooldown"};

double WrittenAt(const std::string& path) {
  struct stat file {};
  stat(path.c_str(), &file);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(file.st_mtim));
}

// A step or a version in a file that people may have edited; 0 if it is none.
int64_t WholeNumberIn(const Json& value) {
  return value.is_number_unsigned() && value <= INT32_MAX ? value.get<int64_t>() : 0;
}

void ReadFormat3(Json& j, PointRecord& record) {
  record.parameters = NumberAt(j, "parameters");
  record.non_embedding_parameters = NumberAt(j, "non_embedding_parameters");
  record.active_parameters = NumberAt(j, "active_parameters");
  for (const auto& [key, value] : j["varied"].items()) {
    if (value.is_string()) record.varied[key] = value;
  }
  const auto* role = std::ranges::find(kPointRoles, TextAt(j, "role"));
  if (role != kPointRoles.end())
    record.role = static_cast<PointRecord::Role>(role - kPointRoles.begin());
  for (const Json& step : j["saves"]) record.saves.push_back(WholeNumberIn(step));
  record.trunk = TextAt(j, "trunk");
  record.branch_step = WholeNumberIn(j["branch_step"]);
  record.last_step = WholeNumberIn(j["last_step"]);
}

// The layout that a launch really used, in the words of a plan.
std::string LayoutOfSetup(const Json& setup) {
  const Json parallel = setup.value("parallel", Json());
  const auto size = [&](const char* key, double least = 1) {
    return static_cast<int>(std::fmin(std::fmax(NumberAt(parallel, key), least), INT32_MAX));
  };
  Job job;
  job.settings =
      WithOverrides({}, {"parallel.schedule=" + TextAt(parallel, "schedule")}).value_or(Settings());
  job.settings.parallel.zero = size("zero", 0);
  job.mesh.data = size("data");
  job.mesh.pipeline = size("pipeline");
  job.mesh.context = size("context");
  job.mesh.tensor = size("tensor");
  job.mesh.expert = size("expert");
  job.mesh.expert_tensor = size("expert_tensor");
  job.overlap = {TextAt(parallel, "overlap_passes") == "on", size("tensor_pieces")};
  return LayoutText(job);
}

void TakePlan(Point& p) {
  p.status = NumberAt(p.plan, "step_s") > 0 && p.problem.empty() ? "done" : "failed";
  const auto at = [&](const char* key) { return NumberAt(p.plan, key); };
  p.peak_bytes = at("peak_bytes");
  p.layout = TextAt(p.plan, "layout");
  if (std::isnan(p.parameters)) {
    p.parameters = at("parameters");
    p.active_parameters = at("active_parameters");
  }
  if (p.status != "done") return;
  p.step_s = at("step_s");
  p.tokens_per_s = at("tokens_per_s");
  p.mfu = at("mfu");
  p.tokens = at("tokens");
  p.flops = at("flops");
  p.gpu_hours = at("gpu_hours");
  p.seconds = {{"compute", at("compute_s")},
               {"exposed communication", at("exposed_s")},
               {"bubble", at("bubble_s")}};
  double most = 0;
  for (const Json& stage : p.plan["stages"]) {
    const Json memory = stage.contains("memory") ? stage["memory"] : Json();
    if (NumberAt(memory, "total") > most) p.gib = GibByKind(memory);
    most = std::fmax(most, NumberAt(memory, "total"));
  }
}

// Puts the steps that a cooldown's trunk took for it before its own. Returns whether the run is
// then whole.
bool PrependTrunk(const std::string& dir, const PointRecord& record, History& run) {
  if (record.branch_step == 0) return true;
  const StatusOr<History> trunk = History::Read(Cat(dir, "/../", record.trunk));
  if (trunk.ok()) run.Prepend(*trunk, static_cast<double>(record.branch_step));
  return trunk.ok();
}

void TakeRun(const std::string& dir, std::optional<double> target_loss, Point& p) {
  const std::optional<Ending> ending = Ending::Read(dir);
  if (ending && ending->kind > Ending::kStopped) p.problem = ending->message;
  p.status = p.problem.empty() ? "unfinished" : "failed";
  if (ending && ending->kind == Ending::kDone) p.status = "done";
  StatusOr<History> run = History::Read(dir);
  if (!run.ok() || run->steps.empty()) return;
  if (std::isnan(p.parameters)) p.parameters = NumberAt(run->setup, "parameters");
  p.layout = LayoutOfSetup(run->setup);
  p.gpu_hours = run->rank_seconds / 3600;
  p.step_s = run->Typical(&History::Step::step_s);
  p.tokens_per_s = run->Typical(&History::Step::tokens_per_s);
  p.mfu = run->Typical(&History::Step::mfu);
  p.peak_bytes = run->steps.back().peak_bytes;
  const bool is_whole = PrependTrunk(dir, p, *run);
  // Until its decay is done, a run's loss is above that which a fit expects at its tokens.
  if (p.role == Point::kSeparate || (p.role == Point::kCooldown && p.status == "done"))
    p.loss = run->FinalLoss();
  if (target_loss && is_whole && p.role != Point::kTrunk)
    std::tie(p.seconds_to_target, p.tokens_to_target) = run->SecondsAndTokensTo(*target_loss);
  p.tokens = run->steps.back().tokens;
  p.flops = p.tokens * NumberAt(run->setup, "flops_per_token");
  p.gib = GibByKind(run->setup.value("memory", Json()));
  if (const auto timeline = Timeline::Measured(dir, run->setup); timeline.ok())
    p.seconds = timeline->seconds;
}

using Series = std::vector<Point*>;  // oldest first

// Each group of two or more series that results.csv would show alike, oldest first.
std::vector<std::vector<Series>> Namesakes(std::vector<Point>& points) {
  std::map<std::tuple<std::string, bool, bool>, std::vector<Series>> by_label;
  for (Point& p : points) {
    std::vector<Series>& group = by_label[{p.label, p.weak, p.simulated}];
    const auto own =
        std::ranges::find(group, p.series, [](const Series& series) { return series[0]->series; });
    (own == group.end() ? group.emplace_back() : *own).push_back(&p);
  }
  std::vector<std::vector<Series>> groups;
  for (const auto& [label, group] : by_label) {
    if (group.size() > 1) groups.push_back(group);
  }
  return groups;
}

// The settings of one series that another of the group lacks, each after a space.
std::string OwnSettings(const Series& series, const std::vector<Series>& group) {
  std::string text;
  for (const std::string& word : series[0]->settings) {
    const auto lacks = [&](const Series& other) {
      return !other[0]->settings.empty() && std::ranges::count(other[0]->settings, word) == 0;
    };
    if (std::ranges::any_of(group, lacks)) text += " " + word;
  }
  return text;
}

void AddToLabels(const Series& series, const std::string& text) {
  for (Point* point : series) point->label += text;
}

// Where several series have one label, adds to it the settings in which they differ. Those that
// still have one label, as when only their files differ, are numbered from the oldest.
void TellApart(std::vector<Point>& points) {
  std::ranges::stable_sort(points, {}, &Point::made_at);
  for (const std::vector<Series>& group : Namesakes(points)) {
    for (const Series& series : group) AddToLabels(series, OwnSettings(series, group));
  }
  for (const std::vector<Series>& group : Namesakes(points)) {
    for (size_t i = 0; i < group.size(); ++i) AddToLabels(group[i], Cat(" (version ", i + 1, ")"));
  }
}

}  // namespace

Status PointRecord::Write(const std::string& dir) const {
  const nlohmann::ordered_json json = {{"format", kFormat},
                                       {"series", series},
                                       {"label", label},
                                       {"weak", weak},
                                       {"simulated", simulated},
                                       {"ranks", ranks},
                                       {"problem", problem},
                                       {"job", job},
                                       {"plan", plan},
                                       {"settings", settings},
                                       {"inputs", inputs},
                                       {"made_at", made_at},
                                       {"parameters", parameters},
                                       {"non_embedding_parameters", non_embedding_parameters},
                                       {"active_parameters", active_parameters},
                                       {"varied", varied},
                                       {"role", kPointRoles[role]},
                                       {"saves", saves},
                                       {"trunk", trunk},
                                       {"branch_step", branch_step},
                                       {"last_step", last_step}};
  LS_TRY(MakeFolder(dir));
  return WriteText(dir + "/point.json", Dump(json) + "\n");
}

StatusOr<PointRecord> PointRecord::Read(const std::string& dir) {
  LS_ASSIGN(Json j, ReadJsonObject(dir + "/point.json"));
  if (WholeNumberIn(j["format"]) < 1 || WholeNumberIn(j["format"]) > kFormat)
    return BadInput(dir, "/point.json has format ", j["format"], ", and this lockstep reads up to ",
                    kFormat);
  const double ranks = NumberAt(j, "ranks");
  if (!(ranks >= 1 && ranks <= INT32_MAX))
    return BadInput(dir, "/point.json has no count of ranks");
  PointRecord record = {
      TextAt(j, "series"),     TextAt(j, "label"),   j["weak"] == true, j["simulated"] == true,
      static_cast<int>(ranks), TextAt(j, "problem"), TextAt(j, "job"),  j["plan"]};
  for (const Json& word : j["settings"]) {
    if (word.is_string()) record.settings.push_back(word);
  }
  record.inputs = TextAt(j, "inputs");
  record.made_at = NumberAt(j, "made_at");
  if (std::isnan(record.made_at)) record.made_at = WrittenAt(dir + "/point.json");
  ReadFormat3(j, record);
  return record;
}

StatusOr<History> ReadWholeRun(const std::string& dir, const PointRecord& record) {
  LS_ASSIGN(History run, History::Read(dir));
  PrependTrunk(dir, record, run);
  return run;
}

StatusOr<std::map<std::string, PointRecord>> ReadRecords(const std::string& sweep_dir) {
  std::map<std::string, PointRecord> records;
  for (const std::string& name : NamesIn(sweep_dir + "/points")) {
    const std::string dir = Cat(sweep_dir, "/points/", name);
    if (!Exists(dir + "/point.json")) continue;
    LS_ASSIGN(records[name], PointRecord::Read(dir));
  }
  return records;
}

Shares GibByKind(const Json& memory) {
  Shares gib;
  for (const char* kind :
       {"weights", "gradients", "optimizer", "activations", "gathered", "reducing", "staging"}) {
    if (NumberAt(memory, kind) > 0) gib.emplace_back(kind, NumberAt(memory, kind) / kGib);
  }
  return gib;
}

StatusOr<std::vector<Point>> ReadPoints(const std::string& sweep_dir,
                                        std::optional<double> target_loss) {
  LS_ASSIGN(const auto records, ReadRecords(sweep_dir));
  std::vector<Point> points;
  for (const auto& [id, record] : records) {
    Point& point = points.emplace_back(Point{record, id});
    point.series += " " + point.inputs;
    point.simulated ? TakePlan(point) : TakeRun(Cat(sweep_dir, "/points/", id), target_loss, point);
  }
  if (points.empty()) return BadInput(sweep_dir, "/points holds no point of a sweep");
  TellApart(points);
  // Trunks and cooldowns come after separate runs, by size and length.
  std::ranges::sort(points, {}, [](const Point& p) {
    return std::tuple(p.role == Point::kSeparate ? 0 : std::fmax(p.parameters, 1), p.last_step,
                      std::tie(p.label, p.weak, p.simulated, p.series, p.ranks));
  });
  const Point* fewest = nullptr;
  for (Point& p : points) {
    if (!std::isfinite(p.tokens_per_s)) continue;
    if (fewest == nullptr || fewest->series != p.series) fewest = &p;
    p.efficiency = p.tokens_per_s / p.ranks / (fewest->tokens_per_s / fewest->ranks);
  }
  return points;
}

}  // namespace lockstep
