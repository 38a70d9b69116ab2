#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <optional>

#include "data/formats/formats.h"

// After the magic number and the version come the header's length, and the header: a Python
// literal such as {'descr': '<u2', 'fortran_order': False, 'shape': (8, 1024), }.
namespace lockstep {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr int64_t kMaxNpyHeaderBytes = 1 << 16;

// What stands between `open` and `close` after a key.
std::optional<std::string> Field(std::string_view header, std::string_view key, char open,
                                 char close) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) return std::nullopt;
  const size_t begin = header.find(open, at + key.size());
  if (begin == std::string_view::npos) return std::nullopt;
  const size_t end = header.find(close, begin + 1);
  if (end == std::string_view::npos) return std::nullopt;
  return std::string(header.substr(begin + 1, end - begin - 1));
}

StatusOr<TokenLayout> IdsOfDescr(const std::string& path, const std::string& type) {
  const bool integer = type.size() == 3 && (type[1] == 'u' || type[1] == 'i') &&
                       std::string_view("1248").find(type[2]) != std::string_view::npos;
  if (integer && type[0] != '>')
    return TokenLayout{.width = type[2] - '0', .is_signed = type[1] == 'i'};
  return BadInput(
      path, " is a numpy array of type ", type.substr(0, 20),
      ", but ids are little-endian integers; save them as one array with astype('<u4')");
}

}  // namespace

bool HasNumpyMagic(const MappedFile& file) { return file.bytes().starts_with(kNpyMagic); }

StatusOr<TokenLayout> NumpyLayout(const MappedFile& file) {
  const std::string& path = file.path();
  if (file.size() < 12) return file.CutShort("numpy's header takes more");
  const int version = file.At<uint8_t>(6);
  if (version < 1 || version > 3)
    return BadInput(path, " has version ", version, " of numpy's format, which is unknown");
  const int64_t begin = version == 1 ? 10 : 12;
  const int64_t length = version == 1 ? file.At<uint16_t>(8) : file.At<uint32_t>(8);
  if (begin + length > file.size())
    return file.CutShort(Cat("its header alone takes ", begin + length));

  const std::string_view header = file.bytes().substr(begin, std::min(length, kMaxNpyHeaderBytes));
  const auto type = Field(header, "'descr'", '\'', '\'');
  const auto shape = Field(header, "'shape'", '(', ')');
  if (!type || !shape)
    return BadInput(path, " is damaged: numpy's header lacks the type or the shape");
  LS_ASSIGN(TokenLayout ids, IdsOfDescr(path, *type));
  ids.start = begin + length;
  ids.count = 1;
  int long_axes = 0;
  for (const auto word : absl::StrSplit(*shape, ',', absl::SkipWhitespace())) {
    int64_t extent = 0;
    if (!absl::SimpleAtoi(word, &extent) || extent < 0 ||
        __builtin_mul_overflow(ids.count, extent, &ids.count))
      return BadInput(path, " is damaged: numpy's header has no valid shape");
    long_axes += extent > 1;
  }
  if (long_axes > 1 && header.find("True") != std::string_view::npos) {
    return BadInput(path,
                    " is a numpy array in Fortran's order, whose rows are not in one piece; save "
                    "numpy.ascontiguousarray of it");
  }
  const int64_t bytes = file.size() - ids.start;
  if (ids.count > bytes / ids.width)
    return file.CutShort(Cat("its header counts ", ids.count, " tokens of ", ids.width, " bytes"));
  if (ids.count * ids.width < bytes) {
    return BadInput(path, " goes on after the ", ids.count,
                    " tokens that numpy's header counts; save one array in each file");
  }
  return ids;
}

}  // namespace lockstep
