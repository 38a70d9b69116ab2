#include "data/formats/formats.h"

// NAME.ds has bare ids. NAME.ds.index has each document's end in tokens (u64), NAME.ds.loss a byte
// for each token, and NAME.ds.metadata the first line "TOKENIZER|WIDTH". Each may be missing.
namespace lockstep {
namespace {

struct Metadata {
  std::string tokenizer;
  int64_t width = 0;  // early versions do not tell
};

StatusOr<Metadata> MetadataOf(const std::string& path) {
  if (!Exists(path + ".metadata")) return Metadata{};
  LS_ASSIGN(std::string line, ReadText(path + ".metadata", 1 << 16));
  line = line.substr(0, line.find_first_of("\r\n"));
  return Metadata{line.substr(0, line.find('|')), line.ends_with("|2")   ? 2
                                                  : line.ends_with("|4") ? 4
                                                                         : 0};
}

StatusOr<TokenLayout> IndexedLayout(const MappedFile& file, int64_t width) {
  LS_ASSIGN(const MappedFile index, MappedFile::Peek(file.path() + ".index"));
  if (index.size() % 8 != 0) return index.CutShort("each document takes 8");
  const auto tokens = index.At<int64_t>(index.size() - 8);
  if (width == 0) width = tokens == file.size() / 4 ? 4 : 2;
  if (tokens > file.size() / width)
    return file.CutShort(Cat(index.path(), " counts ", tokens, " tokens of ", width, " bytes"));
  LS_ASSIGN(TokenLayout ids, BareLayout(file, width));
  if (tokens != ids.count) {
    return BadInput(index.path(), " ends at token ", tokens, ", but ", file.path(), " has ",
                    ids.count, " of ", width, " bytes; copy both again");
  }
  ids.index = {index.path(), index.size() / 8};
  return ids;
}

StatusOr<TokenLayout> IdsOf(const MappedFile& file, int64_t vocab) {
  LS_ASSIGN(const Metadata metadata, MetadataOf(file.path()));
  if (Exists(file.path() + ".index")) return IndexedLayout(file, metadata.width);
  return metadata.width != 0 ? BareLayout(file, metadata.width) : NarrowestLayout(file, vocab);
}

}  // namespace

StatusOr<int64_t> DatatroveStart(const TokenLayout& ids, OpenFiles& files, int64_t document) {
  int64_t end = 0;
  if (document > 0) LS_TRY(files.Read(ids.index.path, 8 * (document - 1), &end, sizeof end));
  return end;
}

bool HasDatatroveCompanion(const std::string& path) {
  return Exists(path + ".index") || Exists(path + ".metadata");
}

StatusOr<TokenLayout> DatatroveLayout(const MappedFile& file, int64_t vocab) {
  LS_ASSIGN(TokenLayout ids, IdsOf(file, vocab));
  if (Exists(file.path() + ".loss")) ids.mask = file.path() + ".loss";
  return ids;
}

StatusOr<std::string> DatatroveTokenizer(const std::string& path) {
  LS_ASSIGN(const Metadata metadata, MetadataOf(path));
  return metadata.tokenizer == "Unknown Tokenizer" ? "" : metadata.tokenizer;
}

}  // namespace lockstep
