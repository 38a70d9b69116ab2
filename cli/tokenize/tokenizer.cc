#include "cli/tokenize/tokenizer.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "cli/tokenize/text_tool.h"
#include "core/io/disk.h"
#include "core/io/file.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"
#include "train/history/past.h"

namespace lockstep {

Tokenizer::Tokenizer(const Settings& settings, const Model& model, std::string named)
    : source_(std::move(named)) {
  if (!source_.empty()) return;
  ModelFiles saved = TokenizerFilesAmong(FilesOfStartingPoint(settings));
  if (saved.contains("tokenizer.json")) {
    files_ = std::move(saved);
  } else if (HasTokenizer(model)) {
    source_ = model.folder;
  }
}

StatusOr<Tokenizer::Ids> Tokenizer::IdsOf(const std::string& text) const {
  const std::vector<unsigned char> bytes(text.begin(), text.end());
  if (takes_bytes()) return Ids(bytes.begin(), bytes.end());
  LS_ASSIGN(const Json answer, Ask("encode", text));
  return answer.get<Ids>();
}

StatusOr<std::vector<std::string>> Tokenizer::TextsOf(const std::vector<Ids>& sequences) const {
  std::vector<std::string> texts;
  if (takes_bytes()) {
    for (const Ids& ids : sequences) texts.emplace_back(ids.begin(), ids.end());
    return texts;
  }
  LS_ASSIGN(const Json answer, Ask("decode", sequences));
  return answer.get_to(texts);
}

TextEncoder Tokenizer::Encoder() const {
  if (takes_bytes()) return nullptr;
  return [*this](const std::vector<std::string>& texts) -> StatusOr<EncodedTexts> {
    LS_ASSIGN(const Json answer, Ask("encode-each", texts));
    EncodedTexts encoded = {.ids = answer["ids"], .opening = answer["opening"]};
    if (answer.contains("prefix")) {
      encoded.prefix = answer["prefix"].get<int32_t>();
      encoded.prefix_text = answer["prefix_text"];
    }
    return encoded;
  };
}

// The request, the answer and a checkpoint's files are in a folder for the length of the call.
StatusOr<Json> Tokenizer::Ask(const char* command, const Json& request) const {
  std::string folder = std::filesystem::temp_directory_path() / "lockstep-tokenizer-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    return Failure("cannot make ", folder, "; set TMPDIR to a folder that can be written");
  const absl::Cleanup remove = [&] { RemoveFolder(folder); };
  for (const auto& [name, bytes] : files_) LS_TRY(WriteText(Cat(folder, "/", name), bytes));
  const std::string exchange = folder + "/exchange";
  LS_TRY(WriteText(exchange, Dump(request)));
  LS_TRY(RunTextTool({command, source_.empty() ? folder : source_, exchange}));
  LS_ASSIGN(const std::string answer, ReadBytes(exchange));
  return Json::parse(answer);
}

std::string Printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return (c < ' ' && c != '\n' && c != '\t') || c == 0x7F; }, '?');
  return AsUtf8(text);
}

}  // namespace lockstep
