#include "train/tasks/task_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/io/file.h"
#include "core/json.h"

namespace lockstep {
namespace {

// Each choice is scored with a copy of its context, so a small file can stand for much text.
constexpr int64_t kMaxTaskTextBytes = 128 << 20;
constexpr int64_t kMaxChoicesOfTask = 1 << 22;

std::string Excerpt(const Json& value) { return AsUtf8(Dump(value).substr(0, 100)); }

// A label may also be the right choice's text, or its index as a string, as HellaSwag has it.
StatusOr<int64_t> IndexOfLabel(const Json& label, const std::vector<std::string>& choices) {
  const auto is_index = [&](double x) {
    return x >= 0 && x < static_cast<double>(choices.size()) && x == std::floor(x);
  };
  double number = label.is_number() ? label.get<double>() : NAN;
  if (label.is_string()) {
    const auto& text = label.get_ref<const std::string&>();
    if (int index = 0; absl::SimpleAtoi(text, &index)) number = index;
    if (const auto named = std::ranges::find(choices, text); named != choices.end()) {
      if (!is_index(number) || choices[static_cast<size_t>(number)] == text)
        return named - choices.begin();
      return BadInput("`label` is ", Excerpt(label),
                      ", the text of one choice and the index of another; write the index as a "
                      "number, without quotes");
    }
  }
  if (is_index(number)) return static_cast<int64_t>(number);
  return BadInput("`label` is ", Excerpt(label),
                  ", but must be the right choice's index from 0 to ", choices.size() - 1,
                  ", or its text");
}

StatusOr<TaskItem> ItemOf(const Json& line) {
  for (const char* field : {"context", "choices"}) {
    if (!line.contains(field))
      return BadInput("there is no field `", field,
                      "`; an item has `context`, `choices` and `label`");
  }
  if (!line["context"].is_string()) return BadInput("`context` is not a string");
  const Json& choices = line["choices"];
  if (!choices.is_array() || choices.empty() || !std::ranges::all_of(choices, &Json::is_string))
    return BadInput("`choices` is ", Excerpt(choices), ", but must list one string or more");
  TaskItem item = {.context = line["context"], .choices = choices};
  if (const Json delimiter = line.value("target_delimiter", Json()); !delimiter.is_null()) {
    if (!delimiter.is_string()) return BadInput("`target_delimiter` is not a string");
    item.delimiter = delimiter;
  }
  if (const Json label = line.value("label", Json()); !label.is_null()) {
    LS_ASSIGN(item.label, IndexOfLabel(label, item.choices));
  } else if (choices.size() > 1) {
    return BadInput("there is no `label`, which tells the right choice");
  }
  return item;
}

int64_t TextBytesOf(const TaskItem& item) {
  int64_t bytes = 0;
  for (const std::string& choice : item.choices)
    bytes += std::ssize(item.context) + std::ssize(item.delimiter) + std::ssize(choice);
  return bytes;
}

StatusOr<TaskFile> ReadTaskFile(const std::string& path) {
  LS_TRY(CheckNotUrl(path));
  LS_ASSIGN(const std::string text, ReadText(ExpandHome(path), kMaxJsonBytes));
  TaskFile file = {path, AsUtf8(std::filesystem::path(path).stem())};
  int64_t bytes = 0;
  int64_t choices = 0;
  for (int64_t number = 0; const auto one : absl::StrSplit(text, '\n')) {
    ++number;
    const std::string line(absl::StripAsciiWhitespace(one));
    if (line.empty()) continue;
    const std::string place = Cat(path, ":", number);
    if (line.starts_with('[') || line == "{") {
      return BadInput(place,
                      ": an item must be one JSON object on one line; "
                      "`jq -c 'arrays[], objects'` makes such lines of an array or indented JSON");
    }
    LS_ASSIGN(const Json json, ParseJsonObject(line, place));
    LS_ASSIGN(TaskItem item, Within(place, ItemOf(json)));
    item.line = number;
    bytes += TextBytesOf(item);
    choices += std::ssize(item.choices);
    if (bytes > kMaxTaskTextBytes || choices > kMaxChoicesOfTask) {
      return BadInput(place, ": a task's limits are ", kMaxChoicesOfTask, " choices, and ",
                      HumanBytes(kMaxTaskTextBytes),
                      " of them with their contexts; split the file");
    }
    if (!file.items.empty() && file.is_multiple_choice() != (item.choices.size() > 1)) {
      return BadInput(place, ": the number of choices is ", item.choices.size(), ", and on line ",
                      file.items[0].line, " it is ", file.items[0].choices.size(),
                      "; items with one choice are scored otherwise, and need a file of their own");
    }
    file.items.push_back(std::move(item));
  }
  if (file.items.empty()) return BadInput(path, " holds no item");
  return file;
}

}  // namespace

StatusOr<std::vector<TaskFile>> ReadTaskFiles(const std::vector<std::string>& paths) {
  std::vector<TaskFile> files;
  for (const std::string& path : paths) {
    LS_ASSIGN(TaskFile file, Within("eval.tasks", ReadTaskFile(path)));
    if (const auto twin = std::ranges::find(files, file.name, &TaskFile::name);
        twin != files.end()) {
      return BadInput("eval.tasks: ", twin->path, " and ", path, " would both be named `",
                      file.name, "` in the metrics; rename one");
    }
    files.push_back(std::move(file));
  }
  return files;
}

}  // namespace lockstep
