#include "model/hf/safetensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/bytes.h"
#include "core/dtype.h"
#include "core/json.h"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 4> kTypeNames = {"F32", "BF16", "F16", "F64"};
constexpr std::array<int64_t, 4> kWidths = {4, 2, 2, 8};
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

#ifdef __aarch64__
using Half = __fp16;  // GCC 12 has no _Float16 there
#else
using Half = _Float16;
#endif

uint16_t ToHalf(float value) { return BitCast<uint16_t>(static_cast<Half>(value)); }

StatusOr<StoredTensor> ReadEntry(const MappedFile& file, int64_t data_start, const Json& entry) {
  const std::string dtype = entry.at("dtype");
  const std::array<int64_t, 2> range = entry.at("data_offsets");
  const auto type = std::ranges::find(kTypeNames, dtype) - kTypeNames.begin();
  if (range[0] < 0 || range[1] < range[0]) return BadInput("its offsets make no sense");
  if (range[1] > file.size() - data_start) {
    return BadInput("the file is cut short: it has ", file.size(), " bytes, and the tensor ends ",
                    range[1], " after the header");
  }
  StoredTensor tensor{file,
                      static_cast<StoredTensor::Type>(type),
                      entry.at("shape"),
                      data_start + range[0],
                      range[1] - range[0],
                      dtype};
  if (std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent < 0; }))
    return BadInput("its shape is negative");
  if (tensor.type == StoredTensor::kOther) return tensor;
  auto bytes = static_cast<double>(kWidths[type]);
  for (const int64_t extent : tensor.shape) bytes *= static_cast<double>(extent);
  if (bytes == static_cast<double>(range[1] - range[0])) return tensor;
  return BadInput("its offsets do not match its shape");
}

}  // namespace

float StoredTensor::At(int64_t index) const {
  if (decode) return decode(index);
  const int64_t at = offset + index * kWidths[type];
  if (type == kF32) return file.At<float>(at);
  if (type == kBf16) return file.At<Bf16>(at);
  if (type == kF16) return file.At<Half>(at);
  return static_cast<float>(file.At<double>(at));
}

void StoredTensor::Read(int64_t first, int64_t step, std::span<float> to) const {
  for (float& value : to) value = At(std::exchange(first, first + step));
}

int64_t StoredTensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

StoredTensor StoredTensor::Part(int64_t index, int64_t count,
                                std::vector<int64_t> part_shape) const {
  StoredTensor part = *this;
  part.shape = std::move(part_shape);
  part.bytes = bytes / count;
  part.offset += index * part.bytes;
  if (decode)
    part.decode = [all = decode, first = index * part.size()](int64_t i) { return all(first + i); };
  return part;
}

bool SameValues(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  if (a.dtype == b.dtype && !a.decode && !b.decode) return a.raw() == b.raw();
  if (!a.readable() || !b.readable()) return false;
  for (int64_t i = 0, size = a.size(); i < size; ++i) {
    if (a.At(i) != b.At(i)) return false;
  }
  return true;
}

// The limits are halfway between a type's largest value and the next power of two.
bool FitsIn(StoredTensor::Type type, float value) {
  if (type == StoredTensor::kF16) return std::abs(value) < 0x1.FFEp15F;
  return type == StoredTensor::kBf16 ? std::abs(value) < 0x1.FFp127F : std::isfinite(value);
}

StatusOr<StoredTensors> ReadSafetensors(const std::string& path) {
  LS_ASSIGN(const MappedFile file, MappedFile::Open(path));
  if (file.bytes().starts_with("version https://git-lfs")) {
    return BadInput(path, " is only a Git LFS pointer; run `git lfs pull`");
  }
  const uint64_t length = file.size() < 8 ? UINT64_MAX : file.At<uint64_t>(0);
  if (length > kMaxHeaderBytes || static_cast<int64_t>(8 + length) > file.size()) {
    return BadInput(path, " is cut short, or is not a safetensors file");
  }
  LS_ASSIGN(const Json header, ParseJsonObject(file.bytes().substr(8, length), path));
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      const auto tensor = ReadEntry(file, static_cast<int64_t>(8 + length), entry);
      LS_ASSIGN(tensors[name], Within(Cat(path, ": ", name), tensor));
    } catch (const Json::exception&) {
      return BadInput(path, ": the header's entry for ", name, " is malformed");
    }
  }
  return tensors;
}

int64_t SafetensorsWriter::Entry::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), kWidths[type], std::multiplies());
}

SafetensorsWriter::SafetensorsWriter(const std::string& path, const std::vector<Entry>& entries)
    : file_(AtomicFile::Create(path)) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t at = 0;
  for (const Entry& entry : entries) {
    header[entry.name] = {{"dtype", kTypeNames[entry.type]},
                          {"shape", entry.shape},
                          {"data_offsets", {at, at + entry.bytes()}}};
    at += entry.bytes();
  }
  std::string text = header.dump();
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  Write(PackValue<uint64_t>(text.size()) + text);
}

void SafetensorsWriter::Append(std::span<const float> values, StoredTensor::Type type) {
  const void* bytes = values.data();
  std::vector<uint16_t> narrow;
  if (type != StoredTensor::kF32) {
    narrow.resize(values.size());
    std::ranges::transform(values, narrow.begin(),
                           type == StoredTensor::kBf16 ? Bf16::Round : ToHalf);
    bytes = narrow.data();
  }
  Write({static_cast<const char*>(bytes), values.size() * kWidths[type]});
}

void SafetensorsWriter::Write(std::string_view bytes) {
  if (!file_.ok()) return;
  if (const Status status = file_->Append(bytes); !status.ok()) file_ = status;
}

Status SafetensorsWriter::Close() { return file_.ok() ? file_->Commit() : file_.status(); }

}  // namespace lockstep
