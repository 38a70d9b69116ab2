#include "tests/support/fuzzing.h"

#include <unistd.h>

#include <fstream>

namespace lockstep::test {

// AddressSanitizer takes terabytes of addresses, so tests/sanitize.sh caps memory through its
// options.
void Fuzz::SetUp() {
  getrlimit(RLIMIT_AS, &limit_);
#ifndef __SANITIZE_ADDRESS__
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit capped = {pages * getpagesize() + (1 << 30), limit_.rlim_max};
  setrlimit(RLIMIT_AS, &capped);
#endif
}

void Fuzz::TearDown() { setrlimit(RLIMIT_AS, &limit_); }

int64_t Fuzz::Edge() {
  const uint64_t size = (uint64_t{1} << Below(Below(2) == 0 ? 32 : 64)) + Below(3) - 1;
  return static_cast<int64_t>(Below(4) == 0 ? -size : size);
}

std::string Fuzz::Mutated(std::string bytes) {
  for (int64_t left = 1 + Below(3); left > 0 && !bytes.empty(); --left) {
    const int64_t at = Below(std::min<int64_t>(std::ssize(bytes), Below(2) == 0 ? 40 : 1 << 30));
    const int64_t kind = Below(8);
    const size_t width = std::min<size_t>(kind < 2 ? 8 : 4, bytes.size() - at);
    if (kind < 3) bytes.replace(at, width, Bytes<int64_t>({Edge()}), 0, width);
    if (kind == 3 || kind == 4) bytes[at] = static_cast<char>(Below(kind == 3 ? 10 : 256));
    if (kind == 5) bytes.resize(at);
    if (kind == 6) bytes.erase(at, Below(9));
    if (kind == 7) bytes.insert(at, bytes.substr(Below(std::ssize(bytes)), Below(40)));
  }
  return bytes;
}

std::string Fuzz::MutatedText(std::string text) {
  if (Below(4) == 0) return Mutated(text);
  constexpr const char* kDigits = "0123456789";
  const std::vector<std::string> odd = {"null", "[]",  "[[1]]", "\"1\"",
                                        "1e99", "0.5", "1,1",   "-1,-1"};
  for (int64_t left = 1 + Below(2); left > 0; --left) {
    const size_t at = text.find_first_of(kDigits, Below(std::ssize(text)));
    if (at == std::string::npos) continue;
    text.replace(at, text.find_first_not_of(kDigits, at) - at,
                 Below(4) == 0 ? odd[Below(std::ssize(odd))] : Cat(Edge()));
  }
  return text;
}

void Fuzz::Repeat(int times, const std::function<Status()>& attempt) {
  times = Draws(times);
  int taken = 0;
  for (int i = 0; i < times; ++i) {
    const Status status = attempt();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status) || absl::IsDataLoss(status))
        << "attempt " << i << ": " << status;
    taken += status.ok() ? 1 : 0;
  }
  EXPECT_GT(taken, 0);
  EXPECT_LT(taken, times);
}

}  // namespace lockstep::test
