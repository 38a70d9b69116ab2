#pragma once

#include <fstream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"

namespace lockstep {

// A tensor in a mapped safetensors file.
struct StoredTensor {
  enum Type { kF32, kBf16, kF16, kF64, kOther };

  // Fills `to` with the elements first, first + step, ...
  void Read(int64_t first, int64_t step, std::span<float> to) const;

  MappedFile file;
  Type type = kOther;
  std::vector<int64_t> shape;
  int64_t offset = 0;  // bytes into the file
};

using StoredTensors = std::map<std::string, StoredTensor>;

StatusOr<StoredTensors> ReadSafetensors(const std::string& path);

// Writes tensors a run of values at a time, so that none need be whole in memory.
class SafetensorsWriter {
 public:
  using Entry = std::pair<std::string, std::vector<int64_t>>;  // a name and a shape

  SafetensorsWriter(std::string path, const std::vector<Entry>& entries,
                    StoredTensor::Type type = StoredTensor::kF32);

  // The values of all entries, in order.
  void Append(std::span<const float> values);
  Status Close();

 private:
  std::string path_;
  StoredTensor::Type type_;
  std::ofstream file_;
};

}  // namespace lockstep
