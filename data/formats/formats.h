#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/io/file.h"
#include "data/open_files.h"
#include "data/token_layout.h"

// The formats of docs/token-files.md. Each reads only headers, and checks them against the sizes.
// `vocab` is the model's, or 0 if there is none. A format's Start reads a document's first token
// from its index, which may give any number if it is damaged.
namespace lockstep {

// How much of a file's start is looked at to tell what it holds.
inline constexpr int64_t kHeadBytes = 4096;

bool HasLlmcMagic(const MappedFile& file);
StatusOr<TokenLayout> LlmcLayout(const MappedFile& file);

StatusOr<TokenLayout> MegatronLayout(const MappedFile& ids, const std::string& index_path);
StatusOr<int64_t> MegatronStart(const TokenLayout& ids, OpenFiles& files, int64_t document);
// Whether an index is there, and lists any sequence.
bool MegatronIndexHasEntries(const std::string& index_path);

StatusOr<TokenLayout> BareLayout(const MappedFile& file, int64_t width);
// Refuses a .bin with nothing else to go by, if its ids may have 32 bits.
Status CheckNanoGptWidth(const MappedFile& file, int64_t vocab);
// The layout of Dolma and datatrove: the narrower of uint16 and uint32 that holds every id.
StatusOr<TokenLayout> NarrowestLayout(const MappedFile& file, int64_t vocab);

bool HasNumpyMagic(const MappedFile& file);
StatusOr<TokenLayout> NumpyLayout(const MappedFile& file);

// Whether an .index or a .metadata lies beside the file.
bool HasDatatroveCompanion(const std::string& path);
StatusOr<TokenLayout> DatatroveLayout(const MappedFile& file, int64_t vocab);
StatusOr<int64_t> DatatroveStart(const TokenLayout& ids, OpenFiles& files, int64_t document);
// The tokenizer's name or path in the .metadata beside the file, or empty.
StatusOr<std::string> DatatroveTokenizer(const std::string& path);

bool IsLitDataChunk(const MappedFile& file);
StatusOr<TokenLayout> LitDataLayout(const MappedFile& file);
StatusOr<int64_t> LitDataStart(const TokenLayout& ids, OpenFiles& files, int64_t document);
// The paths that a folder's index.json lists, in its order. Empty if litData wrote none there.
StatusOr<std::vector<std::string>> LitDataChunks(const std::string& folder);

// Refuses archives, tables and other containers, by their magic numbers.
Status CheckNoForeignMagic(const MappedFile& file);
// Refuses text in a file that is named like a token file.
Status CheckNotText(const MappedFile& file);
// Refuses a file whose name or start shows that its bytes are not a text to train on.
Status CheckPlainText(const MappedFile& file);

// Whether the name is that of a file which only goes with token files, such as a mask.
bool IsCompanion(const std::string& path);

}  // namespace lockstep
