#pragma once

#include "tests/support/files.h"

namespace lockstep::test {

inline std::string LlmcHeader(int32_t magic, int32_t version, uint32_t count) {
  std::vector<int32_t> header = {magic, version, static_cast<int32_t>(count)};
  header.resize(256);
  return Bytes(header);
}

// `firsts` has each document's first sequence, and then their number.
inline std::string MegatronIndexOf(char type, int64_t width, const std::vector<int32_t>& lengths,
                                   const std::vector<int64_t>& firsts) {
  std::vector<int64_t> offsets(lengths.size());
  for (size_t i = 1; i < lengths.size(); ++i) offsets[i] = offsets[i - 1] + width * lengths[i - 1];
  return std::string("MMIDIDX\0\0", 9) + Bytes<int64_t>({1}) + type +
         Bytes<int64_t>({std::ssize(lengths), std::ssize(firsts)}) + Bytes(lengths) +
         Bytes(offsets) + Bytes(firsts);
}

inline std::string LossMaskOf(const std::vector<uint8_t>& flags) {
  return std::string("LSMASK\1\0", 8) + Bytes(flags);
}

}  // namespace lockstep::test
