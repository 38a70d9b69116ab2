#pragma once

#include <memory>
#include <string>

#include "core/status.h"

// What keeps a checkpoint from being pruned.
namespace lockstep {

// Writes the file `keep`, with the reason in it, unless there is one.
Status KeepForGood(const std::string& folder, const std::string& reason);
bool IsKeptForGood(const std::string& folder);

// Holds a checkpoint while it or a copy lasts.
class Pin {
 public:
  Pin() = default;
  explicit Pin(const std::string& folder);

 private:
  std::shared_ptr<void> hold_;
};

// Whether it is kept for good, or a reader holds it. The pin of a killed reader lapses at once on
// that reader's host, and elsewhere after a day.
bool IsPinned(const std::string& folder);

}  // namespace lockstep
