#include "data/token_file.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "data/formats/formats.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr int32_t kLlmcMagic16 = 20240520;
constexpr int32_t kLlmcMagic32 = 20240801;
constexpr std::string_view kMaskHeader = {"LSMASK\1\0", 8};  // ends with the version, a u16

bool HasLlmcMagic(const MappedFile& file) {
  return file.size() >= 4 &&
         (file.At<int32_t>(0) == kLlmcMagic16 || file.At<int32_t>(0) == kLlmcMagic32);
}

StatusOr<TokenLayout> Llmc(const MappedFile& file) {
  constexpr int64_t kHeader = 1024;
  if (!HasLlmcMagic(file)) return BadInput(file.path(), " lacks llm.c's magic number");
  if (file.size() < kHeader) return file.CutShort("llm.c's header alone takes 1024");
  const bool wide = file.At<int32_t>(0) == kLlmcMagic32;
  if (const auto version = file.At<int32_t>(4); version != (wide ? 7 : 1)) {
    return BadInput(file.path(), " has version ", version, " of llm.c's format, which is unknown");
  }
  const TokenLayout ids = {.start = kHeader, .count = file.At<uint32_t>(8), .width = wide ? 4 : 2};
  if (file.size() >= kHeader + ids.count * ids.width) return ids;
  return file.CutShort(Cat("its header counts ", ids.count, " tokens of ", ids.width, " bytes"));
}

StatusOr<TokenLayout> NanoGpt(const MappedFile& file) {
  if (file.size() % 2 != 0) return file.CutShort("bare 16-bit ids take an even number");
  return TokenLayout{.count = file.size() / 2, .width = 2};
}

StatusOr<TokenLayout> Text(const MappedFile& file) {
  for (const std::string_view magic : {"\x1F\x8B", "\x28\xB5\x2F\xFD", "\xFD\x37zXZ"}) {
    if (file.bytes().starts_with(magic)) return BadInput(file.path(), " is compressed; unpack it");
  }
  return TokenLayout{.count = file.size()};
}

Status CheckLossMask(const std::string& path, int64_t tokens) {
  LS_ASSIGN(const MappedFile mask, MappedFile::Peek(path));
  if (!mask.bytes().starts_with(kMaskHeader))
    return BadInput(path, " lacks the header of a loss mask of version 1");
  const int64_t entries = mask.size() - std::ssize(kMaskHeader);
  return entries == tokens ? OkStatus()
                           : BadInput(path, " has ", entries, " entries for ", tokens, " tokens");
}

}  // namespace

StatusOr<TokenFile> TokenFile::Open(const std::string& path, DataFormat format, int64_t /*vocab*/) {
  const bool suffixed = Exists(path) && (path.ends_with(".bin") || path.ends_with(".idx"));
  const std::string prefix = suffixed ? path.substr(0, path.size() - 4) : path;
  const bool indexed = Exists(prefix + ".idx") && (suffixed || !Exists(path));
  LS_ASSIGN(const MappedFile file, MappedFile::Peek(indexed ? prefix + ".bin" : path));

  if (format == DataFormat::kAuto) {
    format = path.ends_with(".bin") ? DataFormat::kNanoGpt : DataFormat::kText;
    if (indexed) format = DataFormat::kMegatron;
    if (HasLlmcMagic(file)) format = DataFormat::kLlmc;
  }
  TokenFile tokens;
  tokens.path_ = file.path();
  tokens.format_ = format;
  if (format == DataFormat::kMegatron) {
    LS_ASSIGN(tokens.layout_, MegatronLayout(file, prefix + ".idx"));
  } else if (format == DataFormat::kLlmc) {
    LS_ASSIGN(tokens.layout_, Llmc(file));
  } else {
    LS_ASSIGN(tokens.layout_, format == DataFormat::kNanoGpt ? NanoGpt(file) : Text(file));
  }
  if (Exists(prefix + ".mask")) {
    tokens.layout_.mask = prefix + ".mask";
    tokens.layout_.mask_start = std::ssize(kMaskHeader);
    LS_TRY(CheckLossMask(tokens.layout_.mask, tokens.size()));
  }
  return tokens;
}

std::vector<std::string> TokenFile::paths() const {
  std::vector paths = {path_};
  if (layout_.index && layout_.index->path() != path_) paths.push_back(layout_.index->path());
  if (has_loss_mask()) paths.push_back(layout_.mask);
  return paths;
}

Status TokenFile::MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const {
  return layout_.index ? layout_.index->MarkStarts(files, first, starts) : OkStatus();
}

StatusOr<std::pair<int64_t, int64_t>> TokenFile::DocumentAround(OpenFiles& files,
                                                                int64_t token) const {
  if (!layout_.index) return std::pair{int64_t{0}, size()};
  return layout_.index->Around(files, token);
}

Status TokenFile::ReadLossMask(OpenFiles& files, int64_t first, std::span<uint8_t> mask) const {
  if (has_loss_mask())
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
    if (id < 0 || id >= vocab) {
      return BadInput(path_, ": token ", first + i, ", at byte offset ", start + i * width,
                      ", has id ", id, ", outside the model's vocabulary of ", vocab,
                      "; check the tokenizer and data.format");
    }
    ids[i] = static_cast<int32_t>(id);
  }
  return OkStatus();
}

}  // namespace lockstep
