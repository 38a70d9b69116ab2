#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <sstream>

#include "kernels/fused_matmul.h"
#include "tests/api/fp8_recorder.h"
#include "tests/api/oracle.h"
#include "tests/support/dice.h"
#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

void FillWithNan(Stream& stream, void* to, int64_t bytes) {
  stream.Upload(to, std::string(bytes, '\xFF').data(), bytes);
}

// Hopper's kernel neither reads nor stores the product that it hands to an activation's gradient.
// Elsewhere two kernels pass it through memory, which would hide that something else needs it.
Executor::Observation ForgetWhatHopperDoesNotStore(Executor& executor) {
  const auto forget = [&executor](const Instruction& instruction, Stream& stream) {
    if (const auto kernel = instruction.As<kernels::MatmulActivationBackward>())
      FillWithNan(stream, executor.Bind(kernel->dy).data(), kernel->dy.bytes());
  };
  return executor.Observe({.before = forget, .after = forget});
}

template <class T>
double Distance(const std::vector<T>& a, const std::vector<double>& b) {
  LS_CHECK(a.size() == b.size());
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(squares);
}

double Norm(const Matrix& m) { return Distance(std::vector<float>(m.values.size()), m.values); }

// The oracle's results, and how far rounding may take a Program's from them. Some graphs amplify
// noise, so that follows from what errors of rounding's size do to the oracle itself.
class Expectation {
 public:
  Expectation(const RandomGraph& graph, DType dtype, std::optional<Matrices> fp8 = {})
      : graph_(graph),
        fp8_(std::move(fp8)),
        exact_(Run({})),
        unit_(dtype == DType::kF32 ? 0x1p-12 : 1) {
    for (const auto& [name, own] : exact_.replaced) ExpectRoundingOf(name, own, fp8_->at(name));
  }

  void Check(const Outcome& got) {
    const StepResult& result = got.result;
    CheckMean(result.loss, &OracleResult::loss);
    CheckMean(result.Scalar(kBalanceLossMetric), &OracleResult::balance_loss);
    CheckMean(result.Scalar(kRouterZLossMetric), &OracleResult::z_loss);
    EXPECT_EQ(result.ExpertLoads(), exact_.loads);
    double whole = 0;
    for (const auto& [name, gradient] : exact_.gradients) whole = std::hypot(whole, Norm(gradient));
    EXPECT_EQ(got.gradients.size(), exact_.gradients.size());
    for (const auto& [name, gradient] : exact_.gradients) {
      ExpectNoise(Distance(got.gradients.at(name), gradient.values), Norm(gradient) + 0.01 * whole,
                  name, &OracleResult::gradients);
    }
  }

  void CheckMean(double got, double OracleResult::*mean) {
    const auto noise = [&](const OracleResult& r) { return std::abs(r.*mean - exact_.*mean); };
    EXPECT_TRUE(IsNoise(std::abs(got - exact_.*mean), exact_.*mean, noise))
        << "a loss is " << got << ", not " << exact_.*mean;
  }

 private:
  OracleResult Run(std::optional<uint64_t> noise_seed) const {
    return RunOracle(graph_, {noise_seed, fp8_ ? &*fp8_ : nullptr});
  }

  // Where one token makes most of the noise, a single draw may show too little of it.
  bool IsNoise(double error, double size, const std::function<double(const OracleResult&)>& noise) {
    constexpr size_t kMostDraws = 16;
    for (size_t draw = 0; draw < kMostDraws; ++draw) {
      if (draw == noisy_.size()) noisy_.push_back(Run(draw));
      if (error <= unit_ * (3 * noise(noisy_[draw]) + 0x1p-7 * size)) return true;
    }
    return false;
  }

  void ExpectNoise(double error, double size, const std::string& name,
                   Matrices OracleResult::*matrices) {
    const auto noise = [&](const OracleResult& r) {
      return Distance((r.*matrices).at(name).values, (exact_.*matrices).at(name).values);
    };
    EXPECT_TRUE(IsNoise(error, size, noise)) << name << " is off by " << error / size;
  }

  // An FP8 operand must be the rounding of something that bf16's noise can make of the oracle's.
  void ExpectRoundingOf(const std::string& name, const Matrix& own, const Matrix& fp8) {
    const int fraction_bits =
        name.ends_with(".x") || name.find(".experts.") != std::string::npos ? 3 : 2;
    Matrix beyond = own;
    for (size_t i = 0; i < own.values.size(); ++i) {
      const double value = std::isnan(fp8.values[i]) ? own.values[i] : fp8.values[i];
      const double half_step = value == 0 ? 0 : std::exp2(std::logb(value) - fraction_bits - 1);
      beyond.values[i] = std::max(std::abs(value - own.values[i]) - half_step, 0.0);
    }
    ExpectNoise(Norm(beyond), Norm(own), name, &OracleResult::replaced);
  }

  const RandomGraph& graph_;
  std::optional<Matrices> fp8_;
  OracleResult exact_;
  std::vector<OracleResult> noisy_;
  double unit_;  // of the precision's errors, in bf16's
};

class RandomGraphs : public OnDevice {
 protected:
  static RandomGraph Draw(int seed, int64_t sequences) {
    const bool gpu = GetParam() == DeviceKind::kCuda;
    return RandomGraph::Draw(seed, gpu ? RandomGraph::kWide : RandomGraph::kSmall, sequences);
  }

  static std::string DrawMemorySettings(Dice& dice) {
    std::ostringstream words;
    words << " data.valid=synthetic memory.recompute=" << dice.OneOf({"none", "selective", "full"})
          << " data.micro_batch=" << dice.OneOf({1, 2})
          << dice.OneOf({"", "", "", " memory.offload=activations memory.offload_pace=1e6"});
    return words.str();
  }

