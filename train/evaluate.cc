#include "train/evaluate.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <optional>

#include "checkpoint/pin.h"
#include "core/io/atomic_file.h"
#include "core/io/file.h"
#include "core/json.h"
#include "core/log.h"
#include "dist/watchdog/watchdog.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/resume.h"
#include "train/start.h"
#include "train/validate.h"

namespace lockstep {
namespace {

// Starts a job that only evaluates, and gives it to `work` under a watchdog.
Status WithEvaluationJob(const Settings& settings, const World& launched,
                         const std::function<Status(const Start&, Watchdog&)>& work) {
  const Pin pin = launched.is_root() ? PinSource(settings) : Pin();
  LS_ASSIGN(Start start, StartJob(settings, launched));
  Watchdog watchdog(start.cluster.world, settings.run.timeout_s,
                    [](const Diagnosis& /*diagnosis*/) {});
  watchdog.EnterSlow("loading weights");
  start.job.purpose = Job::kEvaluate;
  return work(start, watchdog);
}

struct Findings {
  std::string weights;  // whence, for people
  std::optional<Validation> validation;
  bool of_all_data = false;
  std::vector<TaskResult> tasks;
};

std::string FindingsAsJson(const Findings& found) {
  nlohmann::ordered_json facts;
  if (found.validation) {
    const Loss& loss = found.validation->loss;
    facts = {{"loss", loss.mean()}, {"perplexity", std::exp(loss.mean())}, {"tokens", loss.tokens}};
  }
  facts["weights"] = found.weights;
  if (found.validation) facts.update(found.validation->Details(""));
  if (!found.tasks.empty()) facts["tasks"] = MetricsOfTasks(found.tasks);
  return Dump(facts);
}

std::string FindingsAsText(const Findings& found) {
  std::string text = found.weights + ":";
  if (const std::optional<Validation>& result = found.validation) {
    const Loss& loss = result->loss;
    text += absl::StrFormat(" loss %.4f, perplexity %.2f, over %d tokens%s%s", loss.mean(),
                            std::exp(loss.mean()), loss.tokens,
                            found.of_all_data ? "" : " of a sample", result->InBitsPerByte());
    for (const Validation::OfSource& source : result->sources) {
      if (result->sources.size() > 1)
        text += absl::StrFormat("\n  loss %.4f on %s", source.loss, source.name);
    }
  }
  for (const TaskResult& task : found.tasks) text += "\n  " + task.Summary();
  return text;
}

// Made before the work, which a path that cannot be written would waste.
StatusOr<AtomicFile> CreateItemsFile(const std::string& path, const Settings& settings) {
  if (settings.eval.tasks.empty()) return BadInput("it needs eval.tasks");
  for (const std::string& task : settings.eval.tasks) {
    std::error_code absent;
    if (std::filesystem::equivalent(ExpandHome(task), path, absent))
      return BadInput(path, " is a file of eval.tasks, which would be lost; name another");
  }
  return AtomicFile::Create(path);
}

Status PublishFindings(const Findings& found, bool json, std::optional<AtomicFile>& items) {
  if ((found.validation && !std::isfinite(found.validation->loss.mean())) ||
      !std::ranges::all_of(found.tasks, &TaskResult::is_finite))
    return Failure("the loss is not finite with ", found.weights,
                   "; evaluate an earlier checkpoint");
  Print(json ? FindingsAsJson(found) : FindingsAsText(found));
  if (!items) return OkStatus();
  for (const TaskResult& task : found.tasks) LS_TRY(items->Append(task.ItemLines()));
  return items->Commit();
}

StatusOr<Findings> Examine(const Start& start, const FindEncoder& find_encoder,
                           Watchdog& watchdog) {
  const Job& job = start.job;
  const World& world = start.cluster.world;
  LS_ASSIGN(TaskSuite tasks, TaskSuite::Read(job, world));
  std::optional<Loader> loader;
  if (tasks.empty() || !job.settings.data.valid.empty() || HoldsOut(job.settings.data)) {
    LS_ASSIGN(loader, OpenLoader(job, /*training=*/false, &world));
  }
  LS_TRY(CheckSameFiles(job.model, loader, world));
  std::optional<Validator> validator;
  ModelFiles tokenizer;
  if (loader) {
    LS_ASSIGN(tokenizer, world.Agree(world.is_root() ? TokenizerOf(job, loader->blend().Files())
                                                     : ModelFiles()));
    LS_ASSIGN(validator, Validator::Open(job, *loader, tokenizer, world));
  }
  LS_TRY(tasks.Tokenize(job, find_encoder, tokenizer));

  Findings found;
  LS_ASSIGN(const auto trainer, Trainer::Create(job, *start.cluster.device, world));
  LS_ASSIGN(found.weights, LoadWeights(*trainer, world));
  const auto note = [&](const char* work, int64_t batch) {
    watchdog.Enter(Cat(work, " batch ", batch), /*slow=*/batch == 0);
    return true;
  };
  if (validator) {
    LS_ASSIGN(found.validation, validator->Run(*trainer, std::bind_front(note, "validation")));
    found.of_all_data = validator->reads_all();
  }
  found.tasks = tasks.Run(*trainer, std::bind_front(note, "task"));
  LS_TRY(world.Agree(trainer->executor().health()));
  return found;
}

// `count` sequences from `first` on, with empty ones past the end.
Batch SequencesOf(const Batch& all, int64_t first, int64_t count, int64_t length) {
  const auto part = [&](const std::vector<int32_t>& values, int64_t filler) {
    std::vector<int32_t> own(values.empty() ? 0 : count * length, static_cast<int32_t>(filler));
    const int64_t start = std::min(first * length, std::ssize(values));
    std::copy_n(values.begin() + start, std::min(std::ssize(own), std::ssize(values) - start),
                own.begin());
    return own;
  };
  return {first, part(all.ids, 0), part(all.targets, -1), part(all.ends, length)};
}

}  // namespace

Status Evaluate(const Settings& settings, const EvaluateOptions& options, const World& launched) {
  return WithEvaluationJob(settings, launched, [&](const Start& start, Watchdog& watchdog) {
    const World& world = start.cluster.world;
    std::optional<AtomicFile> items;
    LS_TRY(world.OnRoot([&] {
      if (options.items.empty()) return OkStatus();
      StatusOr<AtomicFile> file = CreateItemsFile(ExpandHome(options.items), settings);
      if (!file.ok()) return BadInput("--items: ", file.status().message());
      items = *std::move(file);
      return OkStatus();
    }));
    LS_ASSIGN(const Findings found, Examine(start, options.find_encoder, watchdog));
    return world.OnRoot([&] { return PublishFindings(found, options.json, items); });
  });
}

StatusOr<SequenceLosses> EvaluateSequences(const Settings& settings, const Batch& all,
                                           const World& launched) {
  const int64_t length = settings.data.seq_len;
  const int64_t count = std::ssize(all.ids) / length;
  SequenceLosses result;
  std::vector<double> sums;
  LS_TRY(WithEvaluationJob(settings, launched, [&](const Start& start, Watchdog& watchdog) {
    const Job& job = start.job;
    const World& world = start.cluster.world;
    const int32_t largest = std::max(std::ranges::max(all.ids), std::ranges::max(all.targets));
    if (largest >= job.model.vocab)
      return BadInput("the batch has id ", largest, ", outside the model's vocabulary of ",
                      job.model.vocab);
    LS_ASSIGN(const auto trainer, Trainer::Create(job, *start.cluster.device, world));
    LS_ASSIGN(result.weights, LoadWeights(*trainer, world));
    const int64_t share = job.settings.data.global_batch / job.mesh.data;
    sums.resize(RoundUp(count, job.settings.data.global_batch));
    for (int64_t done = 0; done < count; done += job.settings.data.global_batch) {
      watchdog.Enter(Cat("the sequences after ", done), /*slow=*/done == 0);
      const int64_t first = done + job.mesh.DataIndex(world.rank()) * share;
      trainer->Evaluate(SequencesOf(all, first, share, length));
      for (int64_t at = 0; const float loss : trainer->TokenLosses())
        sums[first + at++ / length] += loss;
    }
    sums = world.SumEach(std::move(sums));
    return world.Agree(trainer->executor().health());
  }));
  const auto is_target = [](int32_t id) { return id >= 0; };
  for (int64_t i = 0; i < count; ++i) {
    const auto targets = std::span(all.targets).subspan(i * length, length);
    result.each.push_back({sums[i], std::ranges::count_if(targets, is_target)});
  }
  return result;
}

}  // namespace lockstep
