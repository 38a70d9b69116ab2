#include <lockstep/lockstep.h>

#include "tests/support/architectures.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using api::Scope;
using enum api::Width;

// Unlike the built-in ones: values with several uses, norms that follow, and projections apart.
api::Value Unusual(const Scope& s, api::Value x) {
  const api::Value kv = s["kv_norm"].RmsNorm(s["kv"].Linear(x, kKvHeads, true));
  const api::Value q = s["q"].Linear(x, kHeads);
  const api::Value attended = s.Add(s.Attention(s.Rope(q), s.Rope(kv), kv), q);
  const api::Value gate = s["gate"].Linear(x, kFfn);
  const api::Value hidden = s.Add(s.SwiGlu(gate, s["up"].Linear(x, kFfn)), s.Gelu(gate));
  x = s.Add(s["mix"].Linear(x, kHidden, true), s["o"].Linear(attended, kHidden));
  if (s.has_experts()) x = s.Add(x, s.Experts(x));
  return s["norm"].LayerNorm(s.Add(x, s.Dropout(s["down"].Linear(hidden, kHidden))));
}

using RanksOwnArchitecture = Training;
LS_ON_BOTH_DEVICES(RanksOwnArchitecture);

TEST_P(RanksOwnArchitecture, TrainsAsOneRankOnEveryAxis) {
  RegisterWith(Unusual);
  const std::string model = "model.from=own model.dropout=0.1 model.init_stddev=0.1";
  ExpectAsOneRankLater(model, 4, "parallel.tensor=4 memory.recompute=selective");
  ExpectAsOneRankLater(
      model, 4, "parallel.tensor=2 parallel.sequence=true parallel.context=2 parallel.zero=3");
  ExpectAsOneRankLater(model, 4,
                       "parallel.pipeline=2 parallel.schedule=zero-bubble parallel.context=2 "
                       "parallel.context_mode=ulysses memory.recompute=full");
  ExpectAsOneRankLater(model + " model.experts=4 model.dense_layers=1", 4,
                       "parallel.expert=2 parallel.tensor=2");
  EXPECT_EQ(VerdictOf(2, model + " parallel.tensor=2 run.precision=fp8"), "");
}

// No norm follows in the backward pass, so the first tensor rank alone touches the vectors last.
TEST_P(RanksOwnArchitecture, MayBeginWithABiasThatOneTensorRankAdds) {
  RegisterWith([](const Scope& s, api::Value x) {
    return s["down"].Linear(s["up"].Linear(x, kFfn), kHidden, /*bias=*/true);
  });
  ExpectAsOneRank("model.from=own", 2, "parallel.tensor=2 parallel.sequence=true");
}

// A gradient with a second reader, or a sum that a GEMM adds to, stands where a fusion would apply.
class BesideAFusion : public Training {
 protected:
  void ExpectBf16AsFp32(const BlockCode& block, const std::string& more = "") {
    RegisterWith(block);
    const std::string words =
        "model.from=own model.layers=1 model.hidden=256 model.ffn=1024 data.global_batch=2 " + more;
    const Outcome expected = Train(1, words);
    ExpectSameTraining(Train(1, words + " run.precision=bf16"), expected, 0.03);
    const Program program = Compile(Must(SmallJob(words, 1)), 0).program;
    EXPECT_EQ(Count(program[kGradients], "matmul+activation_backward"), 0);
  }
};
LS_ON_BOTH_DEVICES(BesideAFusion);

TEST_P(BesideAFusion, ABranchJoinsAnActivation) {
  ExpectBf16AsFp32([](const Scope& s, api::Value x) {
    const api::Value y = s["norm"].RmsNorm(x);
    const api::Value side = s["side"].Linear(y, kFfn);
    const api::Value hidden = s.Add(s.Gelu(s["up"].Linear(y, kFfn)), side);
    return s.Add(x, s["down"].Linear(hidden, kHidden));
  });
}

TEST_P(BesideAFusion, AResidualSkipsANorm) {
  ExpectBf16AsFp32([](const Scope& s, api::Value x) {
    const api::Value h = s.Add(x, s["f"].Linear(x, kHidden));
    return s.Add(x, s["g"].Linear(s["norm"].RmsNorm(h), kHidden));
  });
}

// With every expert chosen, rounding changes no routing.
TEST_P(BesideAFusion, ExpertsFollowAnActivation) {
  ExpectBf16AsFp32(
      [](const Scope& s, api::Value x) { return s.Experts(s.Gelu(s["norm"].RmsNorm(x))); },
      "model.experts=8 model.top_k=8 model.expert_ffn=64");
}

TEST(OwnArchitecture, ABrokenRuleIsRefusedByItsPlace) {
  const auto job_with = [](const BlockCode& block, const std::string& words = "") {
    RegisterWith(block);
    return SmallJob("model.from=own " + words, 1);
  };
  EXPECT_TRUE(Refused(job_with([](auto& s, auto x) { return s.Add(x, s["up"].Linear(x, kFfn)); }),
                      {"`blocks.0`", "differ in width"}));
  EXPECT_TRUE(
      Refused(job_with([](auto& s, auto x) { return s["a"].Rope(x); }), {"`blocks.0.a`", "width"}));
  EXPECT_TRUE(Refused(job_with([](auto& s, auto x) { return s.RmsNorm(s.RmsNorm(x)); }),
                      {"two weights are named `blocks.0.weight`"}));
  EXPECT_TRUE(Refused(job_with([](auto& s, auto x) { return s["idle"].Gelu(x), s.RmsNorm(x); }),
                      {"`blocks.0.idle` is never used"}));
  EXPECT_TRUE(Refused(job_with([](auto& s, auto x) { return s.RmsNorm(x); }, "model.experts=2"),
                      {"model.experts"}));
}

}  // namespace
}  // namespace lockstep::test
