#include "data/token_file.h"

#include <array>
#include <bit>

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr int32_t kLlmcMagic16 = 20240520;
constexpr int32_t kLlmcMagic32 = 20240801;
constexpr std::string_view kMegatronMagic = {"MMIDIDX\0\0", 9};

Status CutShort(const MappedFile& file, const std::string& promise) {
  return BadInput(file.path(), " is cut short: it has ", file.size(), " bytes, but ", promise);
}

bool HasLlmcMagic(const MappedFile& file) {
  return file.size() >= 4 &&
         (file.At<int32_t>(0) == kLlmcMagic16 || file.At<int32_t>(0) == kLlmcMagic32);
}

StatusOr<TokenEncoding> Llmc(const MappedFile& file) {
  constexpr int64_t kHeader = 1024;
  if (!HasLlmcMagic(file)) return BadInput(file.path(), " lacks llm.c's magic number");
  if (file.size() < kHeader) return CutShort(file, "llm.c's header alone takes 1024");
  const bool wide = file.At<int32_t>(0) == kLlmcMagic32;
  if (const auto version = file.At<int32_t>(4); version != (wide ? 7 : 1)) {
    return BadInput(file.path(), " has version ", version, " of llm.c's format, which is unknown");
  }
  const TokenEncoding ids = {
      .start = kHeader, .count = file.At<uint32_t>(8), .width = wide ? 4 : 2};
  if (file.size() >= kHeader + ids.count * ids.width) return ids;
  return CutShort(file, Cat("its header counts ", ids.count, " tokens of ", ids.width, " bytes"));
}

StatusOr<TokenEncoding> Megatron(const MappedFile& index, const MappedFile& tokens) {
  constexpr int64_t kHeader = 34;
  constexpr std::array kWidths = {0, 1, 1, 2, 4, 8, 0, 0, 2};  // by type code
  if (!index.bytes().starts_with(kMegatronMagic)) {
    return BadInput(index.path(), " is not a Megatron index: it lacks the magic number");
  }
  if (index.size() < kHeader) return CutShort(index, "its header alone takes 34");
  const auto type = index.At<uint8_t>(17);
  if (index.At<uint64_t>(9) != 1 || type >= kWidths.size() || kWidths[type] == 0) {
    return BadInput(index.path(), " has version ", index.At<uint64_t>(9), " and type ", int{type},
                    "; only version 1 with an integer type is known");
  }
  const auto sequences = index.At<int64_t>(18);
  const auto documents = index.At<int64_t>(26);
  if (sequences == 0) return BadInput(index.path(), " lists no sequences");
  if (std::min(sequences, documents) < 0 || std::max(sequences, documents) > index.size() ||
      kHeader + 12 * sequences + 8 * documents > index.size()) {
    return CutShort(index, Cat("its header counts ", sequences, " sequences"));
  }

  // Sequences lie end to end, so the last one tells where the ids stop.
  const int64_t width = kWidths[type];
  const int64_t length = index.At<uint32_t>(kHeader + 4 * (sequences - 1));
  const auto start = index.At<int64_t>(kHeader + 4 * sequences + 8 * (sequences - 1));
  if (start < 0 || start > tokens.size() - length * width) {
    return CutShort(tokens, Cat(index.path(), " puts ", length, " tokens at byte ", start));
  }
  return TokenEncoding{
      .count = start / width + length, .width = width, .is_signed = type != 1 && type != 8};
}

StatusOr<TokenEncoding> NanoGpt(const MappedFile& file) {
  if (file.size() % 2 != 0) return CutShort(file, "bare 16-bit ids take an even number");
  return TokenEncoding{.count = file.size() / 2, .width = 2};
}

StatusOr<TokenEncoding> Text(const MappedFile& file) {
  for (const std::string_view magic : {"\x1F\x8B", "\x28\xB5\x2F\xFD", "\xFD\x37zXZ"}) {
    if (file.bytes().starts_with(magic)) return BadInput(file.path(), " is compressed; unpack it");
  }
  return TokenEncoding{.count = file.size(), .is_text = true};
}

}  // namespace

StatusOr<TokenFile> TokenFile::Open(const std::string& path, DataFormat format) {
  const bool suffixed = Exists(path) && (path.ends_with(".bin") || path.ends_with(".idx"));
  const std::string prefix = suffixed ? path.substr(0, path.size() - 4) : path;
  const bool indexed = Exists(prefix + ".idx") && (suffixed || !Exists(path));
  LS_ASSIGN(const MappedFile file, MappedFile::Open(indexed ? prefix + ".bin" : path));

  if (format == DataFormat::kAuto) {
    format = path.ends_with(".bin") ? DataFormat::kNanoGpt : DataFormat::kText;
    if (indexed) format = DataFormat::kMegatron;
    if (HasLlmcMagic(file)) format = DataFormat::kLlmc;
  }
  StatusOr<TokenEncoding> encoding;
  if (format == DataFormat::kMegatron) {
    LS_ASSIGN(const MappedFile index, MappedFile::Open(prefix + ".idx"));
    encoding = Megatron(index, file);
  } else if (format == DataFormat::kLlmc) {
    encoding = Llmc(file);
  } else {
    encoding = format == DataFormat::kNanoGpt ? NanoGpt(file) : Text(file);
  }
  LS_TRY(encoding.status());
  return TokenFile(file, *encoding);
}

Status TokenFile::Read(int64_t first, std::span<int32_t> ids, int64_t vocab) const {
  const int64_t unused_bits = 64 - 8 * encoding_.width;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t offset = encoding_.start + (first + i) * encoding_.width;
    int64_t id = 0;
    std::memcpy(&id, file_.bytes().data() + offset, encoding_.width);
    if (encoding_.is_signed) id = id << unused_bits >> unused_bits;
    if (id < 0 || id >= vocab) {
      return BadInput(file_.path(), ": token ", first + i, ", at byte offset ", offset, ", has id ",
                      id, ", outside the model's vocabulary of ", vocab,
                      "; check the tokenizer and data.format");
    }
    ids[i] = static_cast<int32_t>(id);
  }
  return OkStatus();
}

}  // namespace lockstep
