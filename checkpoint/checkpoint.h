#pragma once

#include <functional>
#include <span>

#include "checkpoint/index.h"
#include "checkpoint/pin.h"
#include "dist/world.h"

namespace lockstep {

// The most elements of an array that a reader or a writer holds at once.
inline constexpr int64_t kBandSize = 32 << 20;

// A saved checkpoint, to read from. Whatever is not as it was written gives Damaged, with the file.
// No run prunes it while it is open.
class Checkpoint {
 public:
  // Both check all bytes but the tensors' own, which are checked as they are read.
  static StatusOr<Checkpoint> Open(const std::string& folder);
  // Collective. The root reads the index, and the ranks share the checks of the other files.
  static StatusOr<Checkpoint> Open(const std::string& folder, const World& world);

  // Reads the index alone.
  static StatusOr<Manifest> ReadManifest(const std::string& folder);

  const std::string& folder() const { return folder_; }
  int64_t format() const { return index_.format; }
  const Manifest& manifest() const { return index_.manifest; }
  // The shards that this rank checked, which are all if it opened the checkpoint alone.
  const std::vector<Shard>& shards() const { return shards_; }
  // Counts the tiles' bytes.
  int64_t bytes_read() const { return bytes_read_; }

  // Null if it holds none of that name.
  const Array* FindArray(const std::string& name) const;
  // An array that is absent, or smaller than `to` needs, is bad input.
  Status Read(const std::string& array, const Window& to);
  // All of an array, in order, a band of rows at a time.
  Status Scan(const Array& array, const std::function<void(std::span<const float>)>& take);

 private:
  static StatusOr<Checkpoint> Parse(const std::string& folder, Pin pin, std::string_view index,
                                    int part, int parts);

  std::string folder_;
  Pin pin_;
  Index index_;
  std::map<std::string, int64_t> numbers_;  // of the arrays, by name
  std::vector<Shard> shards_;
  int64_t bytes_read_ = 0;
};

}  // namespace lockstep
