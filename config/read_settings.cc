#include "config/read_settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "config/read_value.h"
#include "core/io/file.h"
#include "core/json.h"

namespace lockstep {
namespace {

// Half of a file's limit, so that what a run adds to its settings can never pass that.
constexpr int64_t kMaxStoredBytes = kMaxTomlBytes / 2;
constexpr size_t kMaxPhases = 64;

// Every setting that takes free text is a path, or a name or a URI in place of one.
std::vector<std::string> PathsOf(const Key& key) {
  if (const auto* path = std::get_if<std::string*>(&key.field)) return {**path};
  std::vector<std::string> paths;
  if (const auto* sources = std::get_if<std::vector<Source>*>(&key.field)) {
    for (const Source& source : **sources)
      paths.insert(paths.end(), source.paths.begin(), source.paths.end());
  }
  return paths;
}

// Settings are stored with a run and printed, so a tracker's URI must hold no secret. Nor does the
// message repeat it. A database's user is no secret, but a server's may be a token.
Status CheckNoCredentials(const std::string& text) {
  const std::string uri = absl::AsciiStrToLower(text);
  const size_t slashes = uri.find("://");
  if (slashes == std::string::npos) return OkStatus();
  const std::string rest = uri.substr(slashes + 3);
  const size_t at = rest.starts_with('/') ? std::string::npos : rest.rfind('@');
  const bool in_user = at != std::string::npos && (uri.starts_with("http") || rest.find(':') < at);
  const std::string query = rest.substr(std::min(rest.find('?'), rest.size()));
  const auto in_query = [&](const char* word) { return absl::StrContains(query, word); };
  if (!in_user && std::ranges::none_of(std::array{"pass", "pwd", "token", "secret"}, in_query))
    return OkStatus();
  return BadInput(
      "the URI holds credentials, which would be stored with the run; give them in "
      "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, in MLFLOW_TRACKING_TOKEN, or as the "
      "database's driver takes them, such as in PGPASSWORD");
}

// The key that an unknown name probably means, or else what there is to choose from.
std::string Hint(const std::string& name, const std::vector<Key>& keys) {
  const size_t dot = name.rfind('.');
  const std::string leaf = name.substr(dot + 1);
  std::vector<std::string> tables;
  for (const Key& key : keys) {
    const std::string table = key.name.substr(0, key.name.find('.'));
    if (table != key.name && std::ranges::count(tables, table) == 0) tables.push_back(table);
  }
  const std::string table = Nearest(name.substr(0, dot), tables);
  std::vector<std::string> leaves;
  for (const Key& key : keys) {
    if (key.name.starts_with(table + ".")) leaves.push_back(key.name.substr(table.size() + 1));
  }
  // A correct key under the wrong table, or under none, beats any misspelling.
  const std::string near = Nearest(leaf, leaves);
  const auto moved =
      std::ranges::find_if(keys, [&](const Key& key) { return key.name.ends_with("." + leaf); });
  if (moved != keys.end() && near != leaf) return "the nearest is " + moved->name;
  if (!near.empty()) return Cat("the nearest is ", table, ".", near);
  return table.empty() ? "the tables are " + Join(tables) : Cat("[", table, "] has ", Join(leaves));
}

// Whether a TOML value on the command line is meant as one. For a key that takes text, 1e3 is a
// name and [12] a glob.
bool IsMeantAsToml(const toml::node& value, const Key::Field& field) {
  const toml::array* list = value.as_array();
  if (value.is_string()) return true;
  if (std::holds_alternative<std::vector<Source>*>(field))
    return list != nullptr && !(list->size() == 1 && list->front().is_number());
  if (std::holds_alternative<std::vector<std::string>*>(field))
    return list != nullptr && (list->empty() || list->is_homogeneous(toml::node_type::string));
  return !std::holds_alternative<std::string*>(field);
}

// A person's editor may have saved é as one byte, which then names another file than was meant. In
// what Lockstep stored, such a byte is the path's own.
enum class Author { kPerson, kLockstep };

class SettingsReader {
 public:
  // Adds to `given` the name of each key that it sets.
  SettingsReader(std::vector<Key> keys, std::vector<std::string>& given)
      : keys_(std::move(keys)), given_(given) {}

  Status Document(const std::string& text, const std::string& path, Author author) const {
    LS_ASSIGN(const toml::table table, ParseToml(text, path));
    LS_TRY(Table(table, "", path, author == Author::kPerson && AsUtf8(text) != text));
    return Within(path, CheckNoneIsReplaced());
  }

  Status Overrides(const std::vector<std::string>& words) const {
    for (const std::string& word : words) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) {
        return BadInput("`", word.substr(0, 200),
                        "` is not key=value; only the first word may be a settings file, and a "
                        "value with spaces, such as a blend, needs quotes");
      }
      LS_TRY(Override(word.substr(0, equals), word.substr(equals + 1)));
    }
    return OkStatus();
  }

