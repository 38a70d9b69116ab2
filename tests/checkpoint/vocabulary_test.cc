#include "checkpoint/export.h"
#include "checkpoint/restore.h"
#include "tests/checkpoint/saving.h"

namespace lockstep::test {
namespace {

constexpr int64_t kOldVocab = 67;
constexpr int64_t kNewVocab = 150;  // so that some ranks hold no old row
constexpr const char* kUntied = "model.from=llama3-8b model.heads=4 model.kv_heads=2 ";

// By tensor: its masters, then its first and second moments.
using Values = std::vector<std::vector<float>>;

class RanksLargerVocabulary : public Saving {
 protected:
  static Values ValuesOf(Trainer& trainer) {
    Values values;
    for (int tensor = 0; tensor < std::ssize(trainer.state().tensors); ++tensor) {
      for (const StateView& which : SavedViews()) values.push_back(trainer.Gather(tensor, which));
    }
    return values;
  }

  static void Grow(const LogicalTensor& table, std::span<std::vector<float>> values) {
    for (std::vector<float>& array : values) array.resize(kNewVocab * table.cols);
    for (int64_t col = 0; col < table.cols; ++col) {
      double sum = 0;
      for (int64_t row = 0; row < kOldVocab; ++row) sum += values[0][row * table.cols + col];
      for (int64_t row = kOldVocab; row < kNewVocab; ++row)
        values[0][row * table.cols + col] = static_cast<float>(sum / kOldVocab);
    }
  }

  // Trains, saves and exports a step. On the root, returns what a larger vocabulary makes of it.
  Values Prepare(const std::string& model) {
    Values values;
    OnRanks(1, [&](const World& world) {
      const auto trainer = Start(model, world);
      trainer->ComputeGradients(RandomBatch(trainer->job(), 0, 1));
      trainer->Update(1, 1e-2);
      Save(*trainer, world, 1);
      Must(Export(dir_, dir_ + "/out", {}));
      values = ValuesOf(*trainer);
      for (size_t i = 0; const LogicalTensor& tensor : trainer->state().tensors) {
        if (tensor.rows == kOldVocab) Grow(tensor, std::span(values).subspan(i, 3));
        i += 3;
      }
    });
    Everyone().Sum(0);
    return values;
  }

  void ExpectGrown(const std::string& model) {
    const Values expected = Prepare(model);
    for (const auto& [ranks, layout] :
         std::vector<std::pair<int, std::string>>{{1, ""},
                                                  {4, "parallel.tensor=2 parallel.zero=3"},
                                                  {4, "parallel.pipeline=2 parallel.zero=1"}}) {
      SCOPED_TRACE(layout);
      const std::string words = Cat(model, layout, " model.vocab=", kNewVocab);
      OnRanks(ranks, [&](const World& world) {
        const auto branch = Start(words, world);
        Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(1), world));
        EXPECT_TRUE(CheckSameModel(checkpoint, branch->job().model, /*is_branch=*/true).ok());
        EXPECT_TRUE(branch->Restore(checkpoint, /*with_optimizer=*/true).ok());
        const Values branched = ValuesOf(*branch);
        const Values imported = ValuesOf(*Start(Cat(words, " model.from=", dir_, "/out"), world));
        if (!world.is_root()) return;
        EXPECT_TRUE(branched == expected);
        for (size_t i = 0; i < expected.size(); i += 3) EXPECT_EQ(imported[i], expected[i]);
      });
    }
  }
};
LS_ON_BOTH_DEVICES(RanksLargerVocabulary);

TEST_P(RanksLargerVocabulary, KeepsATiedTablesRowsAndAddsTheirMean) { ExpectGrown(kGpt2); }

TEST_P(RanksLargerVocabulary, DoesSoForAHeadToo) { ExpectGrown(kUntied); }

}  // namespace
}  // namespace lockstep::test
