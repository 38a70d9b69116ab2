#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace lockstep::test {

// Seeded draws that are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int n) { return Between(1, n) == 1; }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return std::data(choices)[random_() % choices.size()];
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace lockstep::test
