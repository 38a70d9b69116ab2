#include "study/fit/listing.h"

#include <absl/strings/str_format.h>

#include "core/json.h"
#include "plan/budget.h"
#include "plan/listing.h"

namespace lockstep {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::string FourDigits(double value) { return absl::StrFormat("%.4g", value); }

std::string EstimateText(const Estimate& e, std::string (*format)(double) = FourDigits) {
  return Cat(format(e.value), " (", format(e.low), " to ", format(e.high), ")");
}

std::string RunText(double parameters, double tokens) {
  return Cat(HumanCount(parameters), " parameters on ", HumanCount(tokens), " tokens");
}

std::string LawText(const ScalingLaw& law) {
  return absl::StrFormat("L = %.4g + %.4g / N^%.4g + %.4g / D^%.4g", law.e, law.a, law.alpha, law.b,
                         law.beta);
}

std::string LawSection(const FitAnswers& answers) {
  const ScalingFit& fit = *answers.fit;
  std::string text =
      absl::StrFormat("%s\nfitted to %d runs of %.3g to %.3g FLOPs, with an RMS error of %.2f%%\n",
                      LawText(fit.law()), fit.points().size(), fit.Flops(fit.points().front()),
                      fit.Flops(fit.points().back()), 100 * fit.RmsError());
  if (const size_t others = answers.results.runs.size() - fit.points().size(); others > 0)
    text += Cat("runs left out for a better learning rate: ", others, "\n");
  if (answers.results.without_loss > 0)
    text +=
        Cat("rows with no loss, or a status other than done: ", answers.results.without_loss, "\n");
  text += "\nwith 90% intervals:\n";
  for (const auto& [name, field] : kLawConstants)
    text += absl::StrFormat("  %-6s %s\n", name, EstimateText(fit.EstimateOf(field)));
  text += Cat("  the best size grows as FLOPs to the power ",
              EstimateText(fit.EstimateOf(&ScalingLaw::SizeExponent)), "\n\n");
  const std::optional<HeldOutRun>& run = fit.held_out();
  if (!run) return text + "without the largest run, the others are too little to check the law";
  return text +
         absl::StrFormat(
             "the largest run, %s, when left out: predicted %.4f, measured %.4f, error %+.2f%%",
             RunText(run->parameters, run->tokens), run->predicted, run->loss, 100 * run->error());
}

std::string RatesSection(const std::vector<RateScan>& scans) {
  std::string text = "parameters   width   tokens   best rate     loss   interpolated";
  for (const RateScan& scan : scans) {
    text += absl::StrFormat("\n%10s  %6s  %7s  %10.3g  %7.4f   %s", HumanCount(scan.parameters),
                            std::isnan(scan.width) ? "" : Cat(scan.width), HumanCount(scan.tokens),
                            scan.Best(), scan.losses.at(scan.Best()),
                            scan.BestIsAtAnEnd() ? "none: the best is at an end of the rates"
                                                 : absl::StrFormat("%.3g", scan.Interpolated()));
  }
  return text;
}

std::string OptimumSection(const ComputeOptimum& best) {
  return absl::StrFormat(
      "the best for %.3g FLOPs\n  parameters  %s\n  tokens      %s, %.3g a parameter\n"
      "  loss        %s",
      best.flops, EstimateText(best.parameters, HumanCount), EstimateText(best.tokens, HumanCount),
      best.tokens.value / best.parameters.value, EstimateText(best.loss));
}

std::string BestModelSection(const BestModel& best) {
  const Plan& plan = best.plan;
  return absl::StrFormat(
      "the best model for %d x %s in %s\n  parameters  %s\n"
      "  tokens      %s, %.3g a parameter, in %d steps of %s\n  loss        %s\n"
      "  layout      %s; %s a rank, MFU %.1f%%\n  settings    %s",
      plan.job.mesh.ranks(), plan.spec.name, HumanSeconds(Budget::Of(plan).total_s()),
      HumanCount(best.parameters), HumanCount(plan.tokens()), plan.tokens() / best.parameters,
      plan.steps(), HumanCount(static_cast<double>(plan.job.tokens_per_step())),
      EstimateText(best.loss), LayoutText(plan.job), HumanBytes(plan.largest().total()),
      100 * plan.mfu(), Join(best.settings, " "));
}

void AddEstimate(OrderedJson& object, const char* name, const Estimate& estimate) {
  object[name] = estimate.value;
  object["intervals"][name] = {estimate.low, estimate.high};
}

OrderedJson LawJson(const ScalingFit& fit) {
  OrderedJson json;
  for (const auto& [name, field] : kLawConstants) json[name] = fit.law().*field;
  for (const auto& [name, field] : kLawConstants) AddEstimate(json, name, fit.EstimateOf(field));
  AddEstimate(json, "size_exponent", fit.EstimateOf(&ScalingLaw::SizeExponent));
  json.update(
      {{"points", fit.points().size()}, {"rms_error", fit.RmsError()}, {"held_out", nullptr}});
  if (const std::optional<HeldOutRun>& run = fit.held_out()) {
    json["held_out"] = {{"parameters", run->parameters},
                        {"tokens", run->tokens},
                        {"loss", run->loss},
                        {"predicted", run->predicted},
                        {"error", run->error()}};
  }
  return json;
}

}  // namespace

std::string FitText(const FitAnswers& answers) {
  std::vector<std::string> sections = {
      answers.fit.ok() ? LawSection(answers) : std::string(answers.fit.status().message())};
  if (!answers.rates.empty()) sections.push_back(RatesSection(answers.rates));
  for (const ComputeOptimum& best : answers.optima) sections.push_back(OptimumSection(best));
  for (const auto& [parameters, tokens, loss] : answers.predictions)
    sections.push_back(Cat(RunText(parameters, tokens), ": loss ", EstimateText(loss)));
  if (answers.best_model) sections.push_back(BestModelSection(*answers.best_model));
  return Join(sections, "\n\n");
}

std::string FitJson(const FitAnswers& answers) {
  OrderedJson json = answers.fit.ok()
                         ? LawJson(*answers.fit)
                         : OrderedJson{{"no_law", std::string(answers.fit.status().message())}};
  json["rows_without_loss"] = answers.results.without_loss;
  for (const RateScan& scan : answers.rates) {
    json["best_rates"].push_back({{"parameters", scan.parameters},
                                  {"width", scan.width},
                                  {"tokens", scan.tokens},
                                  {"lr", scan.Best()},
                                  {"loss", scan.losses.at(scan.Best())},
                                  {"interpolated_lr", scan.Interpolated()}});
  }
  for (const ComputeOptimum& best : answers.optima) {
    OrderedJson& object = json["budgets"].emplace_back(OrderedJson{{"flops", best.flops}});
    AddEstimate(object, "parameters", best.parameters);
    AddEstimate(object, "tokens", best.tokens);
    AddEstimate(object, "loss", best.loss);
  }
  for (const auto& [parameters, tokens, loss] : answers.predictions) {
    const OrderedJson run = {{"parameters", parameters}, {"tokens", tokens}};
    AddEstimate(json["predictions"].emplace_back(run), "loss", loss);
  }
  if (const std::optional<BestModel>& best = answers.best_model) {
    json["best_model"] = {{"parameters", best->parameters},
                          {"tokens", best->plan.tokens()},
                          {"settings", best->settings},
                          {"plan", PlanJson(best->plan)}};
    AddEstimate(json["best_model"], "loss", best->loss);
  }
  return Dump(json);
}

}  // namespace lockstep
