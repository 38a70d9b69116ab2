#include "data/token_file.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "core/bytes.h"
#include "data/formats/formats.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr std::string_view kMaskHeader = {"LSMASK\1\0", 8};  // ends with the version, a u16

// The format that a magic number or an index declares, or else kAuto.
DataFormat DeclaredFormat(const MappedFile& file, bool has_megatron_index) {
  if (HasLlmcMagic(file)) return DataFormat::kLlmc;
  if (has_megatron_index) return DataFormat::kMegatron;
  if (HasNumpyMagic(file)) return DataFormat::kNpy;
  if (file.path().ends_with(".ds") && HasDatatroveCompanion(file.path()))
    return DataFormat::kDatatrove;
  return file.path().ends_with(".bin") && IsLitDataChunk(file) ? DataFormat::kLitData
                                                               : DataFormat::kAuto;
}

// Whether a file's declared format wins over data.format. It does for the formats that a blend may
// need for one source alone, since data.format holds for all files.
bool YieldsToDeclared(DataFormat format) {
  return format == DataFormat::kAuto || format == DataFormat::kUint16 ||
         format == DataFormat::kUint32 || format == DataFormat::kNpy ||
         format == DataFormat::kDatatrove;
}

StatusOr<DataFormat> ChooseFormat(const MappedFile& file, DataFormat asked, bool has_megatron_index,
                                  int64_t vocab) {
  if (asked == DataFormat::kText) LS_TRY(CheckNoForeignMagic(file));
  if (!YieldsToDeclared(asked)) return asked;
  if (const DataFormat declared = DeclaredFormat(file, has_megatron_index);
      declared != DataFormat::kAuto)
    return declared;
  LS_TRY(CheckNoForeignMagic(file));
  if (asked != DataFormat::kAuto) return asked;
  if (file.path().ends_with(".npy")) return DataFormat::kNpy;
  if (file.path().ends_with(".ds")) return DataFormat::kDatatrove;
  if (file.path().ends_with(".bin")) {
    LS_TRY(CheckNanoGptWidth(file, vocab));
    return DataFormat::kNanoGpt;
  }
  LS_TRY(CheckPlainText(file));
  return DataFormat::kText;
}

StatusOr<TokenLayout> LayoutOf(const MappedFile& file, DataFormat format, const std::string& prefix,
                               int64_t vocab) {
  switch (format) {
    case DataFormat::kLlmc:
      return LlmcLayout(file);
    case DataFormat::kMegatron:
      return MegatronLayout(file, prefix + ".idx");
    case DataFormat::kNanoGpt:
    case DataFormat::kUint16:
      return BareLayout(file, 2);
    case DataFormat::kUint32:
      return BareLayout(file, 4);
    case DataFormat::kNpy:
      return HasNumpyMagic(file) ? NumpyLayout(file) : NarrowestLayout(file, vocab);
    case DataFormat::kDatatrove:
      return DatatroveLayout(file, vocab);
    case DataFormat::kLitData:
      return LitDataLayout(file);
    case DataFormat::kAuto:
    case DataFormat::kText:
      break;
  }
  return BareLayout(file, 1);
}

// PREFIX.mask replaces a mask of the format's own.
Status FindLossMask(const std::string& prefix, TokenLayout& layout) {
  const bool is_ours = Exists(prefix + ".mask");
  if (is_ours) {
    layout.mask = prefix + ".mask";
    layout.mask_start = std::ssize(kMaskHeader);
  }
  if (layout.mask.empty()) return OkStatus();
  LS_ASSIGN(const MappedFile mask, MappedFile::Peek(layout.mask));
  if (is_ours && !mask.bytes().starts_with(kMaskHeader))
    return BadInput(layout.mask, " lacks the header of a loss mask of version 1");
  const int64_t entries = mask.size() - layout.mask_start;
  if (entries == layout.count) return OkStatus();
  return BadInput(layout.mask, " has ", entries, " entries for ", layout.count, " tokens");
}

}  // namespace

