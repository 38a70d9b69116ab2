#include "train/tokenizer.h"

#include "data/tokenizer_record.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"

namespace lockstep {
namespace {

void AddFiles(const Loader& loader, std::vector<TokenFile>& files) {
  for (const Blend::Part& part : loader.blend().parts())
    files.insert(files.end(), part.corpus.files().begin(), part.corpus.files().end());
}

StatusOr<ModelFiles> AgreeWithModel(const Job& job, const std::vector<TokenFile>& files) {
  LS_ASSIGN(const ModelFiles own, TokenizerFiles(job.model));
  return AgreeOnTokenizer(files, own, "the model " + job.settings.model.from, job.model.vocab);
}

}  // namespace

StatusOr<ModelFiles> ChooseTokenizer(const Job& job, const Inputs& inputs,
                                     const std::string& folder, const Manifest* checkpoint,
                                     bool resumed) {
  std::vector<TokenFile> files;
  AddFiles(inputs.train, files);
  if (inputs.valid) AddFiles(*inputs.valid, files);
  LS_ASSIGN(ModelFiles chosen, AgreeWithModel(job, files));
  if (checkpoint == nullptr) return chosen;
  ModelFiles saved = checkpoint->files;
  std::erase_if(saved, [](const auto& file) { return !IsTokenizerFile(file.first); });
  if (saved.empty()) return chosen;
  LS_ASSIGN(ModelFiles kept,
            AgreeOnTokenizer(files, saved, "the checkpoint " + folder, job.model.vocab));
  return resumed || !HasTokenizer(job.model) ? kept : chosen;
}

Status CheckTokenizer(const Job& job, const Loader& valid) {
  std::vector<TokenFile> files;
  AddFiles(valid, files);
  return AgreeWithModel(job, files).status();
}

}  // namespace lockstep
