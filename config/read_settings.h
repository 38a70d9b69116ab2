#pragma once

#include <string>
#include <vector>

#include "config/schema.h"
#include "core/status.h"

namespace lockstep {

// Reads the words `[CONFIG.toml] [key=value ...]`. Each word overrides those before it. What it
// accepts holds no URL for a path, and reads back the same from ToToml and from each Key::Value.
StatusOr<Settings> ReadSettings(const std::vector<std::string>& words);

// Applies key=value words on top of `settings`.
StatusOr<Settings> WithOverrides(Settings settings, const std::vector<std::string>& words);

// Reads TOML that Lockstep stored into any keys. Errors start with `source`.
Status ReadKeys(std::vector<Key> keys, const std::string& toml, const std::string& source);
// Like ReadKeys, for TOML that a person wrote, whose strings must be UTF-8.
Status ReadUserKeys(std::vector<Key> keys, const std::string& toml, const std::string& source);

// The comment in a run's own settings by which ReadSettings tells whether run.dir was edited.
std::string RunDirNote(const Settings& settings);

inline constexpr int64_t kMaxTomlBytes = 16 << 20;

}  // namespace lockstep
