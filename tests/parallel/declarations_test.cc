#include "compiler/place.h"
#include "compiler/verifier.h"
#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/elementwise.h"
#include "tests/support/architectures.h"
#include "tests/support/training.h"

// The passes follow what ops declare, whatever their types.
namespace lockstep::test {
namespace {

// As in GPT-J and PaLM.
api::Value ParallelBlock(const api::Scope& s, api::Value x) {
  const api::Value y = s["norm"].RmsNorm(x);
  const api::Value attended = AttentionBranch(s, y);
  return s.Add(x, s.Add(attended, MlpBranch(s, y)));
}

int64_t TensorCollectivesOfBlock(const std::string& layout, Phase phase) {
  const Job job =
      Must(SmallJob("model.from=own data.micro_batch=12 parallel.tensor=2 " + layout, 2));
  const Program program = Compile(job, 0).program;
  return std::ranges::count_if(program[kGradients], [&](const Instruction& i) {
    return i.meets_others() && i.origin.layer == 1 && i.origin.phase == phase;
  });
}

TEST(PartialSums, AParallelBlockPaysForItsCollectivesOnce) {
  RegisterWith(ParallelBlock);
  EXPECT_EQ(TensorCollectivesOfBlock("", Phase::kForward), 1);
  EXPECT_EQ(TensorCollectivesOfBlock("", Phase::kInputGradient), 1);
  // An all-gather and a reduce-scatter each way, and the all-gather again for the weights'
  // gradients.
  EXPECT_EQ(TensorCollectivesOfBlock("parallel.sequence=true", Phase::kForward), 2);
  EXPECT_EQ(TensorCollectivesOfBlock("parallel.sequence=true", Phase::kInputGradient), 3);
}

using RanksPartialSums = Training;
LS_ON_BOTH_DEVICES(RanksPartialSums);

TEST_P(RanksPartialSums, TrainAsOneRank) {
  RegisterWith(ParallelBlock);
  ExpectAsOneRankLater("model.from=own", 4, "parallel.tensor=4 memory.recompute=full");
  ExpectAsOneRankLater("model.from=own", 2,
                       "parallel.tensor=2 parallel.sequence=true parallel.tensor_pieces=2");
}

// Copies its input, and claims to look across tokens.
class MixerOp : public Op {
 public:
  const char* name() const override { return "scan"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    return ValueTypes{s.hidden.With(s.inputs[0].axis)};
  }
  Reach reach() const override { return Reach::Window(4); }
  ShardingRules Rules(const Signature& s) const override { return PointwiseRules(s); }
  void Forward(Emitter& e) const override { e.Emit(kernels::Copy{e.Input(0), e.Output()}); }
  void InputGradient(Emitter& e) const override {
    e.Emit(kernels::Copy{e.OutputGradient(), e.InputGradient(0)});
  }
};

// A small Llama with that op in place of each op of a name.
StatusOr<Job> WithMixerFor(std::string_view name, const std::string& layout) {
  Job job = Must(SmallJob("", 1));
  Graph graph = *job.model.graph;
  for (Node& node : graph.nodes) {
    if (node.op->name() != name) continue;
    node.op = std::make_shared<MixerOp>();
    node.inputs.resize(1);
    node.parameters.clear();
  }
  const Model model = {job.model, Outline::Of(graph), std::make_shared<Graph>(graph)};
  return ResolveJob(Must(SmallJob(layout, 2)).settings, model, {.ranks = 2});
}

TEST(Reach, AnOpThatAContextModeCannotSplitIsRefusedByName) {
  const std::string ulysses = "parallel.context=2 parallel.context_mode=ulysses";
  EXPECT_TRUE(Refused(WithMixerFor("rope", "parallel.context=2"),
                      {"context_mode=ring", "scan in `model.layers.0.self_attn`", "ulysses"}));
  EXPECT_TRUE(Refused(WithMixerFor("norm", ulysses), {"scan in `model.layers.0.input_layernorm`"}));
}

TEST(Reach, UlyssesServesAnyOpOnHeads) {
  const std::string ulysses = "parallel.context=2 parallel.context_mode=ulysses";
  const auto transfers = [](const Job& job) {
    return Count(Compile(job, 0).program[kGradients], "send_recv");
  };
  // The queries' and the keys' op each add as many all-to-alls as attention has.
  EXPECT_EQ(transfers(Must(WithMixerFor("rope", ulysses))),
            3 * transfers(Must(SmallJob(ulysses, 2))));
}

TEST(Verifier, FindsAGraphThatBreaksItsOpsRules) {
  const Job job = Must(SmallJob("parallel.tensor=2", 2));
  const Graph placed = Place(job, PoliciesOf(job), job.mesh.GroupsOf(0));
  const auto verdict = [&](const std::function<void(Graph&, Node&)>& spoil) {
    Graph graph = placed;
    spoil(graph, *std::ranges::find(graph.nodes, "model.norm", &Node::name));
    return VerifyGraph(graph, /*tensor_parallel=*/true).ToString();
  };
  using testing::HasSubstr;
  EXPECT_EQ(verdict([](Graph&, Node&) {}), "OK");
  EXPECT_THAT(verdict([](Graph&, Node& n) { n.inputs = n.outputs; }), HasSubstr("before"));
  EXPECT_THAT(verdict([](Graph& g, Node& n) { ++g.values[n.outputs[0]].rows; }),
              HasSubstr("norm in `model.norm`: its outputs"));
  EXPECT_THAT(
      verdict([](Graph& g, Node& n) { g.values[n.outputs[0]].placement = Placement::kPartial; }),
      HasSubstr("sharding rules"));
}

TEST(Verifier, FindsAReadOfNothingAndAnOverrun) {
  Buffers buffers;
  const Tensor x = buffers.New(DType::kF32, 4, 1);
  Tensor y = buffers.New(DType::kF32, 4, 1);
  const auto verdict = [&](const Tensor& zeroed) {
    return VerifyRoutine(
               {Instruction::Of(kernels::Zero{zeroed}), Instruction::Of(kernels::Copy{x, y})},
               buffers)
        .ToString();
  };
  EXPECT_EQ(verdict(x), "OK");
  EXPECT_THAT(verdict(y), testing::HasSubstr("before it is written"));
  y.offset = 4;
  EXPECT_THAT(verdict(x), testing::HasSubstr("outside"));
}

}  // namespace
}  // namespace lockstep::test
