#include "data/tokenizer_record.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <set>

#include "core/json.h"
#include "data/formats/formats.h"
#include "data/vocabulary.h"

// PREFIX.tokenizer is a line of JSON, and then the bytes of the files that the line lists.
namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxHeaderBytes = 1 << 16;
constexpr int64_t kMaxRecordBytes = 256 << 20;
// An export writes each under its name, so a record may have no others.
constexpr std::array kRecordedFiles = {"added_tokens.json",       "chat_template.jinja",
                                       "special_tokens_map.json", "tokenizer.json",
                                       "tokenizer.model",         "tokenizer_config.json"};

StatusOr<Json> HeaderOf(const MappedFile& record) {
  if (record.size() > kMaxRecordBytes)
    return BadInput(record.path(), " is larger than the limit of ", HumanBytes(kMaxRecordBytes));
  const std::string_view head = record.bytes().substr(0, kMaxHeaderBytes);
  LS_ASSIGN(Json header,
            ParseJsonObject(head.substr(0, head.find('\n')), "the first line of " + record.path()));
  if (NumberAt(header, "version") != 1 || !header["files"].is_object() ||
      TextAt(header, "sha256").empty())
    return BadInput(record.path(), " is no tokenizer record of version 1");
  return header;
}

StatusOr<TokenizerBytes> FilesOf(const MappedFile& record, const Json& header) {
  std::string_view rest = record.bytes().substr(record.bytes().find('\n') + 1);
  TokenizerBytes files;
  for (const auto& [name, size] : header["files"].items()) {  // in byte order
    if (std::ranges::count(kRecordedFiles, name) == 0 || !size.is_number_unsigned())
      return BadInput(record.path(), " lists a file that is no tokenizer's");
    if (size.get<uint64_t>() > rest.size()) return record.CutShort("its first line lists more");
    files[name] = rest.substr(0, size.get<uint64_t>());
    rest.remove_prefix(files[name].size());
  }
  if (!files.contains("tokenizer.json")) return BadInput(record.path(), " lacks a tokenizer.json");
  return files;
}

// Reads a tokenizer.json, and the tokenizer's other files beside it.
StatusOr<TokenizerBytes> FilesAround(const fs::path& tokenizer) {
  TokenizerBytes files;
  for (const std::string name : kRecordedFiles) {
    const std::string path = name == "tokenizer.json" ? tokenizer : tokenizer.parent_path() / name;
    if (!Exists(path) || name == "tokenizer.model") continue;
    LS_ASSIGN(files[name], ReadText(path, kMaxRecordBytes));
  }
  return files;
}

// The tokenizer.json for a file of datatrove's: the one beside it, or else the one that it names.
std::optional<fs::path> FindTokenizer(const fs::path& tokens, const fs::path& name) {
  std::vector candidates = {tokens.parent_path() / "tokenizer.json"};
  if (name.is_absolute()) candidates.insert(candidates.end(), {name / "tokenizer.json", name});
  std::error_code error;
  for (const fs::path& path : candidates) {
    if (fs::is_regular_file(path, error)) return path;
  }
  return std::nullopt;
}

// A tokenizer's short name: "gpt2" for openai-community/gpt2 and /models/GPT2/tokenizer.json.
std::string ShortName(fs::path name) {
  if (name.filename() == "tokenizer.json" || !name.has_filename()) name = name.parent_path();
  return absl::AsciiStrToLower(name.filename().string());
}

// Takes a run's tokenizers one by one, and keeps the one that covers all.
class Agreement {
 public:
  Agreement(const TokenizerBytes& known, const std::string& whose, int64_t vocab)
      : files_(known), owner_(whose), vocab_(vocab) {}

  Status Add(const TokenFile& file) {
    if (file.format() == DataFormat::kText) text_ = file.path();
    if (file.path().ends_with(".bin")) return AddRecord(file.path());
    return file.format() == DataFormat::kDatatrove ? AddDatatrove(file.path()) : OkStatus();
  }

  StatusOr<TokenizerBytes> Result() const {
    if (text_.empty() || !HasTokenizer()) return files_;
    return BadInput(text_, " is text, whose bytes would be its ids, but ", owner_,
                    " has a tokenizer; turn the text into a token file with `lockstep tokenize`");
  }

 private:
  bool HasTokenizer() const {
    return files_.contains("tokenizer.json") || files_.contains("vocab.json") ||
           files_.contains("tokenizer.model");
  }

