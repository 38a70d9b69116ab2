#include <algorithm>
#include <array>
#include <charconv>

#include "config/read_value.h"
#include "config/schema.h"
#include "config/toml_text.h"
#include "core/check.h"
#include "core/text.h"

namespace lockstep {
namespace {

std::string Toml(bool value) { return value ? "true" : "false"; }
std::string Toml(int64_t value) { return std::to_string(value); }

// The shortest text that reads back as the same number.
std::string Toml(double value) {
  std::array<char, 32> text{};
  if (value >= 0x1p63) {  // without an exponent, TOML would take it for an integer that overflows
    return {text.data(),
            std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr};
  }
  return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
}

template <class T>
std::string Toml(const std::optional<T>& value) {
  return value ? Toml(*value) : "";
}

std::string Toml(const std::string& text) { return QuoteToml(text); }

std::vector<std::string> EntriesOf(const RecipePhase& phase) {
  std::vector<std::string> entries = {Cat("from_step = ", phase.from_step)};
  for (const std::string& word : phase.words) {
    const size_t equals = word.find('=');
    entries.push_back(
        Cat(word.substr(0, equals), " = ",
            equals + 1 == word.size() ? Toml(std::string()) : word.substr(equals + 1)));
  }
  return entries;
}

std::string Toml(const RecipePhase& phase) { return Cat("{", Join(EntriesOf(phase)), "}"); }
std::string Toml(const StepRange& range) { return Cat("[", Join(range), "]"); }

std::string Toml(const ParameterGroup& group) {
  std::string text = "{match = " + Toml(group.match);
  if (group.lr_scale != 1) text += ", lr_scale = " + Toml(group.lr_scale);
  if (group.weight_decay) text += ", weight_decay = " + Toml(group.weight_decay);
  return text + (group.frozen ? ", frozen = true}" : "}");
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
    // Without a weight before it, a path that starts like one could be read as one.
    const bool plain = sources.size() == 1 && source.weight == 1 &&
                       (source.paths.empty() || !StartsWithNumber(source.paths[0]));
    if (!plain) items.push_back(Toml(source.weight));
    for (const std::string& path : source.paths) items.push_back(Toml(path));
  }
  return Cat("[", Join(items), "]");
}

struct Printer {
  std::string operator()(const Choice& choice) const { return Toml(choice.names[choice.get()]); }
  std::string operator()(const auto* field) const { return Toml(*field); }
};

std::string AsTyped(const Key& key) {
  const auto* choice = std::get_if<Choice>(&key.field);
  return choice != nullptr ? choice->names[choice->get()] : key.Value();
}

}  // namespace

std::string Key::Value() const { return std::visit(Printer{}, field); }

std::string ValueOf(Settings settings, const std::string& name) {
  const std::vector<Key> keys = Keys(settings);
  const auto key = std::ranges::find(keys, name, &Key::name);
  LS_CHECK(key != keys.end());
  return AsTyped(*key);
}

std::vector<std::string> Differences(Settings from, const Settings& to) {
  Settings copy = to;
  const std::vector<Key> before = Keys(from);
  const std::vector<Key> after = Keys(copy);
  std::vector<std::string> words;
  for (size_t i = 0; i < after.size(); ++i) {
    const std::string value = AsTyped(after[i]);
    if (value != AsTyped(before[i]) && !after[i].IsReplaced())
      words.push_back(after[i].name + "=" + value);
  }
  return words;
}

std::string ToToml(const std::vector<Key>& keys) {
  std::string text;
  std::string table;
  for (const Key& key : keys) {
    if (const auto* phases = std::get_if<std::vector<RecipePhase>*>(&key.field)) {
      for (const RecipePhase& phase : **phases)
        text += Cat("\n[[", key.name, "]]\n", Join(EntriesOf(phase), "\n"), "\n");
      continue;
    }
    const size_t dot = key.name.find('.');
    if (key.name.substr(0, dot) != table) {
      table = key.name.substr(0, dot);
      text += Cat(text.empty() ? "" : "\n", "[", table, "]\n");
    }
    const std::string value = key.Value();
    if (!value.empty() && !key.IsReplaced())
      text += Cat(key.name.substr(dot + 1), " = ", value, "\n");
  }
  return text;
}

std::string GivenToToml(Settings settings) {
  std::vector<Key> keys = Keys(settings);
  std::erase_if(keys, [&](const Key& key) { return !settings.Gives(key.name.c_str()); });
  return ToToml(keys);
}

}  // namespace lockstep
