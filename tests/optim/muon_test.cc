#include <cmath>
#include <numeric>

#include "compiler/place.h"
#include "kernels/elementwise_update.h"
#include "parallel/zero/whole_matrices.h"
#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using Matrix = std::vector<std::vector<double>>;

Matrix Transposed(const Matrix& m) {
  Matrix t(m[0].size(), std::vector<double>(m.size()));
  for (size_t i = 0; i < m.size(); ++i) {
    for (size_t j = 0; j < t.size(); ++j) t[j][i] = m[i][j];
  }
  return t;
}

// of_a · a + of_product · b · c
Matrix Plus(double of_a, Matrix a, double of_product, const Matrix& b, const Matrix& c) {
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < a[i].size(); ++j) {
      a[i][j] *= of_a;
      for (size_t k = 0; k < c.size(); ++k) a[i][j] += of_product * b[i][k] * c[k][j];
    }
  }
  return a;
}

Matrix Orthogonalised(Matrix x) {
  if (x.size() > x[0].size()) return Transposed(Orthogonalised(Transposed(x)));
  double squares = 0;
  for (const auto& row : x)
    squares = std::inner_product(row.begin(), row.end(), row.begin(), squares);
  x = Plus(1 / std::sqrt(squares), x, 0, {}, {});
  for (int i = 0; i < 5; ++i) {
    const Matrix gram =
        Plus(0, Matrix(x.size(), std::vector<double>(x.size())), 1, x, Transposed(x));
    x = Plus(3.4445, x, 1, Plus(-4.7750, gram, 2.0315, gram, gram), x);
  }
  return x;
}

// How far the change from `before` to `got` is from that to `expected`, as a share of that.
template <class Values>
double StepError(const std::vector<float>& before, const std::vector<float>& got,
                 const Values& expected) {
  double error = 0;
  double size = 1e-30;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(got[i] - expected[i], 2);
    size += std::pow(expected[i] - before[i], 2);
  }
  return std::sqrt(error / size);
}

using Muon = Training;
LS_ON_BOTH_DEVICES(Muon);

// GPT-2 stores its matrices transposed, and its queries', keys' and values' side by side.
TEST_P(Muon, TakesTheStepsOfAFloat64Reference) {
  OnRanks(1, [&](const World& world) {
    const auto trainer =
        Start(Cat(kGpt2, "optimizer.name=muon optimizer.clip=0.05 optimizer.momentum=0.9"), world);
    std::vector<Outcome> steps;
    for (int step = 1; step <= 3; ++step)
      steps.push_back(OneStep(*trainer, RandomBatch(trainer->job(), 0, step), step));
    for (const auto& [name, rows, cols, parts] : {std::tuple{"attn.c_attn", 32, 32, 3},
                                                  {"mlp.c_fc", 32, 48, 1},
                                                  {"mlp.c_proj", 48, 32, 1}}) {
      const std::string tensor = Cat("transformer.h.1.", name, ".weight");
      std::vector<double> momentum(steps[0].weights.at(tensor).size());
      for (int step = 0; step < 2; ++step) {
        const std::vector<float>& before = steps[step].weights.at(tensor);
        std::vector<double> expected(before.size());
        for (int part = 0; part < parts; ++part) {
          const auto at = [&, cols = cols, parts = parts](int64_t i) {
            return (i / cols * parts + part) * cols + i % cols;
          };
          Matrix direction(rows, std::vector<double>(cols));
          for (int i = 0; i < rows * cols; ++i) {
            const double gradient =
                steps[step].gradients.at(tensor)[at(i)] * 0.05 / steps[step].result.grad_norm;
            momentum[at(i)] = 0.9 * momentum[at(i)] + 0.1 * gradient;
            direction[i / cols][i % cols] = 0.9 * momentum[at(i)] + 0.1 * gradient;
          }
          direction = Orthogonalised(direction);
          for (int i = 0; i < rows * cols; ++i)
            expected[at(i)] =
                before[at(i)] * (1 - 1e-3 * 0.1) -
                1e-3 * 0.2 * std::sqrt(std::max(rows, cols)) * direction[i / cols][i % cols];
        }
        EXPECT_LT(StepError(before, steps[step + 1].weights.at(tensor), expected), 1e-3) << tensor;
      }
    }
  });
}

using RanksMuon = Training;
LS_ON_BOTH_DEVICES(RanksMuon);