  // Shards mostly share one tokenizer, so of all but the first only the first line is read.
  Status AddRecord(const std::string& tokens) {
    const std::string path = fs::path(tokens).replace_extension(".tokenizer");
    if (!Exists(path)) return OkStatus();
    const auto unreadable = [](const Status& cause) {
      return BadInput(cause.message(),
                      "; copy it again, or remove it to train without knowing the tokenizer");
    };
    const auto record = MappedFile::Peek(path);
    if (!record.ok()) return unreadable(record.status());
    const auto header = HeaderOf(*record);
    if (!header.ok()) return unreadable(header.status());
    if (!seen_.insert(TextAt(*header, "sha256")).second) return OkStatus();
    auto files = FilesOf(*record, *header);
    if (!files.ok()) return unreadable(files.status());
    return Meet(*std::move(files), Cat(tokens, " (tokenized with ", TextAt(*header, "name"), ")"));
  }

  Status AddDatatrove(const std::string& tokens) {
    LS_ASSIGN(const std::string name, DatatroveTokenizer(tokens));
    if (name.empty() || !seen_.insert(fs::path(tokens).parent_path().string() + "|" + name).second)
      return OkStatus();
    const std::string owner = Cat(tokens, " (tokenized with ", name, ")");
    if (const auto tokenizer = FindTokenizer(tokens, name)) {
      LS_ASSIGN(TokenizerBytes files, FilesAround(*tokenizer));
      return Meet(std::move(files), owner);
    }
    const std::string short_name = ShortName(name);
    if (short_name.empty() || short_name == datatrove_name_) return OkStatus();
    if (!datatrove_name_.empty()) {
      return BadInput(datatrove_owner_, " and ", owner,
                      " name different tokenizers; tokenize both with one, or if they are "
                      "the same, put its tokenizer.json into each one's folder");
    }
    datatrove_name_ = short_name;
    datatrove_owner_ = owner;
    return OkStatus();
  }

  // Adopts the tokenizer class that made the tokens, and the token that ended their documents.
  Status TakeUsage(const TokenizerBytes& used) {
    constexpr const char* kConfig = "tokenizer_config.json";
    if (!used.contains(kConfig) || !files_.contains("tokenizer.json")) return OkStatus();
    LS_ASSIGN(const Json usage, ParseJsonObject(used.at(kConfig), kConfig));
    files_.emplace(kConfig, "{}");
    for (const std::string name : {kConfig, "special_tokens_map.json"}) {
      if (!files_.contains(name)) continue;
      LS_ASSIGN(const Json own, ParseJsonObject(files_[name], Cat(name, " of ", owner_)));
      Json changed = own;
      if (usage.contains("eos_token")) changed["eos_token"] = usage["eos_token"];
      if (name == kConfig && usage.contains("tokenizer_class")) {
        changed["tokenizer_class"] = usage["tokenizer_class"];
        changed["model_input_names"] =
            own.value("model_input_names", Json{"input_ids", "attention_mask"});
      }
      if (changed != own) files_[name] = changed.dump(2) + "\n";
    }
    return OkStatus();
  }

  Status Meet(TokenizerBytes files, const std::string& owner) {
    if (!vocabulary_) {  // the model's is parsed only once there is something to compare it with
      LS_ASSIGN(vocabulary_, Within(owner_, Vocabulary::Of(files_)));
    }
    LS_ASSIGN(Vocabulary other, Within(owner, Vocabulary::Of(files)));
    if (const auto id = vocabulary_->FirstConflict(other)) {
      return BadInput(owner, " and ", owner_, " have different tokenizers: id ", *id, " is ",
                      other.Describe(*id), " in the first and ", vocabulary_->Describe(*id),
                      " in the second; run `lockstep tokenize` again, with the --tokenizer that "
                      "the model is to have");
    }
    const bool is_first = !std::exchange(has_met_, true);
    if (other.size() <= vocabulary_->size()) return is_first ? TakeUsage(files) : OkStatus();
    if (other.size() > vocab_) {
      return BadInput(owner, " has a tokenizer of ", other.size(),
                      " ids, but the model's vocabulary has ", vocab_,
                      "; set model.vocab=", other.size(),
                      ", or run `lockstep tokenize` again with the model's --tokenizer");
    }
    files.insert(files_.extract("generation_config.json"));
    files_ = std::move(files);
    owner_ = owner;
    vocabulary_ = std::move(other);
    return OkStatus();
  }

  TokenizerBytes files_;
  std::string owner_;
  std::optional<Vocabulary> vocabulary_;
  int64_t vocab_;
  bool has_met_ = false;
  std::set<std::string> seen_;
  std::string text_;  // a file whose bytes are its ids
  // A tokenizer that is known only by its name, and the first file with it.
  std::string datatrove_name_;
  std::string datatrove_owner_;
};

}  // namespace

StatusOr<TokenizerBytes> AgreeOnTokenizer(const std::vector<TokenFile>& files,
                                          const TokenizerBytes& known, const std::string& whose,
                                          int64_t vocab) {
  Agreement agreement(known, whose, vocab);
  for (const TokenFile& file : files) LS_TRY(agreement.Add(file));
  return agreement.Result();
}

}  // namespace lockstep
