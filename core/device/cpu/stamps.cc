#include "core/device/stamps.h"

#include <deque>

#include "core/stopwatch.h"

namespace lockstep {
namespace {

class HostStamps : public Stamps {
 public:
  void Begin(Stream& stream, const std::string& /*name*/) override { End(stream); }
  void End(Stream& stream) override {
    stream.Enqueue([this, slot = &seconds_.emplace_back()] { *slot = watch_.seconds(); });
  }
  std::vector<double> Seconds() const override {
    std::vector<double> all;
    all.reserve(seconds_.size());
    for (const double seconds : seconds_) all.push_back(seconds - seconds_.front());
    return all;
  }

 private:
  Stopwatch watch_;
  std::deque<double> seconds_;  // stay where they are, for other threads to write
};

}  // namespace

std::unique_ptr<Stamps> NewHostStamps() { return std::make_unique<HostStamps>(); }

}  // namespace lockstep
