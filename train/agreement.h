#pragma once

#include "config/settings.h"
#include "dist/world.h"
#include "model/model.h"
#include "train/inputs.h"

// Ranks that start from different things would hang, or quietly train nonsense. The checks below
// refuse that, and name the first difference. All are collective.
namespace lockstep {

// The version, and a hash of the code that runs: the program, and liblockstep.so if it uses that.
// Not collective.
std::string BuildId();

// Compares the executable and the settings.
Status CheckSameCommand(const Settings& settings, const World& world);

// Compares the model's description, and the size and both ends of each data file.
Status CheckSameFiles(const Model& model, const Inputs& inputs, const World& world);
Status CheckSameFiles(const Model& model, const std::optional<Loader>& valid, const World& world);

}  // namespace lockstep
