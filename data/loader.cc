#include "data/loader.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <unordered_map>

#include "core/stopwatch.h"
#include "data/scans.h"

namespace lockstep {
namespace {

// The header may have been read on another host, from another copy.
Status CheckSize(const TokenFile& file) {
  std::error_code unlinked;
  const auto bytes = std::filesystem::file_size(file.path(), unlinked);
  if (unlinked || std::cmp_equal(bytes, file.bytes())) return OkStatus();
  return Damaged(file.path(), " has ", bytes, " bytes here, but had ", file.bytes(),
                 " when rank 0 opened it");
}

void AddFilesOf(const Corpus& corpus, const TokenRange& tokens, std::set<const TokenFile*>& files) {
  if (corpus.synthetic()) return;
  const int64_t last = corpus.Locate(tokens.end() - 1).first;
  for (int64_t f = corpus.Locate(tokens.first).first; f <= last; ++f)
    files.insert(&corpus.files()[f]);
}

}  // namespace

struct Loader::Reader {
  std::vector<Pick> OwnShare(const std::vector<Pick>& all) const {
    const int64_t share = std::ssize(all) / options.data_ranks;
    return {all.begin() + options.data_rank * share, all.begin() + (options.data_rank + 1) * share};
  }

  // What a changed file shows must not reach the cursors.
  StatusOr<TokenRanges> Scan(const WindowTurn& turn) {
    LS_ASSIGN(TokenRanges ranges, blend.Visit(turn, files));
    const Blend::Part& part = blend.parts()[turn.part];
    if (!part.corpus.packs() && !part.route.follows_packing()) return ranges;
    std::set<const TokenFile*> touched;
    for (const TokenRange& range : ranges) AddFilesOf(part.corpus, range, touched);
    for (const TokenFile* file : touched) LS_TRY(CheckUnchanged(*file));
    return ranges;
  }

  // Scans for this batch and the next, which is packed before the ranks exchange again.
  void ScanAhead(const Cursors& cursors, int64_t sequences) {
    scans.ScanAhead(blend, cursors, 2 * sequences, std::bind_front(&Reader::Scan, this));
  }

  StatusOr<std::vector<Pick>> Take(Cursors& cursors, int64_t sequences) {
    scans.Forget(cursors);
    return blend.Take(cursors, sequences, [&](const WindowTurn& turn) {
      const TokenRanges* found = scans.Find(turn);
      return found == nullptr ? Scan(turn) : *found;
    });
  }

  StatusOr<Taken> TakeAndRead(const Cursors& from, int64_t sequences) {
    Cursors cursors = from;
    LS_ASSIGN(const std::vector<Pick> picks, Take(cursors, sequences));
    LS_ASSIGN(Batch batch, Read(OwnShare(picks)));
    ScanAhead(from, sequences);
    return Taken(std::move(batch), std::move(cursors));
  }

  StatusOr<Batch> Read(const std::vector<Pick>& picks) {
    const int64_t length = blend.seq_len();
    const size_t size = picks.size() * length;
    Batch batch = {picks[0].index, std::vector<int32_t>(size), std::vector<int32_t>(size, -1)};
    if (options.mask_documents) batch.ends.assign(size, static_cast<int32_t>(length));
    std::set<const TokenFile*> touched;
    for (int64_t i = 0; i < std::ssize(picks) && picks[i].part >= 0; ++i) {
      const Corpus& corpus = blend.parts()[picks[i].part].corpus;
      int64_t position = 0;
      for (const auto& [first, count] : blend.RangesOf(picks[i])) {
        const int64_t end = std::min(first + count + 1, corpus.size());
        LS_ASSIGN(const Passage passage, corpus.Read(files, first, end - first));
        Fill(passage, count, i * length, std::exchange(position, position + count), batch);
        AddFilesOf(corpus, TokenRange::Between(first, end), touched);
      }
      std::ranges::fill(std::span(batch.ids).subspan(i * length + position, length - position),
                        kPaddingId);
    }
    for (const TokenFile* file : touched) LS_TRY(CheckUnchanged(*file));
    return batch;
  }

