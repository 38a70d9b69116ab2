#include "train/inputs.h"

#include "core/hash.h"
#include "model/hugging_face.h"

namespace lockstep {
namespace {

StatusOr<Loader> OpenLoader(const Job& job, int rank, bool training) {
  const DataSettings& data = job.settings.data;
  const char* key = training ? "data.train" : "data.valid";
  const uint64_t seed = Hash(key, job.settings.run.seed);
  auto corpus =
      Corpus::Open(training ? data.train : data.valid, {.format = data.format,
                                                        .vocab = job.model.vocab,
                                                        .accepts_text = !HasTokenizer(job.model),
                                                        .seed = seed});
  LS_TRY(Within(key, corpus.status()));
  const bool shuffle = training && data.shuffle && !corpus->synthetic();
  auto loader = Loader::Create(*std::move(corpus), {.seq_len = data.seq_len,
                                                    .global_batch = data.global_batch,
                                                    .data_rank = job.mesh.DataIndex(rank),
                                                    .data_ranks = job.mesh.data,
                                                    .shuffle = shuffle,
                                                    .repeats = training,
                                                    .seed = seed});
  LS_TRY(Within(key, loader.status()));
  return loader;
}

}  // namespace

StatusOr<Inputs> Inputs::Open(const Job& job, int rank) {
  Inputs inputs;
  LS_ASSIGN(inputs.train, OpenLoader(job, rank, /*training=*/true));
  if (job.settings.data.valid.empty()) return inputs;
  LS_ASSIGN(inputs.valid, OpenLoader(job, rank, /*training=*/false));
  if (inputs.valid->corpus().synthetic() && job.settings.eval.batches == 0) {
    return BadInput("data.valid=synthetic has no end, so eval.batches cannot be 0");
  }
  return inputs;
}

}  // namespace lockstep
