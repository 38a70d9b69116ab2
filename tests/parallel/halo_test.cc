#include <array>

#include "compiler/compile.h"
#include "tests/support/training.h"

// Ring attention under a sliding window.
namespace lockstep::test {
namespace {

constexpr const char* kWindowed =
    "model.from=olmo3-7b model.heads=4 model.kv_heads=2 model.head_dim=8 data.seq_len=48 ";

// The rows of keys that all ranks send in one block's forward pass over one sequence.
int64_t KeysSent(int ranks, int window) {
  const Job job =
      Must(SmallJob(Cat(kWindowed, "model.layers=1 data.global_batch=1 model.window=", window,
                        " parallel.context=", ranks),
                    ranks));
  int64_t elements = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const Program program = Compile(job, rank).program;
    for (const Instruction& i : program[kGradients]) {
      if (i.group != Group::kContext || i.peers.empty() || i.origin.phase != Phase::kForward)
        continue;
      for (const auto& [tensor, written] : i.operands) elements += written ? 0 : tensor.size();
    }
  }
  return elements / (int64_t{2} * 2 * 8);
}

TEST(Halo, AWindowSendsOnlyTheKeysThatItReaches) {
  for (const int ranks : {2, 3, 4}) {
    const int span = 48 / 2 / ranks;
    const auto owner = [&](int at) { return std::min(at, 47 - at) / span; };
    for (int window = 2; window <= 25; ++window) {
      int reached = 0;
      for (int first = 0; first < 48; first += span) {
        for (int key = std::max(first - window + 1, 0); key < first; ++key)
          reached += owner(key) != owner(first) ? 1 : 0;
      }
      EXPECT_EQ(KeysSent(ranks, window), reached) << ranks << " ranks, window " << window;
    }
    EXPECT_EQ(KeysSent(ranks, 26), 48 * (ranks - 1));
  }
}

using RanksHalo = Training;
LS_ON_BOTH_DEVICES(RanksHalo);

TEST_P(RanksHalo, TrainsAsOneRank) {
  const std::array others = {"data.micro_batch=1", "data.micro_batch=3 memory.recompute=full",
                             "data.micro_batch=2 data.mask_documents=true data.eos=0 model.vocab=9",
                             "data.micro_batch=2 model.dropout=0.2", "data.micro_batch=6"};
  size_t round = 0;
  for (const int ranks : {2, 3, 4}) {
    for (const int window : {2, 5, 7, 9, 13, 20, 25, 30}) {
      ExpectAsOneRank(Cat(kWindowed, "data.global_batch=6 model.window=", window, " ",
                          others[round++ % others.size()]),
                      ranks, Cat("parallel.context=", ranks));
    }
  }
}

// On CUDA these shapes take the fast kernels, whose blocks have more keys than were sent.
TEST_P(RanksHalo, InBf16) {
  const std::string model =
      Cat(kWindowed,
          "model.head_dim=64 model.layers=1 model.window=100 data.seq_len=512 "
          "data.global_batch=2 data.micro_batch=2 data.mask_documents=true data.eos=0 ");
  const Outcome expected = Train(1, model);
  ExpectSameTraining(Train(2, model + "run.precision=bf16 parallel.context=2"), expected, 0.04);
}

}  // namespace
}  // namespace lockstep::test