  // With the graph's weights, and NaN in all memory that the Program must write before it reads.
  std::unique_ptr<Trainer> Start(const RandomGraph& graph, const Job& job, bool fuse,
                                 const World& world) {
    auto trainer =
        Must(Trainer::Create(job, *device_, world, {.fuse = fuse, .fixed_routing = true}));
    Executor& executor = trainer->executor();
    for (const ShardRect& rect : trainer->state().rects) {
      const Matrix& whole = graph.weights.at(trainer->state().tensors[rect.tensor].name);
      std::vector<float> own;
      for (int64_t row = rect.first_row; row < rect.first_row + rect.rows; ++row) {
        const double* first = whole[row] + rect.first_col;
        own.insert(own.end(), first, first + rect.cols);
      }
      executor.Upload(rect.state.masters, own.data());
    }
    executor.Run(trainer->program()[kRefreshWeights]);
    FillWithNan(executor.stream(), executor.Idle().data(), std::ssize(executor.Idle()));
    return trainer;
  }

  // Compares the job's Program, fused and unfused, with the oracle. No data ranks.
  void Compare(const RandomGraph& graph, const Job& job, const World& world) {
    std::optional<Expectation> expected;
    for (const bool fuse : {true, false}) {
      SCOPED_TRACE(fuse ? "fused" : "unfused");
      const auto trainer = Start(graph, job, fuse, world);
      for (const Instruction& i : trainer->program()[kGradients]) kernels_.insert(i.name());
      const double validation = trainer->Evaluate(graph.batch).mean();
      const auto forgetting = ForgetWhatHopperDoesNotStore(trainer->executor());
      const Fp8Recorder recorder(trainer->executor(), std::ssize(graph.batch.ids));
      const Outcome got = OneStep(*trainer, graph.batch);
      if (!world.is_root()) continue;
      if (job.fp8()) {
        expected.emplace(graph, job.dtype(), recorder.Of(graph));
      } else if (!expected) {
        expected.emplace(graph, job.dtype());
      }
      expected->Check(got);
      if (graph.dropout == 0 && graph.capacity_factor == 0)
        expected->CheckMean(validation, &OracleResult::loss);
    }
  }

  // The processes of a launch share the graphs.
  void CompareOnOneRank(const std::string& precision, int count) {
    const World alone = Everyone().Split(Everyone().rank());
    for (int seed = Everyone().rank(); seed < count && !HasFailure(); seed += Everyone().size()) {
      const RandomGraph graph = Draw(seed, 2);
      Dice dice(~seed);
      const std::string words = graph.Register() + DrawMemorySettings(dice);
      SCOPED_TRACE(Cat("seed ", seed, ": ", words, "\n", graph.Describe()));
      Compare(graph, Must(SmallJob(Cat(words, " run.precision=", precision), 1, GetParam())),
              alone);
    }
    for (const char* fused :
         {"matmul+activation", "matmul+activation_backward", "matmul+cross_entropy"}) {
      EXPECT_GT(Everyone().Max(kernels_.contains(fused) ? 1 : 0), 0) << "no graph had " << fused;
    }
  }

  static int Count(int on_cpu, int on_gpu) {
    return Draws(GetParam() == DeviceKind::kCuda ? on_gpu : on_cpu);
  }

 private:
  std::set<std::string> kernels_;
};
LS_ON_BOTH_DEVICES(RandomGraphs);

TEST_P(RandomGraphs, MatchFloat64InFp32) { CompareOnOneRank("fp32", Count(300, 8)); }

TEST_P(RandomGraphs, MatchFloat64InBf16) { CompareOnOneRank("bf16", Count(50, 24)); }

TEST_P(RandomGraphs, MatchAnOracleThatRoundsAlikeInFp8) {
  if (!device_->HasFp8()) GTEST_SKIP() << "no FP8";
  CompareOnOneRank("fp8", Count(50, 8));
}

using RanksRandomGraphs = RandomGraphs;
LS_ON_BOTH_DEVICES(RanksRandomGraphs);

// With a stage for each layer, so that every border between layers is one between ranks.
TEST_P(RanksRandomGraphs, MatchFloat64AtALayout) {
  for (int seed = 0; seed < Count(40, 3); ++seed) {
    const RandomGraph graph = Draw(seed, 2);
    Dice dice(~seed);
    std::string words = graph.Register() + DrawMemorySettings(dice);
    int ranks = 2;
    if (dice.OneIn(2)) {
      std::vector<int> blocks(graph.shape.layers + dice.Between(1, 2), 1);
      blocks.back() = 0;
      if (std::ssize(blocks) > graph.shape.layers + 1) blocks.front() = 0;
      ranks = static_cast<int>(blocks.size());
      words += Cat(" parallel.pipeline=", ranks, " parallel.layers=[", Join(blocks, ","),
                   "] parallel.schedule=", dice.OneOf({"1f1b", "zero-bubble"}));
    } else {
      words += dice.OneOf({" parallel.tensor=2 parallel.sequence=false",
                           " parallel.tensor=2 parallel.sequence=true parallel.tensor_pieces=2",
                           " parallel.context=2 parallel.zero=3"});
      if (graph.experts) words += " parallel.expert=2";
    }
    SCOPED_TRACE(Cat("seed ", seed, ": ", words, "\n", graph.Describe()));
    OnRanks(ranks, [&](const World& world) {
      Compare(graph, Must(SmallJob(words, ranks, GetParam())), world);
    });
    if (IsSkipped() || Everyone().Max(HasFailure() ? 1 : 0) > 0) return;
  }
}

}  // namespace
}  // namespace lockstep::test
