#include "train/settings_file.h"

#include "config/read_settings.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "core/io/file.h"
#include "core/log.h"

namespace lockstep {
namespace {

std::string WithChecksum(std::string_view toml) {
  return Cat("# The run's resolved settings, with checksum ", std::hex, Checksum(toml), "\n", toml);
}

bool IsAsWritten(const std::string& path) {
  const std::string text = ReadBytes(path).value_or("");
  // Lockstep 0.1 wrote no comment, and listed every key.
  if (text.starts_with("[run]\ndir = ") && text.ends_with("\n[plan]\ncluster = \"\"\ngpus = 0\n") &&
      text.find('#') == std::string::npos)
    return true;
  return text == WithChecksum(std::string_view(text).substr(text.find('\n') + 1));
}

}  // namespace

Status WriteSettingsFile(const std::string& run_dir, const Settings& settings) {
  const std::string path = run_dir + "/settings.toml";
  if (Exists(path) && !IsAsWritten(path)) {
    std::string kept = run_dir + "/settings.kept.toml";
    for (int n = 2; Exists(kept); ++n) kept = Cat(run_dir, "/settings.kept-", n, ".toml");
    LS_ASSIGN(const std::string text, ReadBytes(path));
    LS_TRY(WriteText(kept, text));
    Log(Cat(path, " now holds the resolved settings, and what it held is kept as ", kept));
  }
  return WriteText(path, WithChecksum(RunDirNote(settings) + ToToml(settings)));
}

}  // namespace lockstep
