#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/io/atomic_file.h"
#include "core/io/file.h"

namespace lockstep {

// A tensor in a mapped safetensors file.
struct StoredTensor {
  enum Type { kF32, kBf16, kF16, kF64, kOther };

  // One element. The tensor must be readable.
  float At(int64_t index) const;
  // Fills `to` with the elements first, first + step, ...
  void Read(int64_t first, int64_t step, std::span<float> to) const;
  int64_t size() const;
  bool readable() const { return type != kOther || decode; }
  // One of `count` equal runs of its elements, with that shape. The tensor must be readable.
  StoredTensor Part(int64_t index, int64_t count, std::vector<int64_t> part_shape) const;
  std::string_view raw() const { return file.bytes().substr(offset, bytes); }

  MappedFile file;
  Type type = kOther;
  std::vector<int64_t> shape;
  int64_t offset = 0;  // bytes into the file
  int64_t bytes = 0;
  std::string dtype;                           // as the file names it
  std::function<float(int64_t index)> decode;  // gives the elements of a quantised tensor
};

// Whether both have one shape and the same values, in whichever types.
bool SameValues(const StoredTensor& a, const StoredTensor& b);

// Whether the value is finite once it is rounded to the type.
bool FitsIn(StoredTensor::Type type, float value);

using StoredTensors = std::map<std::string, StoredTensor>;

StatusOr<StoredTensors> ReadSafetensors(const std::string& path);

// Writes tensors a run of values at a time, so that none need be whole in memory. The file appears
// at Close, which reports the first failure.
class SafetensorsWriter {
 public:
  struct Entry {
    int64_t bytes() const;

    std::string name;
    std::vector<int64_t> shape;
    StoredTensor::Type type = StoredTensor::kF32;  // or kBf16 or kF16
  };

  SafetensorsWriter(const std::string& path, const std::vector<Entry>& entries);

  // Appends values. They come in the entries' order, each with its entry's type.
  void Append(std::span<const float> values, StoredTensor::Type type = StoredTensor::kF32);
  Status Close();

 private:
  void Write(std::string_view bytes);

  StatusOr<AtomicFile> file_;
};

}  // namespace lockstep
