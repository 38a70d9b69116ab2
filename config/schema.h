#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "config/settings.h"

namespace lockstep {

// An enum field, read and written by the names of its values.
struct Choice {
  template <class Enum>
  Choice(Enum* field, std::vector<std::string> value_names)
      : names(std::move(value_names)),
        get([field] { return static_cast<size_t>(*field); }),
        set([field](size_t index) { *field = static_cast<Enum>(index); }) {}
  // A field that holds the name itself.
  Choice(std::string* field, const std::vector<std::string>& value_names)
      : names(value_names),
        get([=] { return std::ranges::find(value_names, *field) - value_names.begin(); }),
        set([=](size_t index) { *field = value_names[index]; }) {}

  std::vector<std::string> names;
  std::function<size_t()> get;
  std::function<void(size_t)> set;
};

// One setting. Parsing, --help, the reference page and a run's settings.toml all come from these.
struct Key {
  using Field =
      std::variant<bool*, int64_t*, double*, std::optional<int64_t>*, std::optional<double>*,
                   std::string*, Choice, std::vector<int64_t>*, std::vector<double>*,
                   std::vector<std::string>*, std::vector<Source>*, std::vector<StepRange>*,
                   std::vector<ParameterGroup>*, std::vector<RecipePhase>*>;
  struct Range {
    double min = 0;
    double max = std::numeric_limits<int32_t>::max();
  };

  std::string name;
  Field field;
  std::string help;
  Range range = {};  // of a number, or of each number in a list
  // The field of a later key, which takes this one's place while it has a value. Setting this key
  // unsets that one.
  std::optional<int64_t>* replacement = nullptr;

  bool IsReplaced() const { return replacement != nullptr && replacement->has_value(); }
  // The field's value as TOML; empty if it has none.
  std::string Value() const;
};

// The keys, pointing into `settings`.
std::vector<Key> Keys(Settings& settings);

// The value of one key as a user would type it on the command line.
std::string ValueOf(Settings settings, const std::string& name);

// The key=value words that turn `from` into `to`.
std::vector<std::string> Differences(Settings from, const Settings& to);

std::string ToToml(const std::vector<Key>& keys);
inline std::string ToToml(Settings settings) { return ToToml(Keys(settings)); }
// Only the keys that the user gave, since a resume inherits some of those that are left out.
std::string GivenToToml(Settings settings);

}  // namespace lockstep