TEST_P(RanksMuon, TakesOneRanksStepsAtRandomLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 14 : 4); ++seed) {
    const Draw draw = DrawJob(seed, Everyone().size());
    // A token that sees only itself gives queries and keys no gradient, and Muon would scale up
    // their rounding errors.
    const char* window =
        draw.model.find("model.window=1 ") == std::string::npos ? "" : "model.window=2 ";
    AllowingForATie(draw.model, [&](const std::string& drawn) {
      const std::string model = drawn + " optimizer.name=muon optimizer.eps=1e-3 " + window;
      SCOPED_TRACE(Cat(draw.ranks, " ranks: ", model, draw.layout));
      const Outcome got = Train(draw.ranks, model + draw.layout, nullptr, 3);
      const Outcome start = Train(1, model);
      for (const auto& [name, expected] : Train(1, model, nullptr, 3).weights) {
        if (!name.ends_with("proj.weight") && name.find(".c_") == std::string::npos &&
            name.find("experts") == std::string::npos)
          continue;
        if (name.ends_with("bias")) continue;
        EXPECT_LT(StepError(start.weights.at(name), got.weights.at(name), expected), 1e-3) << name;
      }
    });
  }
}

TEST(MuonsWork, IsDoneOnceForEachMatrixAndSharedEvenly) {
  const Job job = Must(SmallJob(
      "optimizer.name=muon model.layers=8 parallel.tensor=2 parallel.zero=1 parallel.shard_group=2",
      8));
  std::vector<double> flops(8);
  for (int rank = 0; rank < 8; ++rank) flops[rank] = Flops(Compile(job, rank).program[kUpdate]);
  const double all =
      Flops(Compile(Must(SmallJob("optimizer.name=muon model.layers=8", 1)), 0).program[kUpdate]);
  EXPECT_EQ(std::accumulate(flops.begin(), flops.end(), 0.0), all);
  EXPECT_LT(std::ranges::max(flops), 1.05 * all / 8);
}

TEST(MuonsWork, IsFoundWithoutLayingOutEveryRank) {
  // How often the owner of the costliest matrix asks what another rank holds.
  const auto questions = [](const std::string& words, int ranks) {
    const Job job = Must(SmallJob(
        Cat("optimizer.name=muon parallel.zero=3 data.global_batch=", ranks, " ", words), ranks));
    const auto policies = PoliciesOf(job);
    Program program;
    const auto lay_out = [&](int rank) {
      const Groups groups = job.mesh.GroupsOf(rank);
      return LayOutState(Place(job, policies, groups), policies,
                         std::vector(job.model.graph->layers, true), groups, job.settings.memory,
                         program.buffers);
    };
    int count = 0;
    MatrixShares shares;
    const auto shares_of = [&](int rank) -> const MatrixShares& {
      ++count;
      return shares = lay_out(rank).matrices;
    };
    program.groups = job.mesh.GroupsOf(0);
    Routine routine;
    TransformWholeMatrices(job.mesh, lay_out(0), {*job.model.graph, shares_of}, program, routine);
    return count;
  };
  for (const int ranks : {256, 16384}) {
    EXPECT_EQ(questions("parallel.tensor=2", ranks), 2);
    EXPECT_EQ(questions("model.from=mixtral-8x7b model.heads=4 model.kv_heads=2 model.head_dim=8 "
                        "model.expert_ffn=48 parallel.expert=8 parallel.expert_tensor=3",
                        3 * ranks),
              3);
  }
}

TEST(NarrowMoments, RoundWithoutBias) {
  const float value = 1 + 0x1p-7F / 10;  // a tenth of the way to the next
  double sum = 0;
  for (int i = 0; i < 20000; ++i) {
    const float rounded = kernels::RoundAtRandom(-value, Philox(1, i, 0).word[0]);
    ASSERT_TRUE(rounded == -1 || rounded == -1 - 0x1p-7F);
    sum -= rounded;
  }
  EXPECT_NEAR(sum / 20000, value, 0x1p-7 / 100);
}

using RanksNarrowMoments = Training;
LS_ON_BOTH_DEVICES(RanksNarrowMoments);

// Draws that followed the layout would part the two by about 2⁻⁸, as far as both are from fp32
// moments.
TEST_P(RanksNarrowMoments, RoundAlikeAtEveryLayout) {
  const std::string words = "optimizer.eps=1e-3 optimizer.weight_decay=0 ";
  const Outcome got =
      Train(4, words + "optimizer.moments=bf16 parallel.tensor=2 parallel.zero=3", nullptr, 4);
  if (IsSkipped()) return;
  const Outcome one = Train(1, words + "optimizer.moments=bf16", nullptr, 4);
  const Outcome wide = Train(1, words, nullptr, 4);
  for (const auto& [name, before] : Train(1, words).weights) {
    if (!name.ends_with("down_proj.weight")) continue;
    const double from_wide = StepError(before, got.weights.at(name), wide.weights.at(name));
    EXPECT_LT(from_wide, 0x1p-7) << name;
    EXPECT_LT(StepError(before, got.weights.at(name), one.weights.at(name)), from_wide / 4) << name;
  }
}

}  // namespace
}  // namespace lockstep::test
