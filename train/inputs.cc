#include "train/inputs.h"

#include <algorithm>

#include "core/hash.h"
#include "data/tokenizer_record.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"

namespace lockstep {
namespace {

// The fractions of each file at which its tokens for training end, and those for validation. A
// third share is Megatron's test set, which stays unread.
StatusOr<std::pair<double, double>> SplitEnds(const DataSettings& data) {
  const std::vector<double>& shares = data.split;
  if (shares.empty()) return std::pair(1.0, 1.0);
  if (shares.size() < 2 || shares.size() > 3 || shares[0] == 0) {
    return BadInput(
        "data.split needs a share above 0 for training and one for validation, such as "
        "[0.99, 0.01]; a third share is left unread");
  }
  const double used = shares[0] + shares[1];
  const double total = shares.size() == 3 ? used + shares[2] : used;
  return std::pair(shares[0] / total, used / total);
}

}  // namespace

StatusOr<Loader> OpenLoader(const Job& job, bool training, const World* ranks) {
  const DataSettings& data = job.settings.data;
  if (data.eos >= job.model.vocab)
    return BadInput("data.eos is outside the model's vocabulary of ", job.model.vocab);
  LS_ASSIGN(const auto ends, SplitEnds(data));
  const bool held_out = !training && data.valid.empty() && ends.first < ends.second;
  const char* key = training ? "data.train" : "data.valid";
  const uint64_t seed = Hash(key, job.settings.run.seed);
  const CorpusOptions corpus = {.format = data.format,
                                .vocab = job.model.vocab,
                                .accepts_text = !HasTokenizer(job.model),
                                .seed = seed,
                                .finds_documents = data.mask_documents,
                                .packs_documents = training && data.pack == Packing::kDocuments,
                                .eos = data.eos ? std::vector{*data.eos} : job.model.eos,
                                .eos_everywhere = data.eos.has_value(),
                                .from = held_out ? ends.first : 0,
                                .to = training   ? ends.first
                                      : held_out ? ends.second
                                                 : 1,
                                .ranks = ranks};
  auto blend = Blend::Open(training || held_out ? data.train : data.valid, corpus,
                           {.seq_len = data.seq_len,
                            .shuffle = training && data.shuffle,
                            .seed = seed,
                            .drops_short_sources = held_out});
  LS_TRY(Within(held_out ? "the share of data.split for validation" : key, blend.status()));
  const auto endless = [](const Blend::Part& part) { return part.corpus.synthetic(); };
  if (!training && job.settings.eval.batches == 0 && std::ranges::any_of(blend->parts(), endless))
    return BadInput("data.valid=synthetic has no end, so eval.batches cannot be 0");
  const int rank = ranks == nullptr ? 0 : ranks->rank();
  return Loader(*std::move(blend),
                {job.mesh.DataIndex(rank), job.mesh.data, data.mask_documents, data.ignore_ids});
}

bool HoldsOnlyText(const Blend& blend) {
  const auto is_text = [](const TokenFile& file) { return file.format() == DataFormat::kText; };
  const std::vector<TokenFile> files = blend.Files();
  return !files.empty() && std::ranges::all_of(files, is_text);
}

bool HoldsOut(const DataSettings& data) { return data.split.size() > 1 && data.split[1] > 0; }

StatusOr<Inputs> Inputs::Open(const Job& job, const World* ranks) {
  const DataSettings& data = job.settings.data;
  const bool holds_out = HoldsOut(data);
  if (holds_out && !data.valid.empty())
    return BadInput("data.split and data.valid both name data for validation; set one of them");
  Inputs inputs;
  LS_ASSIGN(inputs.train, OpenLoader(job, /*training=*/true, ranks));
  if (data.valid.empty() && !holds_out) return inputs;
  LS_ASSIGN(inputs.valid, OpenLoader(job, /*training=*/false, ranks));
  return inputs;
}

StatusOr<ModelFiles> ChooseTokenizer(const Job& job, const Inputs& inputs,
                                     const std::string& folder, const Manifest* checkpoint,
                                     bool resumed) {
  std::vector<TokenFile> files = inputs.train.blend().Files();
  if (inputs.valid) std::ranges::move(inputs.valid->blend().Files(), std::back_inserter(files));
  LS_ASSIGN(ModelFiles chosen, TokenizerOf(job, files));
  if (checkpoint == nullptr) return chosen;
  const ModelFiles saved = TokenizerFilesAmong(checkpoint->files);
  if (saved.empty()) return chosen;
  LS_ASSIGN(ModelFiles kept,
            AgreeOnTokenizer(files, saved, "the checkpoint " + folder, job.model.vocab));
  return resumed || !HasTokenizer(job.model) ? kept : chosen;
}

StatusOr<ModelFiles> TokenizerOf(const Job& job, const std::vector<TokenFile>& files) {
  LS_ASSIGN(const ModelFiles own, TokenizerFiles(job.model));
  return AgreeOnTokenizer(files, own, "the model " + job.settings.model.from, job.model.vocab);
}

}  // namespace lockstep
