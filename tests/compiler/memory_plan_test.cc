#include "compiler/passes/memory_plan.h"

#include <gtest/gtest.h>

#include "compiler/passes/ordering.h"
#include "kernels/elementwise.h"

namespace lockstep::test {
namespace {

constexpr int64_t kBytes = 1024;

// Builds a routine of copies and all-reduces.
class Planning : public testing::Test {
 protected:
  Tensor New() { return program_.buffers.New(DType::kF32, kBytes / 4, 1); }
  Tensor Zeros() {
    const Tensor y = New();
    gradients_.push_back(Instruction::Of(kernels::Zero{y}));
    return y;
  }
  Tensor CopyOf(const Tensor& x) {
    const Tensor y = New();
    gradients_.push_back(Instruction::Of(kernels::Copy{x, y}));
    return y;
  }
  void Reduce(const Tensor& x) {
    gradients_.push_back(Instruction::Of(Collective::kAllReduce, Group::kReplicas, x, x));
  }
  int64_t Plan(bool overlap = true) {
    OrderStreams(gradients_, overlap);
    PlanMemory(program_, Target(DeviceKind::kCpu));
    return program_.arena_bytes;
  }

  Program program_;
  Routine& gradients_ = program_.Add(kGradients);
};

TEST_F(Planning, AChainNeedsTwoBuffers) {
  CopyOf(CopyOf(CopyOf(CopyOf(Zeros()))));
  EXPECT_EQ(Plan(), 2 * kBytes);
}

TEST_F(Planning, ABufferInFlightIsNotReused) {
  Reduce(Zeros());
  CopyOf(Zeros());
  EXPECT_EQ(Plan(), 3 * kBytes);
}

TEST_F(Planning, WithoutOverlapItIs) {
  Reduce(Zeros());
  CopyOf(Zeros());
  EXPECT_EQ(Plan(/*overlap=*/false), 2 * kBytes);
}

TEST_F(Planning, OnlyAReaderWaitsForACommunication) {
  const Tensor x = Zeros();
  Reduce(x);
  Zeros();
  CopyOf(x);
  Plan();
  EXPECT_TRUE(gradients_[2].after.empty());
  EXPECT_EQ(gradients_[3].after, std::vector{1});
}

}  // namespace
}  // namespace lockstep::test