  // Refuses a URL in the final value of any key that was set, or credentials where it takes one.
  Status CheckPaths() const {
    for (const Key& key : keys_) {
      if (std::ranges::count(given_, key.name) == 0) continue;
      const auto check = key.name == "log.mlflow" ? CheckNoCredentials : CheckNotUrl;
      for (const std::string& path : PathsOf(key)) LS_TRY(Within(key.name, check(path)));
    }
    return OkStatus();
  }

 private:
  // A file's keys have no order, so it cannot tell which of two rivals is meant.
  Status CheckNoneIsReplaced() const {
    const auto is_given = [&](const Key& key) { return std::ranges::count(given_, key.name) > 0; };
    for (const Key& key : keys_) {
      if (key.replacement == nullptr || !is_given(key)) continue;
      const Key& rival = *std::ranges::find_if(keys_, [&](const Key& other) {
        const auto* field = std::get_if<std::optional<int64_t>*>(&other.field);
        return field != nullptr && *field == key.replacement;
      });
      if (is_given(rival))
        return BadInput(rival.name, " takes the place of ", key.name, "; set one of them");
    }
    return OkStatus();
  }

  StatusOr<const Key*> Find(const std::string& name) const {
    const auto key = std::ranges::find(keys_, name, &Key::name);
    if (key != keys_.end()) return &*key;
    return BadInput("there is no setting ", name.substr(0, 200), "; ", Hint(name, keys_));
  }

  Status Set(const Key& key, const toml::node& value) const {
    given_.push_back(key.name);
    if (key.replacement != nullptr) key.replacement->reset();
    Status status = ReadValue(value, key);
    if (status.ok()) return status;
    std::string text = Cat(toml::node_view(value));
    absl::StrReplaceAll({{"\n    ", " "}, {"\n", " "}}, &text);
    return BadInput(key.name, " ", status.message(), ", not ", text.substr(0, 80));
  }

  // Sets a key from the command line. Text that is not a TOML value is taken as a string.
  Status Override(const std::string& name, const std::string& text) const {
    LS_ASSIGN(const Key* key, Find(name));
    const StatusOr<toml::table> parsed = ParseToml("v = " + text, name);
    if (parsed.ok() && parsed->size() == 1 && IsMeantAsToml(*parsed->get("v"), key->field)) {
      const toml::node& value = *parsed->get("v");
      return HoldsPhases(name, value) ? Phases(value, name, false) : Set(*key, value);
    }
    return Set(*key, toml::value(EscapeBytes(text)));
  }

  Status Entry(const std::string& name, const toml::node& value, bool doubts_bytes) const {
    LS_ASSIGN(const Key* key, Find(name));
    LS_TRY(Set(*key, value));
    const std::string paths = doubts_bytes ? Join(PathsOf(*key)) : "";
    return AsUtf8(paths) == paths ? OkStatus()
                                  : BadInput(name, " is not UTF-8 text; save the file as UTF-8");
  }

  Status Table(const toml::table& table, const std::string& prefix, const std::string& path,
               bool doubts_bytes) const {
    for (const auto& [word, value] : table) {
      const std::string name = prefix + std::string(word.str());
      if (HoldsPhases(name, value)) {
        LS_TRY(Phases(value, path, doubts_bytes));
      } else if (value.is_table() && prefix.empty()) {
        LS_TRY(Table(*value.as_table(), name + ".", path, doubts_bytes));
      } else {
        LS_TRY(Within(Cat(path, ":", word.source().begin.line), Entry(name, value, doubts_bytes)));
      }
    }
    return OkStatus();
  }

  std::vector<RecipePhase>* PhasesNamed(const std::string& name) const {
    const auto key = std::ranges::find(keys_, name, &Key::name);
    const auto* field =
        key == keys_.end() ? nullptr : std::get_if<std::vector<RecipePhase>*>(&key->field);
    return field == nullptr ? nullptr : *field;
  }

  bool HoldsPhases(const std::string& name, const toml::node& value) const {
    const toml::array* list = value.as_array();
    return PhasesNamed(name) != nullptr &&
           (value.is_table() || (list != nullptr && (list->empty() || list->is_array_of_tables())));
  }

  // A phase from the first step sets its keys at once. A file's tables come in the order of their
  // names, so `data` and `optimizer` have been read by then.
  Status Phases(const toml::node& value, const std::string& path, bool doubts_bytes) const {
    const toml::array* list = value.as_array();
    if (list != nullptr && list->size() > kMaxPhases)
      return BadInput(path, ": there are more than ", kMaxPhases, " phases");
    given_.emplace_back("phase");
    std::vector<RecipePhase>& phases = *PhasesNamed("phase");
    phases.clear();
    int64_t before = -1;
    for (size_t i = 0; i < (list == nullptr ? 1 : list->size()); ++i) {
      const toml::table& table = *(list == nullptr ? value : (*list)[i]).as_table();
      LS_ASSIGN(RecipePhase phase, PhaseOf(table, path, doubts_bytes));
      if (phase.from_step <= before) {
        return BadInput(path, ":", table.source().begin.line,
                        ": from_step must rise from phase to phase, but ", phase.from_step,
                        " follows ", before);
      }
      before = phase.from_step;
      if (phase.from_step <= 1) LS_TRY(Overrides(phase.words));
      if (phase.from_step > 1) phases.push_back(std::move(phase));
    }
    return OkStatus();
  }

