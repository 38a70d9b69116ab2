#pragma once

#include <string>

namespace lockstep {

// Every setting with its default and meaning: for --help, and as docs/settings.md.
std::string SettingsHelp();
std::string SettingsPage();

}  // namespace lockstep
