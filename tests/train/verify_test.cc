#include "train/verify/verify.h"

#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

constexpr const char* kWithExperts = "model.experts=4 model.expert_ffn=16 ";

class RanksVerify : public Training {
 protected:
  static int Ranks() { return GetParam() == DeviceKind::kCpu ? 2 : 1; }

  // The verdict, if that tensor's gradient is `factor` times too large in every Program under
  // test, or only in those below fp32.
  std::string Verdict(const std::string& words, const std::string& tensor = "", float factor = 1,
                      bool only_narrow = false) {
    const auto plant = [&](Trainer& trainer) {
      if (only_narrow && trainer.job().dtype() == DType::kF32) return;
      for (const ShardRect& rect : trainer.state().rects) {
        if (!trainer.state().tensors[rect.tensor].name.ends_with(tensor)) continue;
        std::vector<float> values(rect.state.gradients.size());
        trainer.executor().Download(values.data(), rect.state.gradients);
        for (float& value : values) value *= factor;
        trainer.executor().Upload(rect.state.gradients, values.data());
      }
    };
    return VerdictOf(Ranks(), Cat("data.micro_batch=12 parallel.tensor=", Ranks(), " ", words),
                     plant);
  }

  void ExpectToFindFivePercent(const std::string& model, const std::string& tensor) {
    for (const std::string precision : {"fp32", "bf16", "fp8"}) {
      const std::string words = Cat(model, " run.precision=", precision);
      SCOPED_TRACE(words);
      EXPECT_EQ(Verdict(words), "");
      if (IsSkipped()) return;
      EXPECT_THAT(Verdict(words, tensor, 1.05F),
                  HasSubstr("differs from one rank: in fp32 the worst is model.layers." + tensor));
      if (precision == "fp32") continue;
      for (const float factor : {1.05F, 0.95F}) {
        EXPECT_THAT(Verdict(words, tensor, factor, /*only_narrow=*/true),
                    HasSubstr("the scale of model.layers." + tensor));
      }
    }
  }
};
LS_ON_BOTH_DEVICES(RanksVerify);

TEST_P(RanksVerify, FindsFivePercentInOneTensorOfADenseModel) {
  ExpectToFindFivePercent("", "0.self_attn.q_proj.weight");
}

TEST_P(RanksVerify, FindsFivePercentInOneTensorOfAnExpert) {
  ExpectToFindFivePercent(Cat(kWithExperts, "parallel.expert=", Ranks()),
                          "1.block_sparse_moe.experts.3.w1.weight");
}

TEST_P(RanksVerify, FindsWhatIsNotFiniteBelowFp32Alone) {
  const std::string verdict = Verdict("run.precision=bf16", "norm.weight", NAN, true);
  if (!IsSkipped()) {
    EXPECT_THAT(verdict, HasSubstr("bf16 differs from fp32 by more than rounding"));
  }
}

}  // namespace
}  // namespace lockstep::test
