#include "train/teacher_checks.h"

#include <string>

#include "data/vocabulary.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"
#include "model/hf/hf_weights.h"
#include "model/teacher.h"

namespace lockstep {

Status CheckTeacher(const Job& job, const Inputs& inputs, const ModelFiles& tokenizer) {
  if (!job.model.teacher || inputs.train.blend().Files().empty()) return OkStatus();
  const ModelCard& teacher = job.model.teacher->card;
  const std::string key = "distill.teacher=" + job.settings.model.distill.teacher;
  LS_ASSIGN(const StoredTensors weights, ReadWeights(teacher.folder));
  if (weights.empty()) return BadInput(key, " has no weights; name the folder of a trained model");
  if (HasTokenizer(teacher) && HoldsOnlyText(inputs.train.blend())) {
    return BadInput(key,
                    " has a tokenizer, and data.train is text, whose tokens are its bytes; run "
                    "`lockstep tokenize` on it with that tokenizer");
  }

  LS_ASSIGN(const ModelFiles files, TokenizerFiles(teacher));
  LS_ASSIGN(const Vocabulary theirs, Vocabulary::Of(files));
  LS_ASSIGN(const Vocabulary ours, Vocabulary::Of(tokenizer));
  const auto id = ours.FirstConflict(theirs);
  if (!id) return OkStatus();
  return BadInput(key, " has another tokenizer than the run: id ", *id, " is ",
                  theirs.Describe(*id), " there, and ", ours.Describe(*id),
                  " here; take a teacher with the same one");
}

}  // namespace lockstep
