#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "core/check.h"
#include "core/io/file.h"

namespace lockstep::test {

// A folder that lasts as long as this object.
class Scratch {
 public:
  Scratch() : path_(testing::TempDir() + "lockstep-XXXXXX") { LS_CHECK(mkdtemp(path_.data())); }
  Scratch(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string Path(const std::string& name) const { return path_ + "/" + name; }
  std::string Write(const std::string& name, std::string_view bytes) const {
    std::ofstream file(Path(name), std::ios::binary);  // WriteText would wait for the disk
    LS_CHECK((file << bytes << std::flush).good());
    return Path(name);
  }

 private:
  std::string path_;
};

template <class T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline const Status& StatusOf(const Status& status) { return status; }
template <class T>
const Status& StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// Whether the result is bad input, with all of `words` in its message.
template <class Result>
testing::AssertionResult Refused(const Result& result, const std::vector<std::string>& words) {
  const Status& status = StatusOf(result);
  const std::string message(status.message());
  bool as_expected = absl::IsInvalidArgument(status);
  for (const std::string& word : words) as_expected &= message.find(word) != std::string::npos;
  return testing::AssertionResult(as_expected) << "the status is " << status;
}

// The value of a result that the test needs to go on.
template <class T>
T Must(StatusOr<T> result) {
  if (!result.ok()) Die(__FILE__, __LINE__, result.status().ToString());
  return *std::move(result);
}

}  // namespace lockstep::test
