#include "launch/inspect.h"

#include "checkpoint/inspect.h"
#include "checkpoint/shelf.h"
#include "core/file.h"
#include "core/read_settings.h"
#include "data/file_list.h"
#include "data/inspect.h"
#include "data/inspect_tokens.h"
#include "parallel/layout.h"
#include "train/bookmarks.h"
#include "train/inputs.h"

namespace lockstep {
namespace {

// The order of samples depends on no layout, so one rank will do.
StatusOr<Job> JobOfOneRank(Words words) {
  if (const std::string run = ExpandHome(words[0]); IsFolder(run)) {
    words[0] = "run.dir=" + run;
    words.insert(words.begin(), run + "/settings.toml");
  }
  Job job;
  LS_ASSIGN(job.settings, ReadSettings(words));
  LS_ASSIGN(job.model, ResolveModel(job.settings.model));
  const DataSettings& data = job.settings.data;
  if (data.global_batch == 0)
    return BadInput("--step needs data.global_batch, or the folder of a run that has started");
  LS_TRY(CheckRamp(data, 1));
  return job;
}

StatusOr<std::string> BatchOfStep(const Words& words, int64_t step, bool json) {
  LS_ASSIGN(const Job job, JobOfOneRank(words));
  const Settings& s = job.settings;
  LS_ASSIGN(Loader loader, OpenLoader(job, 0, /*training=*/true));
  Progress at = BookmarkBefore(ExpandHome(s.run.dir), step);
  loader.blend().Adopt(at.cursors);
  while (++at.step < step) loader.blend().Take(at.cursors, s.data.BatchAt(at.step));
  return InspectBatch(loader, at.cursors, s.data.BatchAt(step), json);
}

}  // namespace

StatusOr<std::string> Inspect(const InspectRequest& r) {
  if (r.step > 0) return BatchOfStep(r.words, r.step, r.json);
  const std::string& path = r.words[0];
  if (!IsFolderOrIndex(path) || IsFolderOfTokens(ExpandHome(path)))
    return InspectTokens(r.words, r.quick, r.json);
  if (r.words.size() > 1) return BadInput("inspect takes one checkpoint, or settings with --step");
  return InspectCheckpoint(path, {r.quick, r.json});
}

}  // namespace lockstep
