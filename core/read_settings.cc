#include "core/read_settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <iomanip>
#include <optional>

#include "core/file.h"
#include "core/schema.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxDots = 64;  // on a line outside strings; toml++ recurses on each

// A table whose only entry, "v", is `text` read as a TOML value.
std::optional<toml::table> ParseValue(const std::string& text) {
  if (text.find('\n') != std::string::npos) return std::nullopt;
  try {
    return toml::parse("v = " + text);
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
}

// A shell takes the quotes from [0.7,"a",0.3,"b"]. Empty if `text` is no such list.
toml::array ParseBareList(std::string_view text) {
  toml::array items;
  if (!text.starts_with('[') || !text.ends_with(']') || text.find(',') == std::string::npos)
    return items;
  for (const auto part : absl::StrSplit(std::string(text.substr(1, text.size() - 2)), ',')) {
    const std::string item(absl::StripAsciiWhitespace(part));
    double number = 0;
    absl::SimpleAtod(item, &number) ? items.push_back(number) : items.push_back(item);
  }
  return items;
}

// Reads a TOML value as the type of a key. People quote numbers and write 1e4 for a count, and both
// mean one thing.
class Reader {
 public:
  explicit Reader(const Key& key) : range_(key.range) {}

  static Status Read(const toml::node& node, std::string* field) {
    if (!node.is_string()) return BadInput("must be a string");
    *field = node.as_string()->get();
    return OkStatus();
  }
  static Status Read(const toml::node& node, bool* field) {
    const std::string text = node.value_or<std::string>("");
    if (!node.is_boolean() && text != "true" && text != "false") {
      return BadInput("must be true or false");
    }
    *field = node.is_boolean() ? node.as_boolean()->get() : text == "true";
    return OkStatus();
  }
  static Status Read(const toml::node& node, const Choice& choice) {
    const auto name = std::ranges::find(choice.names, node.value_or<std::string>(""));
    if (name == choice.names.end()) return BadInput("must be one of ", Join(choice.names));
    choice.set(name - choice.names.begin());
    return OkStatus();
  }
  Status Read(const toml::node& node, double* field) const {
    double value = NAN;
    if (node.is_integer()) value = static_cast<double>(node.as_integer()->get());
    if (node.is_floating_point()) value = node.as_floating_point()->get();
    if (node.is_string()) {
      std::string text = node.as_string()->get();
      std::erase(text, '_');
      char* end = nullptr;
      value = std::strtod(text.c_str(), &end);
      if (text.empty() || *end != '\0') value = NAN;
    }
    if (!(value >= range_.min && value <= range_.max)) {
      return BadInput("must be a number from ", range_.min, " to ", std::setprecision(10),
                      range_.max);
    }
    *field = value;
    return OkStatus();
  }
  Status Read(const toml::node& node, int64_t* field) const {
    double value = 0;
    LS_TRY(Read(node, &value));
    if (!node.is_integer() && (value != std::floor(value) || value > 0x1p53)) {
      return BadInput("must be a whole number");
    }
    *field = node.is_integer() ? node.as_integer()->get() : static_cast<int64_t>(value);
    return OkStatus();
  }
  template <class T>
  Status Read(const toml::node& node, std::optional<T>* field) const {
    return Read(node, &field->emplace());
  }
  // One value is a list of one.
  template <class T>
  Status Read(const toml::node& node, std::vector<T>* field) const {
    field->clear();
    if (!node.is_array()) return Read(node, &field->emplace_back());
    for (const toml::node& item : *node.as_array()) LS_TRY(Read(item, &field->emplace_back()));
    return OkStatus();
  }
  // Each number starts a source, and is its weight.
  static Status Read(const toml::node& node, std::vector<Source>* field) {
    field->clear();
    if (!node.is_array()) return Read(node, &field->emplace_back().paths.emplace_back());
    const toml::array& items = *node.as_array();
    bool fits = true;
    for (const toml::node& item : items) {
      if (item.is_number() || field->empty()) field->push_back({.weight = item.value_or(1.0)});
      if (item.is_string()) field->back().paths.push_back(item.as_string()->get());
      fits &= item.is_string() || (item.is_number() && items.front().is_number());
    }
    for (const auto& [paths, weight] : *field)
      fits &= !paths.empty() && weight >= 0 && weight < 1e300;
    return fits
               ? OkStatus()
               : BadInput(
                     R"(must list paths, or in a blend a weight of 0 or more before each source, as in [0.7, "a", 0.3, "b"])");
  }

 private:
  Key::Range range_;
};

class SettingsReader {
 public:
  // Adds to `given` the name of each key that it sets.
  SettingsReader(std::vector<Key> keys, std::vector<std::string>& given)
      : keys_(std::move(keys)), given_(given) {}

  Status Document(const std::string& text, const std::string& path) const {
    LS_TRY(CheckNesting(text, path));
    try {
      return Table(toml::parse(text), "", path);
    } catch (const toml::parse_error& error) {
      return BadInput(path, ":", error.source().begin.line, ": ", error.description());
    }
  }

  // Text that is no TOML value, or of a key that takes text, stands for itself.
  Status Override(const std::string& name, const std::string& text) const {
    LS_ASSIGN(const Key* key, Find(name));
    if (std::holds_alternative<std::vector<Source>*>(key->field)) return SetSources(*key, text);
    const bool is_list = std::holds_alternative<std::vector<std::string>*>(key->field);
    const bool takes_text = is_list || std::holds_alternative<std::string*>(key->field);
    if (const auto parsed = ParseValue(text)) {
      const toml::node& value = *parsed->get("v");
      const bool is_texts = value.is_array() && (value.as_array()->empty() ||
                                                 value.is_homogeneous(toml::node_type::string));
      if (!takes_text || value.is_string() || (is_list && is_texts)) return Set(*key, value);
    }
    return Set(*key, toml::value(text));
  }

 private:
  static Status CheckNesting(std::string_view text, const std::string& path) {
    int64_t line = 1;
    int64_t dots = 0;
    bool in_key = true;
    for (const char c : text) {
      line += c == '\n' ? 1 : 0;
      in_key = c == '\n' || c == '{' || c == ',' || (in_key && c != '=' && c != '#');
      dots = c == '\n' || c == ',' ? 0 : dots + (in_key && c == '.' ? 1 : 0);
      if (dots > kMaxDots) return BadInput(path, ":", line, ": a key is nested more than 64 deep");
    }
    return OkStatus();
  }

  StatusOr<const Key*> Find(const std::string& name) const {
    std::vector<std::string> names;
    for (const Key& key : keys_) {
      if (key.name == name) return &key;
      names.push_back(key.name);
    }
    // A key under the wrong table, or under none, is nearer than any misspelling.
    const std::string last = "." + name.substr(name.rfind('.') + 1);
    const auto moved = std::ranges::find_if(names, [&](auto& n) { return n.ends_with(last); });
    return BadInput("there is no setting ", name.substr(0, 200), "; the nearest is ",
                    moved != names.end() ? *moved : Nearest(name.substr(0, 200), names));
  }

  Status Set(const Key& key, const toml::node& value) const {
    given_.push_back(key.name);
    const Reader reader(key);
    Status status =
        std::visit([&](const auto& field) { return reader.Read(value, field); }, key.field);
    if (status.ok()) return status;
    std::string text = Cat(toml::node_view(value));
    absl::StrReplaceAll({{"\n    ", " "}, {"\n", " "}}, &text);
    return BadInput(key.name, " ", status.message(), ", not ", text.substr(0, 80));
  }

  Status SetSources(const Key& key, const std::string& text) const {
    if (const auto parsed = ParseValue(text)) {
      const toml::node& value = *parsed->get("v");
      const bool is_glob = value.is_array() && value.as_array()->size() == 1 &&
                           value.as_array()->front().is_number();
      if (value.is_string() || (value.is_array() && !is_glob)) return Set(key, value);
    }
    const toml::array bare = ParseBareList(text);
    return bare.empty() || Exists(text) ? Set(key, toml::value(text)) : Set(key, bare);
  }

  Status Table(const toml::table& table, const std::string& prefix, const std::string& path) const {
    for (const auto& [word, value] : table) {
      const std::string name = prefix + std::string(word.str());
      if (value.is_table() && prefix.empty()) {
        LS_TRY(Table(*value.as_table(), name + ".", path));
        continue;
      }
      const auto key = Find(name);
      LS_TRY(Within(Cat(path, ":", word.source().begin.line),
                    key.ok() ? Set(**key, value) : key.status()));
    }
    return OkStatus();
  }

  std::vector<Key> keys_;
  std::vector<std::string>& given_;
};

// A run's own settings mean the folder that holds them, wherever that was copied or moved.
std::optional<std::string> RunThatWrote(const std::string& settings_file) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path path = fs::is_symlink(settings_file, ignored)
                            ? fs::canonical(settings_file, ignored)
                            : fs::path(settings_file);
  const fs::path dir = path.has_parent_path() ? path.parent_path() : ".";
  const auto holds = [&](const char* name) { return Exists(dir / name); };
  if (path.filename() != "settings.toml" ||
      std::ranges::none_of(std::array{"history.json", "metrics.jsonl", "checkpoints"}, holds))
    return std::nullopt;
  return dir;
}

}  // namespace

Status ReadKeys(std::vector<Key> keys, const std::string& toml, const std::string& source) {
  std::vector<std::string> given;
  return SettingsReader(std::move(keys), given).Document(toml, source);
}

StatusOr<Settings> WithOverrides(Settings settings, const std::vector<std::string>& words) {
  const SettingsReader reader(Keys(settings), settings.given);
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos)
      return BadInput("`", word, "` is not key=value; only the first word may be a settings file");
    LS_TRY(reader.Override(word.substr(0, equals), word.substr(equals + 1)));
  }
  return settings;
}

StatusOr<Settings> ReadSettings(const std::vector<std::string>& words) {
  Settings settings;
  if (words.empty() || (words[0].find('=') != std::string::npos && !Exists(words[0])))
    return WithOverrides(settings, words);
  LS_ASSIGN(const std::string text, ReadText(words[0], kMaxTomlBytes));
  LS_TRY(SettingsReader(Keys(settings), settings.given).Document(text, words[0]));
  if (const auto run = RunThatWrote(words[0])) settings.run.dir = *run;
  return WithOverrides(settings, {words.begin() + 1, words.end()});
}

}  // namespace lockstep
