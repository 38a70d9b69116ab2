#include "train/inputs.h"

#include "core/hash.h"
#include "model/hugging_face.h"

namespace lockstep {

StatusOr<Loader> OpenLoader(const Job& job, int rank, bool training) {
  const DataSettings& data = job.settings.data;
  if (data.eos >= job.model.vocab)
    return BadInput("data.eos is outside the model's vocabulary of ", job.model.vocab);
  const char* key = training ? "data.train" : "data.valid";
  const uint64_t seed = Hash(key, job.settings.run.seed);
  const CorpusOptions corpus = {.format = data.format,
                                .vocab = job.model.vocab,
                                .accepts_text = !HasTokenizer(job.model),
                                .seed = seed,
                                .finds_documents = data.mask_documents,
                                .eos = data.eos ? std::vector{*data.eos} : job.model.eos,
                                .eos_everywhere = data.eos.has_value()};
  auto blend = Blend::Open(training ? data.train : data.valid, corpus,
                           {.seq_len = data.seq_len,
                            .shuffle = training && data.shuffle,
                            .repeats = training,
                            .seed = seed});
  LS_TRY(Within(key, blend.status()));
  const auto endless = [](const Blend::Part& part) { return part.corpus.synthetic(); };
  if (!training && job.settings.eval.batches == 0 && std::ranges::any_of(blend->parts(), endless))
    return BadInput("data.valid=synthetic has no end, so eval.batches cannot be 0");
  return Loader(*std::move(blend),
                {job.mesh.DataIndex(rank), job.mesh.data, data.mask_documents, data.ignore_ids});
}

StatusOr<Inputs> Inputs::Open(const Job& job, int rank) {
  Inputs inputs;
  LS_ASSIGN(inputs.train, OpenLoader(job, rank, /*training=*/true));
  if (job.settings.data.valid.empty()) return inputs;
  LS_ASSIGN(inputs.valid, OpenLoader(job, rank, /*training=*/false));
  return inputs;
}

}  // namespace lockstep
