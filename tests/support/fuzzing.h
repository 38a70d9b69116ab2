#pragma once

#include <sys/resource.h>

#include <random>

#include "tests/support/draws.h"
#include "tests/support/files.h"

namespace lockstep::test {

// Tests that give a parser damaged files, which it must take or refuse within a gigabyte.
class Fuzz : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  // One at which sizes and offsets tend to go wrong.
  int64_t Edge();
  // With a few bytes, integers or runs changed. In text, the integers are decimal.
  std::string Mutated(std::string bytes);
  std::string MutatedText(std::string text);

  // Calls `attempt` many times. It must succeed at times, and at others refuse its input.
  static void Repeat(int times, const std::function<Status()>& attempt);

  Scratch dir_;

 private:
  std::mt19937_64 random_{20240801};
  rlimit limit_{};
};

}  // namespace lockstep::test
