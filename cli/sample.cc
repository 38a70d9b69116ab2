#include <cmath>

#include "cli/subcommands.h"
#include "cli/tokenize/tokenizer.h"
#include "core/log.h"
#include "train/resume.h"
#include "train/sample.h"
#include "train/start.h"

namespace lockstep {
namespace {

struct SampleRequest {
  std::string prompt;
  std::string tokenizer;
  SampleOptions options;
};

using Ids = Tokenizer::Ids;

StatusOr<Ids> PromptIds(const std::string& prompt, const Tokenizer& tokenizer, const Model& model) {
  LS_ASSIGN(Ids ids, tokenizer.IdsOf(prompt));
  if (ids.empty()) {
    const bool has_eos = !model.eos.empty() && model.eos[0] < model.vocab;
    ids = {has_eos ? static_cast<int32_t>(model.eos[0]) : '\n'};
  }
  if (std::ranges::max(ids) < model.vocab) return ids;
  return BadInput("the prompt has id ", std::ranges::max(ids),
                  ", outside the model's vocabulary of ", model.vocab);
}

Status Sample(const Settings& settings, const SampleRequest& request, const World& world) {
  if (world.size() > 1) return BadInput("sample runs on one rank; start it without a launcher");
  if (std::isnan(request.options.temperature)) return BadInput("--temperature is not a number");
  const Pin pin = PinSource(settings);
  LS_ASSIGN(Model model, ResolveModel(settings.model));
  if (settings.data.eos) model.eos.insert(model.eos.begin(), *settings.data.eos);
  const Tokenizer tokenizer(settings, model, request.tokenizer);
  if (!tokenizer.Spells(model))
    return BadInput("the model has ", model.vocab,
                    " ids and no tokenizer; name one with --tokenizer");
  LS_ASSIGN(const Ids prompt, PromptIds(request.prompt, tokenizer, model));

  int64_t context = RoundUp(std::ssize(prompt) + request.options.tokens, 8);
  if (model.max_seq_len > 0) context = std::min(context, model.max_seq_len);
  LS_ASSIGN(Start start, StartJob(ForSampling(settings, context), world));
  start.job.purpose = Job::kPredict;
  start.job.model.eos = model.eos;
  LS_ASSIGN(const auto trainer,
            Trainer::Create(start.job, *start.cluster.device, start.cluster.world));
  LS_ASSIGN(const std::string weights, LoadWeights(*trainer, start.cluster.world));
  Log("sampling from " + weights);
  const Ids ids = Continue(*trainer, prompt, request.options);
  LS_ASSIGN(const std::vector<std::string> texts, tokenizer.TextsOf({ids}));
  Print(Printable(texts[0]));
  return OkStatus();
}

}  // namespace

void AddSample(CLI::App& app, int& code) {
  const auto r = std::make_shared<SampleRequest>();
  CLI::App* sub =
      AddSavedCommand(app, "sample", "Generates text from a model", WithOptions(Sample, r), code);
  sub->add_option("--prompt", r->prompt, "The text to continue");
  sub->add_option("--tokens", r->options.tokens, "The most tokens; 64 by default")
      ->check(CLI::Range(1, 1 << 16));
  sub->add_option("--temperature", r->options.temperature,
                  "The sampling temperature; 0.8 by default, and 0 is greedy")
      ->check(CLI::Range(0.0, 100.0));
  sub->add_option("--top-k", r->options.top_k,
                  "Samples from the k likeliest tokens; 40 by default, and 0 is all")
      ->check(CLI::NonNegativeNumber);
  sub->add_option("--tokenizer", r->tokenizer,
                  "A tokenizer, as for tokenize; by default the model's")
      ->check(NotUrl);
}

}  // namespace lockstep
