#include "data/formats/formats.h"

// llm.c's header is 256 int32, and starts with the magic number, the version and the count.
namespace lockstep {
namespace {

constexpr int32_t kMagic16 = 20240520;
constexpr int32_t kMagic32 = 20240801;
constexpr int64_t kHeader = 1024;

}  // namespace

bool HasLlmcMagic(const MappedFile& file) {
  return file.size() >= 4 && (file.At<int32_t>(0) == kMagic16 || file.At<int32_t>(0) == kMagic32);
}

StatusOr<TokenLayout> LlmcLayout(const MappedFile& file) {
  if (!HasLlmcMagic(file)) return BadInput(file.path(), " lacks llm.c's magic number");
  if (file.size() < kHeader) return file.CutShort("llm.c's header alone takes 1024");
  const bool wide = file.At<int32_t>(0) == kMagic32;
  if (const auto version = file.At<int32_t>(4); version != (wide ? 7 : 1)) {
    return BadInput(file.path(), " has version ", version, " of llm.c's format, which is unknown");
  }
  TokenLayout ids = {.start = kHeader, .count = file.At<uint32_t>(8), .width = wide ? 4 : 2};
  if (file.size() >= kHeader + ids.count * ids.width) return ids;
  return file.CutShort(Cat("its header counts ", ids.count, " tokens of ", ids.width, " bytes"));
}

}  // namespace lockstep
