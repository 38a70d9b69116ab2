#pragma once

#include "config/settings.h"
#include "core/status.h"

namespace lockstep {

// As ReadSettings, but if run.dir has a checkpoint, its model and tokenizer stand for those of the
// file's model.from.
StatusOr<Settings> ReadRunSettings(const std::vector<std::string>& words);

// As ReadRunSettings, but the first word may also be a Hugging Face folder or cached model, a
// checkpoint, or a run for its newest. A checkpoint's settings come without its device and layout,
// with it as checkpoint.from, and with its own files in place of those of model.from.
StatusOr<Settings> ReadSavedSettings(const std::vector<std::string>& words);

}  // namespace lockstep
