#include <absl/cleanup/cleanup.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "cli/subcommands.h"
#include "cli/tokenize/text_tool.h"
#include "core/io/file.h"
#include "core/json.h"
#include "core/log.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"
#include "train/history/past.h"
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

using Ids = std::vector<int32_t>;

constexpr int64_t kBytes = 256;

// The tokenizer that the user names, or else the weights' own. Without either, bytes are tokens.
struct Tokenizer {
  bool takes_bytes() const { return source.empty() && files.empty(); }

  StatusOr<Ids> IdsOf(const std::string& text) const {
    const std::vector<unsigned char> bytes(text.begin(), text.end());
    if (takes_bytes()) return Ids(bytes.begin(), bytes.end());
    LS_ASSIGN(const Json answer, Ask("encode", {text}));
    return answer.at("ids").get<Ids>();
  }

  StatusOr<std::string> TextOf(const Ids& ids) const {
    if (takes_bytes()) return std::string(ids.begin(), ids.end());
    Words words;
    for (const int32_t id : ids) words.push_back(Cat(id));
    LS_ASSIGN(const Json answer, Ask("decode", words));
    return TextAt(answer, "text");
  }

  // The text tool reads a folder, so a checkpoint's files are in one for the length of a call.
  StatusOr<Json> Ask(const char* command, const Words& words) const {
    if (!source.empty()) return AskTextTool(command, source, words);
    std::string folder = std::filesystem::temp_directory_path() / "lockstep-tokenizer-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr)
      return Failure("cannot make ", folder, "; set TMPDIR to a folder that can be written");
    const absl::Cleanup remove = [&] {
      std::error_code ignored;
      std::filesystem::remove_all(folder, ignored);
    };
    for (const auto& [name, bytes] : files) LS_TRY(WriteText(Cat(folder, "/", name), bytes));
    return AskTextTool(command, folder, words);
  }

  std::string source;
  ModelFiles files;
};

Tokenizer ChooseTokenizer(const Settings& settings, const Model& model, const std::string& named) {
  if (!named.empty()) return {named, {}};
  ModelFiles saved = FilesOfStartingPoint(settings);
  std::erase_if(saved, [](const auto& file) { return !IsTokenizerFile(file.first); });
  if (saved.contains("tokenizer.json")) return {"", std::move(saved)};
  return {HasTokenizer(model) ? model.folder : "", {}};
}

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

// Replaces control bytes, which a byte-level model may write and a terminal would obey.
std::string Printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return (c < ' ' && c != '\n' && c != '\t') || c == 0x7F; }, '?');
  return AsUtf8(text);
}

Status Sample(const Settings& settings, const SampleRequest& request, const World& world) {
  if (world.size() > 1) return BadInput("sample runs on one rank; start it without a launcher");
  if (std::isnan(request.options.temperature)) return BadInput("--temperature is not a number");
  const Pin pin = PinSource(settings);
  LS_ASSIGN(Model model, ResolveModel(settings.model));
  if (settings.data.eos) model.eos.insert(model.eos.begin(), *settings.data.eos);
  const Tokenizer tokenizer = ChooseTokenizer(settings, model, request.tokenizer);
  if (tokenizer.takes_bytes() && model.vocab > kBytes)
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
  LS_ASSIGN(const std::string text, tokenizer.TextOf(ids));
  Print(Printable(text));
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
