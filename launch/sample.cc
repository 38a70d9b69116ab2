#include "launch/sample.h"

#include <cmath>

#include "core/json.h"
#include "core/log.h"
#include "launch/text_tool.h"
#include "model/hugging_face.h"
#include "train/resume.h"
#include "train/start.h"

namespace lockstep {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t kBytes = 256;

// Without a tokenizer, bytes are the tokens.
StatusOr<Ids> PromptIds(const std::string& prompt, const std::string& tokenizer,
                        const ModelConfig& model) {
  Ids ids;
  if (tokenizer.empty()) {
    for (const unsigned char byte : prompt) ids.push_back(byte);
  } else {
    LS_ASSIGN(ids, Encode(tokenizer, prompt));
  }
  if (ids.empty()) {
    const bool has_eos = !model.eos.empty() && model.eos[0] < model.vocab;
    ids = {has_eos ? static_cast<int32_t>(model.eos[0]) : '\n'};
  }
  if (std::ranges::max(ids) < model.vocab) return ids;
  return BadInput("the prompt has id ", std::ranges::max(ids),
                  ", outside the model's vocabulary of ", model.vocab);
}

// A model of bytes may write any, and a terminal would obey some.
std::string Printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return (c < ' ' && c != '\n' && c != '\t') || c == 0x7F; }, '?');
  return AsUtf8(text);
}

}  // namespace

Status Sample(const Settings& settings, const SampleRequest& request, const World& world) {
  if (world.size() > 1) return BadInput("sample runs on one rank; start it without a launcher");
  if (std::isnan(request.options.temperature)) return BadInput("--temperature is not a number");
  LS_ASSIGN(const ModelConfig model, ResolveModel(settings.model));
  std::string tokenizer = request.tokenizer;
  if (tokenizer.empty() && HasTokenizer(model)) tokenizer = model.folder;
  if (tokenizer.empty() && model.vocab > kBytes)
    return BadInput("the model has ", model.vocab,
                    " ids and no tokenizer; name one with --tokenizer");
  LS_ASSIGN(const Ids prompt, PromptIds(request.prompt, tokenizer, model));

  int64_t context = RoundUp(std::ssize(prompt) + request.options.tokens, 8);
  if (model.positions > 0) context = std::min(context, model.positions);
  LS_ASSIGN(Start start, StartJob(ForSampling(settings, context), world));
  start.job.purpose = Job::kPredict;
  LS_ASSIGN(const auto trainer,
            Trainer::Create(start.job, *start.cluster.device, start.cluster.world));
  LS_ASSIGN(const std::string weights, LoadWeights(*trainer, start.cluster.world));
  Log("sampling from " + weights);
  const Ids ids = Continue(*trainer, prompt, request.options);
  LS_ASSIGN(const std::string text,
            tokenizer.empty() ? std::string(ids.begin(), ids.end()) : Decode(tokenizer, ids));
  Print(Printable(text));
  return OkStatus();
}

}  // namespace lockstep
