#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "config/settings.h"
#include "core/status.h"

namespace lockstep {

// The key=value words that a launch takes from its run's earlier launches, or a branch from its
// source, since it leaves those keys out and their defaults would change the training or lose
// checkpoints. What cannot be read gives none; starting the run then tells why.
std::vector<std::string> InheritedSettings(const Settings& settings);

// The checkpoint whose step and optimizer state a launch would go on from, or else an empty one.
Manifest ManifestOfOutset(const Settings& settings);
// Where that checkpoint stands.
Outset OutsetOf(const Settings& settings);
// OptimizerSettings::earlier_groups, from the history of that checkpoint.
std::map<int64_t, std::vector<ParameterGroup>> EarlierGroups(const std::string& history_json);

// What the next launch would take: in its phase, and with what it inherits.
StatusOr<Settings> SettingsOfNextLaunch(Settings asked);

}  // namespace lockstep
