#include "launch/inspect.h"

#include "checkpoint/inspect.h"
#include "checkpoint/shelf.h"
#include "core/file.h"
#include "data/file_list.h"
#include "data/inspect_tokens.h"
#include "launch/inspect_step.h"

namespace lockstep {

StatusOr<std::string> Inspect(const InspectRequest& r) {
  if (r.step > 0) return InspectStep(r.words, r.step, r.json);
  const std::string& path = r.words[0];
  if (!IsFolderOrIndex(path) || IsFolderOfTokens(ExpandHome(path)))
    return InspectTokens(r.words, r.quick, r.json);
  if (r.words.size() > 1) return BadInput("inspect takes one checkpoint, or settings with --step");
  return InspectCheckpoint(path, {r.quick, r.json});
}

}  // namespace lockstep
