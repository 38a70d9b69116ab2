#include "cli/settings_doc.h"

#include <sstream>
#include <utility>

#include "config/schema.h"
#include "core/text.h"
#include "model/find.h"

namespace lockstep {
namespace {

std::string Meaning(const Key& key) {
  const auto* choice = std::get_if<Choice>(&key.field);
  if (choice == nullptr) return key.help;
  return Cat("`", Join(choice->names, "`, `"), "`. ", key.help);
}

std::string Wrapped(const std::string& text) {
  constexpr size_t kWidth = 80;
  std::istringstream words(text);
  std::string lines;
  std::string line = "     ";
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() >= kWidth) lines += std::exchange(line, "     ") + "\n";
  }
  return lines + line + "\n";
}

}  // namespace

std::string SettingsHelp() {
  Settings defaults;
  std::string text = "Settings, with their defaults:\n";
  for (const Key& key : Keys(defaults)) {
    text += Cat("  ", key.name, key.Value().empty() ? "" : " = ", key.Value(), "\n",
                Wrapped(Meaning(key)));
  }
  return text + "\nPresets:\n" + Wrapped(Join(PresetNames()));
}

std::string SettingsPage() {
  std::string text = R"(# Settings

`lockstep settings` prints this page. Settings come from a TOML file of at most 16 MiB, and then from
`key=value` words; the last one wins. A value is TOML, but a key that takes a string or a
path takes the text as it is. Relative paths start at the working directory.

```
lockstep train run.toml optimizer.lr=6e-4 data.train='shards/*.bin'
```
)";
  Settings defaults;
  std::string table;
  for (const Key& key : Keys(defaults)) {
    if (const std::string own = key.name.substr(0, key.name.find('.')); own != table) {
      table = own;
      text += Cat("\n## ", table, "\n\n| Key | Default | Meaning |\n|---|---|---|\n");
    }
    const std::string value = key.Value().empty() ? "none" : Cat("`", key.Value(), "`");
    text += Cat("| `", key.name, "` | ", value, " | ", Meaning(key), " |\n");
  }
  return Cat(text, "\n## Presets\n\n", Join(PresetNames()), "\n");
}

}  // namespace lockstep
