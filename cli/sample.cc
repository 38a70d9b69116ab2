#include "cli/sample.h"

#include <absl/cleanup/cleanup.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "cli/tokenize/text_tool.h"
#include "core/io/file.h"
#include "core/json.h"
#include "core/log.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"
#include "train/history/past.h"
#include "train/resume.h"
#include "train/start.h"

namespace lockstep {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t kBytes = 256;

// The tokenizer that the user names, or else the weights' own. Without either, bytes are tokens.
class Tokenizer {
 public:
  Tokenizer(std::string source, ModelFiles files)
      : source_(std::move(source)), files_(std::move(files)) {}

  bool takes_bytes() const { return source_.empty() && files_.empty(); }

  StatusOr<Ids> IdsOf(const std::string& text) const {
    if (!takes_bytes()) return WithSource([&](const std::string& s) { return Encode(s, text); });
    Ids ids;
    for (const unsigned char byte : text) ids.push_back(byte);
    return ids;
  }

  StatusOr<std::string> TextOf(const Ids& ids) const {
    if (takes_bytes()) return std::string(ids.begin(), ids.end());
    return WithSource([&](const std::string& s) { return Decode(s, ids); });
  }

 private:
  // The text tool reads a folder, so a checkpoint's files are in one for the length of a call.
  template <class Call>
  std::invoke_result_t<Call, std::string> WithSource(const Call& call) const {
    if (!source_.empty()) return call(source_);
    std::string folder = std::filesystem::temp_directory_path() / "lockstep-tokenizer-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr)
      return Failure("cannot make ", folder, "; set TMPDIR to a folder that can be written");
    const absl::Cleanup remove = [&] {
      std::error_code ignored;
      std::filesystem::remove_all(folder, ignored);
    };
    for (const auto& [name, bytes] : files_) LS_TRY(WriteText(Cat(folder, "/", name), bytes));
    return call(folder);
  }

  std::string source_;
  ModelFiles files_;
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

}  // namespace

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

}  // namespace lockstep
