#include "tests/support/ranks.h"

#include <chrono>
#include <thread>

#include "dist/mpi.h"

namespace lockstep::test {
namespace {

// A rank in MPI_Barrier spins, and would take the cores from those at work.
void SleepUntilAllArrive() {
  MPI_Request barrier = MPI_REQUEST_NULL;
  MPI_Ibarrier(Everyone().comm().handle, &barrier);
  for (int done = 0; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE), done == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace

std::unique_ptr<Device> OpenForTest(DeviceKind kind) {
  if (kind == DeviceKind::kCpu) return OpenCpu(Everyone().size() == 1 ? 2 : 1);
  return VisibleGpus() == 0 ? nullptr : OpenGpu(Everyone().rank() % VisibleGpus());
}

void OnDevice::SetUp() {
  device_ = OpenForTest(GetParam());
  if (!device_) GTEST_SKIP() << "no GPU";
}

void OnDevice::OnRanks(int ranks, const std::function<void(const World&)>& body) {
  if (ranks > Everyone().size()) GTEST_SKIP() << "needs " << ranks << " ranks";
  const bool member = Everyone().rank() < ranks;
  const World part = Everyone().Split(member ? 0 : 1);
  if (member) body(part);
  SleepUntilAllArrive();
}

}  // namespace lockstep::test
