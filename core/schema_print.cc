#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/check.h"
#include "core/schema.h"
#include "core/text.h"

namespace lockstep {
namespace {

std::string Toml(bool value) { return value ? "true" : "false"; }
std::string Toml(int64_t value) { return std::to_string(value); }

// The shortest text that reads back as the same number.
std::string Toml(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
}

template <class T>
std::string Toml(const std::optional<T>& value) {
  return value ? Toml(*value) : "";
}

std::string Toml(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    if (c < 0x20 || c == 0x7F) {
      absl::StrAppendFormat(&quoted, "\\u%04X", c);
      continue;
    }
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += static_cast<char>(c);
  }
  return quoted + '"';
}

template <class T>
std::string Toml(const std::vector<T>& list) {
  std::vector<std::string> items(list.size());
  std::ranges::transform(list, items.begin(), [](const T& item) { return Toml(item); });
  return Cat("[", Join(items), "]");
}

std::string Toml(const std::vector<Source>& sources) {
  std::vector<std::string> items;
  for (const Source& source : sources) {
    if (sources.size() > 1) items.push_back(Toml(source.weight));
    for (const std::string& path : source.paths) items.push_back(Toml(path));
  }
  return Cat("[", Join(items), "]");
}

struct Printer {
  std::string operator()(const Choice& choice) const { return Toml(choice.names[choice.get()]); }
  std::string operator()(const auto* field) const { return Toml(*field); }
};

}  // namespace

std::string Key::Value() const { return std::visit(Printer{}, field); }

std::string ValueOf(Settings settings, const std::string& name) {
  const std::vector<Key> keys = Keys(settings);
  const auto key = std::ranges::find(keys, name, &Key::name);
  LS_CHECK(key != keys.end());
  const auto* choice = std::get_if<Choice>(&key->field);
  return choice != nullptr ? choice->names[choice->get()] : key->Value();
}

std::vector<std::string> Differences(Settings from, const Settings& to) {
  std::vector<std::string> words;
  for (const Key& key : Keys(from)) {
    const std::string value = ValueOf(to, key.name);
    if (value != ValueOf(from, key.name)) words.push_back(key.name + "=" + value);
  }
  return words;
}

std::string ToToml(const std::vector<Key>& keys) {
  std::string text;
  std::string table;
  for (const Key& key : keys) {
    const size_t dot = key.name.find('.');
    if (key.name.substr(0, dot) != table) {
      table = key.name.substr(0, dot);
      text += Cat(text.empty() ? "" : "\n", "[", table, "]\n");
    }
    if (!key.Value().empty()) text += Cat(key.name.substr(dot + 1), " = ", key.Value(), "\n");
  }
  return text;
}

}  // namespace lockstep
