#include "train/metrics/event_file.h"

#include <absl/time/clock.h>
#include <unistd.h>

#include <bit>

#include "core/bytes.h"
#include "core/io/disk.h"
#include "core/io/file.h"
#include "core/json.h"

// The file is a run of TFRecords, each of which holds one Event of TensorBoard's event.proto.
namespace lockstep {
namespace {

std::string MaskedCrc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
  }
  return PackValue<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field of a protocol buffer, by its number.
std::string Field(int number, int64_t value) { return Varint(number << 3) + Varint(value); }
std::string Field(int number, double value) { return Varint(number << 3 | 1) + PackValue(value); }
std::string Field(int number, float value) { return Varint(number << 3 | 5) + PackValue(value); }
std::string Field(int number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}

constexpr int kWallTime = 1;  // the field numbers of an Event
constexpr int kStep = 2;
constexpr int kFileVersion = 3;
constexpr int kSummary = 5;
constexpr int kSessionLog = 7;

// One `value` of a Summary, with its `tag` and `simple_value`.
std::string Scalar(const std::string& tag, const nlohmann::ordered_json& value) {
  return value.is_number() ? Field(1, Field(1, tag) + Field(2, value.get<float>())) : "";
}

}  // namespace

StatusOr<EventFile> EventFile::Start(const std::string& folder, int64_t step) {
  MakeFolder(folder).IgnoreError();  // the first write tells
  EventFile events;
  // Readers take the files in the order of their names.
  events.path_ =
      Cat(folder, "/events.out.tfevents.", absl::ToUnixMicros(absl::Now()), ".", getpid());
  events.file_.open(events.path_, std::ios::binary);
  LS_TRY(events.Write(0, Field(kFileVersion, "brain.Event:2")));
  LS_TRY(events.Rewind(step));
  return events;
}

Status EventFile::Add(const nlohmann::ordered_json& line) {
  std::string summary;
  for (const auto& [name, value] : line.items()) {
    if (name != "step") summary += Scalar(name, value);
    if (!value.is_structured()) continue;
    for (const auto& [part, item] : value.items()) {
      summary += Scalar(Cat(name, "/", part), item);
      if (!value.is_object() || !item.is_object()) continue;
      for (const auto& [leaf, number] : item.items())
        summary += Scalar(Cat(name, "/", part, "/", leaf), number);
    }
  }
  return Write(line["step"], Field(kSummary, summary));
}

Status EventFile::Rewind(int64_t step) {
  constexpr int64_t kStart = 1;  // a SessionLog's `status`
  return Write(step + 1, Field(kSessionLog, Field(1, kStart)));
}

Status EventFile::Write(int64_t step, const std::string& fields) {
  const std::string event =
      Field(kWallTime, static_cast<double>(absl::ToUnixMicros(absl::Now())) / 1e6) +
      Field(kStep, step) + fields;
  const std::string length = PackValue<uint64_t>(event.size());
  if (file_ << length << MaskedCrc32c(length) << event << MaskedCrc32c(event) << std::flush)
    return OkStatus();
  return Cannot("write", path_);
}

}  // namespace lockstep
