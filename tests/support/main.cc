#include <gtest/gtest.h>

#include "core/log.h"
#include "model/family.h"
#include "tests/support/program_hashes.h"
#include "tests/support/ranks.h"

namespace lockstep::test {
namespace {

const World* everyone = nullptr;

// Ranks other than the first print only their failures.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    Log(Cat("rank ", everyone->rank(), ": ", result.file_name(), ":", result.line_number(), ": ",
            result.message()));
  }
};

// A test may register families and presets, and the next should not find them.
class FamilyKeeper : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& /*test*/) override { Families() = built_in_; }

  std::map<std::string, Family> built_in_ = Families();
};

}  // namespace

const World& Everyone() { return *everyone; }

}  // namespace lockstep::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "--program-hashes") {
    lockstep::test::PrintProgramHashes(argv[2]);
    return 0;
  }
  const auto world = lockstep::World::Start();
  lockstep::test::everyone = &world;
  testing::UnitTest::GetInstance()->listeners().Append(new lockstep::test::FamilyKeeper);
  if (!world.is_root()) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new lockstep::test::FailurePrinter);
  }
  return static_cast<int>(world.Max(RUN_ALL_TESTS()));
}
