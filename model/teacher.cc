#include "model/teacher.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <utility>

#include "core/io/file.h"
#include "model/spec.h"

namespace lockstep {

Teacher Teacher::OfBlocks(std::span<const int64_t> blocks) const {
  Teacher sample = {card, {}, settings};
  const auto spec = std::make_shared<ModelSpec>(*card.spec);
  spec->blocks.clear();
  for (int64_t place = 0; place < std::ssize(blocks); ++place) {
    for (size_t i = 0; i < hosts.size(); ++i) {
      if (hosts[i] != blocks[place]) continue;
      spec->blocks.push_back(card.spec->blocks[i]);
      sample.hosts.push_back(place);
    }
  }
  sample.card.spec = spec;
  return sample;
}

StatusOr<std::shared_ptr<const Teacher>> ResolveTeacher(const DistillSettings& settings,
                                                        const ModelSpec& student) {
  if (settings.teacher.empty()) return nullptr;
  const std::string path = ExpandHome(settings.teacher);
  if (!Exists(path + "/config.json") &&
      (Exists(path + "/settings.toml") || Exists(path + "/index.h5"))) {
    return BadInput("distill.teacher=", settings.teacher,
                    " is a run or a checkpoint; name a folder that `lockstep export` made of it");
  }

  ModelSettings own = {.from = settings.teacher, .dropout = 0};
  StatusOr<Model> model = ResolveModel(own);
  if (model.ok() && !model->routers.empty()) own.router_aux_loss_coef = 0;
  if (model.ok() && settings.stand_in) {
    own.layers = std::min(model->blocks, std::ssize(student.blocks));
    own.vocab = student.vocab;
  }
  if (model.ok() && (own.router_aux_loss_coef || settings.stand_in)) model = ResolveModel(own);
  if (!model.ok()) {
    const std::string why =
        absl::StrReplaceAll(model.status().message(), {{"model.from", "distill.teacher"}});
    return BadInput(why.starts_with("distill.teacher") ? "" : "distill.teacher: ", why);
  }
  if (model->vocab != student.vocab) {
    return BadInput("distill.teacher has a vocabulary of ", model->vocab, ", and the model one of ",
                    student.vocab, "; they must be the same",
                    model->vocab > student.vocab
                        ? Cat(", so if the tokenizer is, set model.vocab=", model->vocab)
                        : "");
  }

  Teacher teacher = {static_cast<const ModelCard&>(*model), {}, settings};
  if (settings.stand_in) teacher.card.folder.clear();
  for (int64_t i = 0; i < model->blocks; ++i)
    teacher.hosts.push_back(i * std::ssize(student.blocks) / model->blocks);
  return std::make_shared<const Teacher>(std::move(teacher));
}

}  // namespace lockstep
