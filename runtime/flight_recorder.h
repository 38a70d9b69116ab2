#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/device/device.h"
#include "dist/watchdog/flight_record.h"
#include "graph/program.h"

namespace lockstep {

// Follows a rank's communication as the device runs it, which may be long after its issue.
class FlightRecorder {
 public:
  FlightRecorder(Device& device, const Groups& groups) : device_(device), groups_(groups) {}

  void Issuing(const Instruction& instruction) { last_issued_ = &instruction; }
  // Mark a communication's two ends on its stream.
  void Begin(const Instruction& communication, Stream& stream);
  void End(const Instruction& communication, Stream& stream);
  Event& EndOf(const Instruction& communication) const { return *marks_.at(&communication).end; }
  // Notes that the device has done all that was issued.
  void Drained();

  // The position is the oldest communication that has not ended, or else the instruction that was
  // issued last. Any thread may ask.
  FlightRecord Read();

 private:
  struct Marks {
    std::unique_ptr<Event> begin;
    std::unique_ptr<Event> end;
  };
  struct Flight {
    const Instruction* instruction;
    const Marks* marks;
    int64_t serial;
    bool has_end = false;
  };
  // A group's stream runs its communication in order.
  struct Lane {
    void Land();

    std::deque<Flight> flights;
    int64_t collectives = 0;
    const Instruction* last = nullptr;
  };

  Device& device_;
  const Groups& groups_;
  std::unordered_map<const Instruction*, Marks> marks_;
  std::atomic<const Instruction*> last_issued_ = nullptr;
  int64_t serial_ = 0;
  // The mutex guards the lanes. A GPU whose queue is full blocks Record, so that is called outside.
  std::mutex mutex_;
  std::array<Lane, kGroups> lanes_;
};

}  // namespace lockstep