  // Puts `count` tokens at a position of the sequence that starts at `sequence`. The tokens end a
  // document, and each has the target that follows it in the corpus.
  void Fill(const Passage& passage, int64_t count, int64_t sequence, int64_t position,
            Batch& batch) const {
    int64_t end = count;
    for (int64_t i = count - 1; i >= 0; --i) {
      const int64_t at = sequence + position + i;
      batch.ids[at] = passage.ids[i];
      if (i + 1 < std::ssize(passage.ids)) {
        const int32_t next = passage.ids[i + 1];
        if (passage.learnt[i + 1] != 0 && std::ranges::count(options.ignore_ids, next) == 0)
          batch.targets[at] = next;
        if (passage.starts[i + 1] != 0) end = i + 1;
      }
      if (options.mask_documents) batch.ends[at] = static_cast<int32_t>(position + end);
    }
  }

  // Refuses a changed file. One that was only touched, or unlinked since it was opened, passes.
  Status CheckUnchanged(const TokenFile& file) {
    const auto found = watched.find(KnownFile::NameOf(file));
    if (found == watched.end()) return CheckSize(file);
    KnownFile& known = found->second;
    if (FileStamp::Of(file).value_or(known.stamp) == known.stamp) return OkStatus();
    LS_ASSIGN(const KnownFile now, KnownFile::Of(file, /*whole=*/known.checksum != 0));
    if (!known.Matches(now)) return known.HasChanged(now);
    known.stamp = now.stamp;
    return OkStatus();
  }

  Blend blend;
  LoaderOptions options;
  OpenFiles files;
  SharedScans scans;
  std::unordered_map<std::string, KnownFile> watched;  // by path
};

Loader::Loader(Blend blend, LoaderOptions options)
    : reader_(std::make_shared<Reader>(Reader{std::move(blend), std::move(options)})) {}

const Blend& Loader::blend() const { return reader_->blend; }

Loader Loader::ForOneRank() const {
  return {blend(), {0, 1, reader_->options.mask_documents, reader_->options.ignore_ids}};
}

void Loader::Follow(const Cursors& cursors, const std::vector<KnownFile>& known) {
  reader_->blend.Follow(cursors, known);
}

void Loader::Watch(const std::vector<KnownFile>& known) {
  for (const KnownFile& file : known) reader_->watched[file.path] = file;
}

Loader::Reader& Loader::Idle() {
  if (ahead_.valid()) ahead_.wait();
  return *reader_;
}

double Loader::ShareScans(const Cursors& cursors, int64_t sequences, const World& world) {
  if (world.size() == 1 || !blend().Scans()) return 0;
  Reader& reader = Idle();
  reader.scans.Join(world);
  reader.ScanAhead(cursors, sequences);
  const Stopwatch watch;
  reader.scans.Exchange(world);
  return watch.seconds();
}

StatusOr<Batch> Loader::Next(Cursors& cursors, int64_t sequences) {
  Reader& reader = Idle();
  const bool foreseen = ahead_.valid() && sequences == ahead_sequences_ && cursors == ahead_from_;
  LS_ASSIGN(Taken taken, foreseen ? ahead_.get() : reader.TakeAndRead(cursors, sequences));
  ahead_from_ = cursors = std::move(taken.second);
  ahead_sequences_ = sequences;
  ahead_ = std::async(std::launch::async, &Reader::TakeAndRead, reader_, cursors, sequences);
  return std::move(taken.first);
}

Status Loader::Skip(Cursors& cursors, int64_t sequences) {
  return Idle().Take(cursors, sequences).status();
}

void Loader::AllowMending(Cursors cursors, int64_t sequences, std::vector<KnownFile>& known) const {
  OpenFiles open;
  for (const Pick& pick : blend().Take(cursors, sequences).value_or(std::vector<Pick>())) {
    const Corpus& corpus = blend().parts()[pick.part].corpus;
    for (const auto& [first, count] : blend().RangesOf(pick)) {
      const int64_t last = std::min(first + count, corpus.size() - 1);
      if (corpus.Read(open, first, last + 1 - first).ok()) continue;
      for (int64_t f = corpus.Locate(first).first; f <= corpus.Locate(last).first; ++f) {
        const auto file =
            std::ranges::find(known, KnownFile::NameOf(corpus.files()[f]), &KnownFile::path);
        if (file != known.end()) file->ends = file->checksum = 0;
      }
    }
  }
}

StatusOr<Batch> Loader::Read(const std::vector<Pick>& picks) {
  return Idle().Read(reader_->OwnShare(picks));
}

}  // namespace lockstep