  static StatusOr<RecipePhase> PhaseOf(const toml::table& table, const std::string& path,
                                       bool doubts_bytes) {
    Settings own;
    RecipePhase phase;
    std::vector<Key> keys = Keys(own);
    std::erase_if(keys, [](const Key& key) { return key.name == "phase"; });
    keys.push_back({"from_step", &phase.from_step, ""});
    const SettingsReader reader(keys, own.given);
    LS_TRY(reader.Table(table, "", path, doubts_bytes));
    const std::string place = Cat(path, ":", table.source().begin.line);
    LS_TRY(Within(place, reader.CheckNoneIsReplaced()));
    LS_TRY(Within(place, reader.CheckPaths()));
    if (!own.Gives("from_step")) return BadInput(place, ": a phase needs a from_step");
    for (const Key& key : keys) {
      if (key.name == "from_step" || !own.Gives(key.name.c_str())) continue;
      const bool may = key.name.starts_with("data.") || key.name.starts_with("optimizer.");
      if (!may || key.name == "optimizer.name") {
        return BadInput(place, ": a phase cannot set ", key.name,
                        "; it takes the keys of data and optimizer, except optimizer.name");
      }
      if (key.name == "optimizer.rank" || key.name == "optimizer.block_size")
        return BadInput(place, ": a phase cannot set ", key.name, ", which shapes the state");
      phase.words.push_back(key.name + "=" + key.Value());
    }
    return phase;
  }

  std::vector<Key> keys_;
  std::vector<std::string>& given_;
};

// The run folder that holds this settings file, if any, wherever it was copied or moved.
std::optional<std::string> RunThatWrote(const std::string& settings_file) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path path = fs::is_symlink(settings_file, ignored)
                            ? fs::canonical(settings_file, ignored)
                            : fs::path(settings_file);
  fs::path dir = path.has_parent_path() ? path.parent_path() : ".";
  if (fnmatch("settings?(.+([0-9])|.kept*).toml", path.filename().c_str(), FNM_EXTMATCH) != 0)
    return std::nullopt;
  const auto is_checkpoint = [](const fs::path& entry) { return Exists(entry / "index.h5"); };
  if (!Exists(dir / "history.json") && !Exists(dir / "metrics.jsonl") &&
      std::none_of(fs::directory_iterator(dir / "checkpoints", ignored), {}, is_checkpoint))
    return std::nullopt;
  return dir;
}

constexpr const char* kRunDirNote =
    "# This means the folder that holds this file, while run.dir is ";

}  // namespace

std::string RunDirNote(const Settings& settings) {
  return kRunDirNote + ValueOf({.run = settings.run}, "run.dir") + "\n";
}

Status ReadKeys(std::vector<Key> keys, const std::string& toml, const std::string& source) {
  std::vector<std::string> given;
  return SettingsReader(std::move(keys), given).Document(toml, source, Author::kLockstep);
}

Status ReadUserKeys(std::vector<Key> keys, const std::string& toml, const std::string& source) {
  std::vector<std::string> given;
  return SettingsReader(std::move(keys), given).Document(toml, source, Author::kPerson);
}

StatusOr<Settings> WithOverrides(Settings settings, const std::vector<std::string>& words) {
  std::vector<std::string> given;
  const SettingsReader reader(Keys(settings), given);
  LS_TRY(reader.Overrides(words));
  LS_TRY(reader.CheckPaths());
  settings.given.insert(settings.given.end(), given.begin(), given.end());
  return settings;
}

StatusOr<Settings> ReadSettings(const std::vector<std::string>& words) {
  if (words.empty()) return Settings();
  LS_TRY(CheckNotUrl(words[0]));
  if (words[0].find('=') != std::string::npos && !Exists(words[0])) return WithOverrides({}, words);

  LS_ASSIGN(const std::string text, ReadText(words[0], kMaxTomlBytes));
  const std::optional<std::string> run = RunThatWrote(words[0]);
  Settings settings;
  const SettingsReader reader(Keys(settings), settings.given);
  LS_TRY(reader.Document(text, words[0], run ? Author::kLockstep : Author::kPerson));
  const bool dir_was_edited = text.find(kRunDirNote) != std::string::npos &&
                              text.find(RunDirNote(settings)) == std::string::npos;
  if (run && !dir_was_edited) settings.run.dir = *run;
  LS_TRY(reader.Overrides({words.begin() + 1, words.end()}));
  LS_TRY(reader.CheckPaths());
  if (!run && std::ssize(ToToml(Keys(settings))) > kMaxStoredBytes) {
    return BadInput(words[0], ": a run would store more than the limit of ",
                    HumanBytes(kMaxStoredBytes), " of settings; name many files with a glob");
  }
  return settings;
}

}  // namespace lockstep
