#pragma once

#include <map>

#include "core/json.h"
#include "data/file_list.h"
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

inline std::string NumpyHeader(const std::string& type, const std::string& shape,
                               bool fortran = false) {
  std::string text = Cat("{'descr': '", type, "', 'fortran_order': ", fortran ? "True" : "False",
                         ", 'shape': ", shape, ", }");
  text.resize(117, ' ');
  return std::string("\x93NUMPY\1\0", 8) + Bytes<uint16_t>({118}) + text + "\n";
}

template <class T>
std::string LitDataChunkOf(const std::vector<std::vector<T>>& items) {
  std::vector<uint32_t> table = {static_cast<uint32_t>(items.size()),
                                 static_cast<uint32_t>(8 + 4 * items.size())};
  std::string ids;
  for (const std::vector<T>& item : items) {
    ids += Bytes(item);
    table.push_back(table[1] + ids.size());
  }
  return Bytes(table) + ids;
}

// Each chunk is its name and its number of tokens.
inline std::string LitDataIndexOf(const std::string& type,
                                  const std::vector<std::pair<std::string, Json>>& chunks,
                                  const Json& compression = nullptr) {
  Json index = {{"config", {{"data_format", {type}}, {"compression", compression}}}};
  for (const auto& [name, tokens] : chunks)
    index["chunks"].push_back({{"filename", name}, {"dim", tokens}, {"chunk_bytes", 0}});
  return index.dump();
}

inline std::string TokenizerRecordOf(const std::string& name,
                                     const std::map<std::string, std::string>& files) {
  Json header = {{"version", 1}, {"name", name}};
  std::string body;
  for (const auto& [file, bytes] : files) {
    header["files"][file] = bytes.size();
    body += bytes;
  }
  header["sha256"] = Cat(std::hash<std::string>()(body));  // readers only compare it
  return header.dump() + "\n" + body;
}

inline StatusOr<std::vector<TokenFile>> OpenSource(const std::string& source,
                                                   DataFormat format = DataFormat::kAuto,
                                                   int64_t vocab = 0) {
  LS_ASSIGN(const auto paths, ListTokenFiles(source));
  std::vector<TokenFile> files;
  for (const std::string& path : paths) {
    LS_ASSIGN(TokenFile file, TokenFile::Open(path, format, vocab));
    files.push_back(std::move(file));
  }
  LS_TRY(CheckOneKind(files));
  return files;
}

}  // namespace lockstep::test
