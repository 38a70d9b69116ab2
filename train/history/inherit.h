#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "dist/world.h"

namespace lockstep {

// The key=value words that a launch takes from its run's earlier launches, or a branch from its
// source, since it leaves those keys out and their defaults would change the training or lose
// checkpoints. What cannot be read gives none; starting the run then tells why.
std::vector<std::string> InheritedSettings(const Settings& settings);

// Where the checkpoint stands that a launch would go on from.
Outset OutsetOf(const Settings& settings);

// OptimizerSettings::earlier_groups, from the history of that checkpoint, which the root reads.
// Collective.
std::map<int64_t, std::vector<ParameterGroup>> EarlierGroups(const Settings& settings,
                                                             const World& world);

// What the next launch would take: in its phase, and with what it inherits.
StatusOr<Settings> SettingsOfNextLaunch(Settings asked);

}  // namespace lockstep