StatusOr<TokenFile> TokenFile::Open(const std::string& path, DataFormat format, int64_t vocab) {
  const bool suffixed = Exists(path) && (path.ends_with(".bin") || path.ends_with(".idx"));
  const std::string prefix = suffixed ? path.substr(0, path.size() - 4) : path;
  const bool indexed = Exists(prefix + ".idx") && (suffixed || !Exists(path));
  LS_ASSIGN(const MappedFile file, MappedFile::Peek(indexed ? prefix + ".bin" : path));

  TokenFile tokens;
  tokens.path_ = file.path();
  tokens.bytes_ = file.size();
  LS_ASSIGN(tokens.format_, ChooseFormat(file, format, indexed, vocab));
  LS_ASSIGN(tokens.layout_, LayoutOf(file, tokens.format_, prefix, vocab));
  LS_TRY(FindLossMask(prefix, tokens.layout_));
  return tokens;
}

std::string TokenFile::Pack() const {
  return std::apply([](const auto&... field) { return (PackValue(field) + ...); }, Fields(*this));
}

TokenFile TokenFile::Unpack(std::string_view& bytes) {
  TokenFile file;
  std::apply([&]<class... T>(T&... field) { ((field = UnpackValue<T>(bytes)), ...); },
             Fields(file));
  return file;
}

std::vector<std::string> TokenFile::paths() const {
  std::vector paths = {path_};
  for (const std::string& other : {layout_.index.path, layout_.mask}) {
    if (!other.empty() && other != path_) paths.push_back(other);
  }
  return paths;
}

StatusOr<int64_t> TokenFile::StartOf(OpenFiles& files, int64_t document) const {
  if (document == documents()) return size();
  const auto read = format_ == DataFormat::kMegatron    ? MegatronStart
                    : format_ == DataFormat::kDatatrove ? DatatroveStart
                                                        : LitDataStart;
  LS_ASSIGN(const int64_t start, read(layout_, files, document));
  if (start >= 0 && start <= size()) return start;
  return BadInput(layout_.index.path, " is damaged: document ", document,
                  " lies outside the tokens");
}

StatusOr<int64_t> TokenFile::FirstFrom(OpenFiles& files, int64_t token) const {
  int64_t document = 0;
  for (int64_t end = documents(); document < end;) {
    const int64_t middle = (document + end) / 2;
    LS_ASSIGN(const int64_t start, StartOf(files, middle));
    if (start < token) document = middle + 1;
    if (start >= token) end = middle;
  }
  return document;
}

Status TokenFile::MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const {
  LS_ASSIGN(int64_t document, FirstFrom(files, first));
  for (; document < documents(); ++document) {
    LS_ASSIGN(const int64_t start, StartOf(files, document));
    if (start < first)
      return BadInput(layout_.index.path, " is damaged: document ", document, " is out of order");
    if (start - first >= std::ssize(starts)) break;
    starts[start - first] = 1;
  }
  return OkStatus();
}

StatusOr<std::pair<int64_t, int64_t>> TokenFile::DocumentAround(OpenFiles& files,
                                                                int64_t token) const {
  LS_ASSIGN(const int64_t next, FirstFrom(files, token + 1));
  LS_ASSIGN(const int64_t end, StartOf(files, next));
  if (next == 0) return std::pair{int64_t{0}, end};
  LS_ASSIGN(const int64_t begin, StartOf(files, next - 1));
  return std::pair{begin, end};
}

Status TokenFile::ReadLossMask(OpenFiles& files, int64_t first, std::span<uint8_t> mask) const {
  if (!layout_.mask.empty())
    return files.Read(layout_.mask, layout_.mask_start + first, mask.data(), std::ssize(mask));
  std::ranges::fill(mask, 1);
  return OkStatus();
}

Status TokenFile::Read(OpenFiles& files, int64_t first, std::span<int32_t> ids,
                       int64_t vocab) const {
  const int64_t width = layout_.width;
  const int64_t start = layout_.start + first * width;
  std::vector<char> bytes(ids.size() * width);
  LS_TRY(files.Read(path_, start, bytes.data(), std::ssize(bytes)));
  const int64_t unused_bits = 64 - 8 * width;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    int64_t id = 0;
    std::memcpy(&id, &bytes[i * width], width);
    if (layout_.is_signed) id = id << unused_bits >> unused_bits;
    if (vocab > 0 && (id < 0 || id >= vocab)) {
      return BadInput(path_, ": token ", first + i, ", at byte offset ", start + i * width,
                      ", has id ", id, ", outside the model's vocabulary of ", vocab,
                      "; check the tokenizer and data.format, or mend that id in place");
    }
    ids[i] = static_cast<int32_t>(id);
  }
  return OkStatus();
}

}  // namespace lockstep
