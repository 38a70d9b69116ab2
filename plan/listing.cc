#include "plan/listing.h"

#include <absl/strings/str_format.h>

#include "core/json.h"
#include "plan/budget.h"
#include "plan/search.h"

namespace lockstep {
namespace {

using absl::StrFormat;

double Gib(int64_t bytes) { return static_cast<double>(bytes) / kGib; }

std::vector<std::pair<std::string, int64_t>> Kinds(const Footprint& memory) {
  std::vector<std::pair<std::string, int64_t>> kinds;
  for (const Role role : {Role::kWeights, Role::kGradients, Role::kOptimizer, Role::kPassing,
                          Role::kGathered, Role::kReducing, Role::kInputs})
    kinds.emplace_back(kRoleNames[static_cast<int>(role)], memory.by_role[static_cast<int>(role)]);
  kinds.insert(
      kinds.end(),
      {{"staging", memory.staging}, {"libraries", memory.libraries}, {"total", memory.total()}});
  kinds.emplace_back("offloaded", memory.offloaded);
  return kinds;
}

std::string MemoryTable(const Plan& plan) {
  std::string table = "stage  blocks  selective  full";
  for (const auto& [kind, bytes] : Kinds(plan.largest())) table += StrFormat("  %7s", kind);
  for (int s = 0; const Plan::Stage& stage : plan.stages) {
    const auto [selectively, fully] = plan.job.Recomputing(s);
    table += StrFormat("\n%5d  %6d  %9d  %4d", s, plan.job.BlocksOf(s), selectively, fully);
    for (const auto& [kind, bytes] : Kinds(stage.memory))
      table += StrFormat("  %*.2f", std::max(static_cast<int>(kind.size()), 7), Gib(bytes));
    ++s;
  }
  return table;
}

std::string BudgetText(const Budget& b, int ranks) {
  const auto share = [&](double seconds) {
    return StrFormat("%.1f%%", 100 * seconds / b.total_s());
  };
  return Cat("storage  ", HumanBytes(b.checkpoint_bytes), " a checkpoint, written in ",
             HumanSeconds(b.write_s), "; ", StrFormat("%.3g TB", b.storage_bytes / 1e12),
             " at the most", "\nin all   ", StrFormat("%.3g days, ", b.total_s() / 86400),
             HumanCount(b.total_s() / 3600 * ranks), " GPU-hours: goodput ", share(b.steps_s),
             ", saves ", share(b.saves_s), ", validations ", share(b.validations_s), ", checks ",
             share(b.checks_s), ", ", StrFormat("%.3g", b.failures), " failures ",
             share(b.failures_s));
}

}  // namespace

std::string LayoutText(const Job& job) {
  const Mesh& m = job.mesh;
  std::string text = Cat("data ", m.data);
  for (const auto& [axis, size] :
       {std::pair{"pipeline", m.pipeline}, {"context", m.context}, {"tensor", m.tensor}}) {
    if (size > 1) text += Cat(" x ", axis, " ", size);
  }
  if (m.expert_group() > 1) text += Cat(", experts over ", m.expert_group());
  if (job.settings.parallel.zero > 0) text += Cat(", ZeRO ", job.settings.parallel.zero);
  if (m.pipeline > 1) text += ", " + ValueOf(job.settings, "parallel.schedule");
  if (job.overlap.passes) text += ", passes overlapped";
  if (job.overlap.tensor_pieces > 1) text += Cat(", ", job.overlap.tensor_pieces, " tensor pieces");
  return text;
}

std::string PlanText(const Plan& plan) {
  const Job& job = plan.job;
  const Settings& s = job.settings;
  const Budget budget = Budget::Of(plan);
  const auto share = [&](double seconds) {
    return StrFormat("%.4g s (%.1f%%)", seconds, 100 * seconds / plan.step_s);
  };
  return Join(
      std::array{
          Cat("model    ", s.model.from, " in ", ValueOf(s, "run.precision"), "; ",
              HumanCount(static_cast<double>(budget.parameters)), " parameters",
              job.model.routers.empty()
                  ? ""
                  : Cat(", ", HumanCount(static_cast<double>(budget.active_parameters)),
                        " active")),
          Cat("cluster  ", job.mesh.ranks(), " x ", plan.spec.name, "; ",
              job.hardware.ranks_per_node, " a node"),
          Cat("layout   ", LayoutText(job), "; ", job.micro_batches(), " micro-batches of ",
              s.data.micro_batch, " x ", s.data.seq_len, " tokens"),
          Cat("\nGiB on a rank, and the blocks that recompute:\n", MemoryTable(plan), "\n"),
          StrFormat("memory   %s: the largest rank has %s of tensors, and the device %.4g GiB%s",
                    plan.fits ? "fits" : "DOES NOT FIT", HumanBytes(plan.largest().tensors),
                    plan.spec.memory_gib, plan.fits ? "" : "; try --search"),
          StrFormat("step     %.4g s, simulated: compute %s, exposed communication %s, bubble %s",
                    plan.step_s, share(plan.compute_s), share(plan.exposed_s),
                    share(plan.bubble_s)),
          Cat("sent     ", HumanBytes(plan.sent.within_node), " within nodes and ",
              HumanBytes(plan.sent.between_nodes), " between them, by all ranks in a step"),
          StrFormat("speed    %s tokens/s, MFU %.1f%%", HumanCount(plan.tokens_per_s()),
                    100 * plan.mfu()),
          StrFormat("run      %d steps, %s tokens: %.3g days, %s GPU-hours", plan.steps(),
                    HumanCount(plan.tokens()), plan.days(), HumanCount(plan.gpu_hours())),
          BudgetText(budget, job.mesh.ranks())},
      "\n");
}

nlohmann::ordered_json PlanJson(const Plan& plan) {
  nlohmann::ordered_json json = {{"simulated", true},
                                 {"extrapolated", plan.extrapolated},
                                 {"cluster", plan.spec.name},
                                 {"ranks", plan.job.mesh.ranks()},
                                 {"layout", LayoutText(plan.job)},
                                 {"step_s", plan.step_s},
                                 {"tokens_per_s", plan.tokens_per_s()},
                                 {"mfu", plan.mfu()},
                                 {"peak_bytes", plan.largest().tensors},
                                 {"device_bytes", plan.largest().total()},
                                 {"fits", plan.fits},
                                 {"bubble", plan.bubble_s / plan.step_s},
                                 {"compute_s", plan.compute_s},
                                 {"exposed_s", plan.exposed_s},
                                 {"bubble_s", plan.bubble_s},
                                 {"slow_network_s", plan.slow_network_s},
                                 {"bytes_within_nodes", plan.sent.within_node},
                                 {"bytes_between_nodes", plan.sent.between_nodes},
                                 {"tokens", plan.tokens()},
                                 {"flops", plan.tokens() * LikelyFlopsPerToken(plan.job)},
                                 {"days", plan.days()},
                                 {"gpu_hours", plan.gpu_hours()}};
  const Budget b = Budget::Of(plan);
  json.update({{"parameters", b.parameters},
               {"active_parameters", b.active_parameters},
               {"checkpoint_bytes", b.checkpoint_bytes},
               {"storage_bytes", b.storage_bytes},
               {"write_s", b.write_s},
               {"saves_s", b.saves_s},
               {"validations_s", b.validations_s},
               {"checks_s", b.checks_s},
               {"failures", b.failures},
               {"failures_s", b.failures_s},
               {"total_s", b.total_s()},
               {"goodput", b.goodput()}});
  for (int s = 0; const Plan::Stage& stage : plan.stages) {
    const auto [selectively, fully] = plan.job.Recomputing(s);
    nlohmann::ordered_json row = {{"blocks", plan.job.BlocksOf(s++)},
                                  {"selective", selectively},
                                  {"full", fully},
                                  {"compute_s", stage.compute_s}};
    for (const auto& [kind, bytes] : Kinds(stage.memory)) row["memory"][kind] = bytes;
    json["stages"].push_back(row);
  }
  return json;
}

std::string PhasesText(const std::vector<Plan>& plans) {
  if (plans.size() == 1) return PlanText(plans[0]);
  std::string text;
  for (const Plan& plan : plans) {
    const RunSettings& run = plan.job.settings.run;
    text += Cat("phase    steps ", run.outset.step + 1, " to ", run.steps, "\n", PlanText(plan),
                "\n\n");
  }
  const nlohmann::ordered_json all = PhasesJson(plans);
  const double seconds = all["total_s"];
  return text + StrFormat("recipe   %s: %s tokens in %.3g days, %s GPU-hours: goodput %.1f%%",
                          all["fits"] ? "fits" : "DOES NOT FIT", HumanCount(all["tokens"]),
                          seconds / 86400, HumanCount(seconds / 3600 * plans[0].job.mesh.ranks()),
                          100 * all["goodput"].get<double>());
}

nlohmann::ordered_json PhasesJson(const std::vector<Plan>& plans) {
  nlohmann::ordered_json all = PlanJson(plans[0]);
  if (plans.size() == 1) return all;
  for (const Plan& plan : plans) {
    nlohmann::ordered_json& own = all["phases"].emplace_back(PlanJson(plan));
    own["from_step"] = plan.job.settings.run.outset.step + 1;
  }
  for (const char* sum : {"tokens", "flops", "days", "gpu_hours", "saves_s", "validations_s",
                          "checks_s", "failures", "failures_s", "total_s"}) {
    double total = 0;
    for (const nlohmann::ordered_json& phase : all["phases"]) total += phase[sum].get<double>();
    all[sum] = total;
  }
  all["fits"] = std::ranges::all_of(plans, &Plan::fits);
  all["goodput"] = 86400 * all["days"].get<double>() / all["total_s"].get<double>();
  // Each phase leaves its milestones and its last checkpoint.
  const Settings& last = plans.back().job.settings;
  const int64_t every = last.checkpoint.milestone;
  const int64_t earlier = std::ssize(plans) - 1 + (every > 0 ? last.run.outset.step / every : 0);
  const Budget budget = Budget::Of(plans.back());
  all["storage_bytes"] =
      budget.storage_bytes + static_cast<double>(earlier * budget.checkpoint_bytes);
  return all;
}

std::string PlanTrace(const Plan& plan) {
  std::vector<std::string> events(plan.stages.size());
  std::ranges::transform(plan.stages, events.begin(),
                         [](const Plan::Stage& s) { return TraceEvents(s.rank, s.spans); });
  return TraceFile(events);
}

std::string SearchText(const std::vector<Plan>& plans, const Settings& asked) {
  std::string text = Cat("Simulated on ", plans[0].job.mesh.ranks(), " x ", plans[0].spec.name,
                         ", and with half its bandwidth between nodes"
                         "\n  step s    halved  tokens/s    MFU    GiB  overrides");
  for (const Plan& plan : plans) {
    text += StrFormat("\n%8.4g  %8.4g  %8s  %4.1f%%  %5.1f  %s", plan.step_s, plan.slow_network_s,
                      HumanCount(plan.tokens_per_s()), 100 * plan.mfu(),
                      Gib(plan.largest().total()), Join(OverridesOf(plan, asked), " "));
  }
  return text;
}

}  // namespace lockstep
