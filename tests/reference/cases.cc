#include "tests/reference/cases.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>

#include "config/read_settings.h"
#include "core/json.h"
#include "model/hf/safetensors.h"
#include "tests/support/files.h"
#include "train/train.h"
#include "train/verify/verify.h"

namespace lockstep::test {
namespace {

constexpr const char* kCases = "tests/reference/";
constexpr const char* kExpectedGradients = "/expected/gradients.safetensors";

// The largest relative errors. check_reference.py has the same, and gives the reasons.
struct Tolerances {
  double loss = 0;
  double grad_norm = 0;
  double gradient = 0;
};

Tolerances TolerancesFor(const std::string& precision) {
  if (precision == "fp8") return {2e-2, 0.15};
  return precision == "bf16" ? Tolerances{3e-3, 5e-2, 0.12} : Tolerances{1e-4, 1e-4, 1e-4};
}

// Whether the command succeeds. What it prints is shown only if it does not.
template <class Command>
testing::AssertionResult Succeeds(Command command, const Settings& settings, const World& world) {
  testing::internal::CaptureStdout();
  const Status status = command(settings, world);
  const std::string output = testing::internal::GetCapturedStdout();
  return testing::AssertionResult(status.ok()) << status << "\n" << output;
}

std::vector<Json> ReadMetricsLines(const std::string& run_dir) {
  std::vector<Json> lines;
  std::ifstream file(run_dir + "/metrics.jsonl");
  for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
  return lines;
}

// A run that ignored the layout, or fell back to the CPU, would otherwise pass.
void ExpectSetup(const Json& setup, int ranks, const std::map<std::string, std::string>& asked) {
  EXPECT_EQ(setup.at("ranks").get<int>(), ranks);
  EXPECT_EQ(TextAt(setup, "device"), asked.at("run.device"));
  EXPECT_EQ(TextAt(setup, "precision"), asked.at("run.precision"));
  for (const auto& [key, value] : asked) {
    if (!key.starts_with("parallel.")) continue;
    const Json used = setup.at("parallel").value(key.substr(key.find('.') + 1), Json());
    EXPECT_EQ(used.is_string() ? used.get<std::string>() : used.dump(), value) << key;
  }
}

void ExpectSteps(std::vector<Json> lines, const Json& expected, const Tolerances& tolerances) {
  std::erase_if(lines, [](const Json& line) { return !line.contains("loss"); });
  ASSERT_EQ(lines.size(), expected.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    const auto ratio = [&](const char* key) {
      return NumberAt(lines[i], key) / NumberAt(expected[i], key);
    };
    ASSERT_EQ(NumberAt(lines[i], "step"), NumberAt(expected[i], "step"));
    ASSERT_NEAR(ratio("loss"), 1, tolerances.loss) << "at step " << i + 1;
    for (const char* further : {"mtp_loss", "distill_loss"}) {
      if (!expected[i].contains(further)) continue;
      ASSERT_NEAR(ratio(further), 1, tolerances.loss) << further << " at step " << i + 1;
    }
    ASSERT_NEAR(ratio("grad_norm"), 1, tolerances.grad_norm) << "at step " << i + 1;
  }
}

std::vector<float> ElementsOf(const StoredTensor& tensor) {
  std::vector<float> values(tensor.size());
  tensor.Read(0, 1, values);
  return values;
}

void ExpectGradients(const StoredTensors& got, const StoredTensors& expected, double tolerance) {
  for (const auto& [name, tensor] : got) EXPECT_TRUE(expected.contains(name)) << name;
  double squares = 0;
  for (const auto& [name, tensor] : expected) {
    for (const double value : ElementsOf(tensor)) squares += value * value;
  }
  for (const auto& [name, tensor] : expected) {
    ASSERT_TRUE(got.contains(name)) << name;
    const StoredTensor& ours = got.at(name);
    ASSERT_EQ(ours.type, StoredTensor::kF32) << name;
    ASSERT_EQ(ours.shape, tensor.shape) << name;
    EXPECT_LE(RelativeError(ElementsOf(ours), ElementsOf(tensor), std::sqrt(squares)), tolerance)
        << name;
  }
}

}  // namespace

std::vector<ReferenceCase> ListReferenceCases() {
  std::vector<ReferenceCase> cases;
  for (const auto& entry : std::filesystem::directory_iterator(kCases)) {
    if (!Exists(entry.path() / "config.json")) continue;
    const StoredTensors gradients =
        Must(ReadSafetensors(entry.path().string() + kExpectedGradients));
    const auto is_expert = [](const auto& named) {
      return named.first.find(".experts.") != std::string::npos;
    };
    cases.push_back({entry.path().filename(), std::ranges::any_of(gradients, is_expert)});
  }
  std::ranges::sort(cases, {}, &ReferenceCase::name);
  return cases;
}

void ExpectAsTransformers(const ReferenceCase& reference, const std::string& words,
                          const World& world) {
  const Scratch own;
  const std::string scratch = world.Broadcast(own.path());
  const std::string folder = kCases + reference.name;
  const std::string run_dir = scratch + "/run";
  const std::string gradients = scratch + "/gradients.safetensors";
  std::vector<std::string> command = {folder + "/run.toml", "model.from=" + folder,
                                      "data.train=" + folder + "/tokens.bin", "run.dir=" + run_dir,
                                      "run.save_gradients=" + gradients};
  std::map<std::string, std::string> asked = {{"run.precision", "fp32"}};
  for (const auto word : absl::StrSplit(words, ' ', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> setting = absl::StrSplit(word, '=');
    asked[setting.first] = setting.second;
    command.emplace_back(word);
  }
  const auto settings = Must(ReadSettings(command));
  const auto train = [](const Settings& s, const World& w) { return Train(s, nullptr, w); };
  ASSERT_TRUE(Succeeds(train, settings, world));

  // FP8's noise, or tokens that rounding sends to other experts, would hide a fault in a tensor.
  const std::string& precision = asked["run.precision"];
  const bool noisy = precision == "fp8" || (reference.has_experts && precision != "fp32");
  if (noisy) {
    EXPECT_TRUE(Succeeds(Verify, settings, world));
  }
  if (!world.is_root()) return;

  const Tolerances tolerances = TolerancesFor(precision);
  const std::vector<Json> lines = ReadMetricsLines(run_dir);
  ExpectSetup(lines.at(0).at("setup"), world.size(), asked);
  ExpectSteps(lines, Must(ReadJsonObject(folder + "/expected/steps.json")).at("steps"), tolerances);
  const StoredTensors got = Must(ReadSafetensors(gradients));
  if (!noisy)
    ExpectGradients(got, Must(ReadSafetensors(folder + kExpectedGradients)), tolerances.gradient);
}

}  // namespace lockstep::test
