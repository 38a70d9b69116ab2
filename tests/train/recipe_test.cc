#include <array>
#include <numeric>

#include "core/io/file.h"
#include "tests/support/files.h"
#include "tests/support/training.h"
#include "train/sample.h"

namespace lockstep::test {
namespace {

using RanksRecipe = Training;
LS_ON_BOTH_DEVICES(RanksRecipe);

// Sequences of 256 tokens: document A of `length` tokens with the id `filler`, and then B. Only the
// first 100 of B have targets.
std::function<void(Batch&)> Packed(int length, int filler) {
  return [=](Batch& batch) {
    for (int i = 0; i < std::ssize(batch.ids); ++i) {
      const int in_b = i % 256 - length;
      batch.ids[i] = in_b < 0 ? filler : in_b * in_b % 67;
      batch.targets[i] = in_b >= 0 && in_b < 100 ? (in_b + 1) * (in_b + 1) % 67 : -1;
      if (!batch.ends.empty()) batch.ends[i] = in_b < 0 ? length : 256;
    }
  };
}

// GPT-2 learns its positions, so it shows whether they start again.
TEST_P(RanksRecipe, AMaskedDocumentTrainsAsIfItStoodAlone) {
  const std::string model =
      Cat(kGpt2, "model.init_stddev=0.2 data.seq_len=256 data.global_batch=1 ");
  const Outcome alone = Train(1, model, Packed(0, 0));
  for (const auto& [ranks, layout] : {std::pair{1, ""},
                                      {4, "parallel.context=4"},
                                      {2, "parallel.context=2 parallel.context_mode=ulysses"}}) {
    for (const auto& [length, filler] : {std::pair{70, 5}, {70, 6}, {129, 5}}) {
      SCOPED_TRACE(Cat(layout, " after ", length));
      ExpectSameTraining(
          Train(ranks, model + "data.mask_documents=true " + layout, Packed(length, filler)),
          alone);
    }
  }
  const Outcome unmasked = Train(1, model, Packed(70, 5));
  if (Everyone().is_root()) {
    EXPECT_GT(std::abs(unmasked.result.loss - alone.result.loss), 0.01);
  }
}

// Two blocks of a reference case's family, with random weights and no experts. Its norms have a
// large epsilon: under a strong decay a head's output is (q · k) v, whose norm turns a rounding
// error in a small q · k into a change of sign.
std::string RecurrentModel(const std::string& family, const Scratch& folder) {
  folder.Write("config.json",
               Must(ReadText("tests/reference/" + family + "/config.json", 1 << 20)));
  return Cat("model.from=", folder.path(), " model.linear_head_dim=16 model.init_stddev=0.2 ",
             family == "qwen3.5" ? "" : "model.dense_layers=2 ");
}
constexpr std::array kRecurrentFamilies = {"qwen3.5", "kimi-linear", "nemotron-h"};

// The lengths put the documents' border inside a chunk, a convolution's reach and a context rank's
// span.
TEST_P(RanksRecipe, ARecurrentMixerStartsAnewWithEachMaskedDocument) {
  for (const char* family : kRecurrentFamilies) {
    const Scratch folder;
    const std::string model =
        Cat(RecurrentModel(family, folder), "data.seq_len=256 data.global_batch=1 ");
    const Outcome alone = Train(1, model, Packed(0, 0));
    for (const auto& [ranks, layout, length] :
         {std::tuple{1, "", 70},
          {4, "parallel.context=4", 95},
          {2, "parallel.context=2 parallel.context_mode=ulysses", 126}}) {
      SCOPED_TRACE(Cat(family, " ", layout));
      ExpectSameTraining(
          Train(ranks, model + "data.mask_documents=true " + layout, Packed(length, 5)), alone);
    }
  }
}

// On CUDA these shapes take cuDNN or Hopper's kernels, with blocks in which queries see no key.
TEST_P(RanksRecipe, MaskedDocumentsInBf16) {
  const std::string model =
      "model.head_dim=64 model.init_stddev=0.1 data.seq_len=512 data.global_batch=2 "
      "data.micro_batch=2 "
      "data.mask_documents=true data.eos=0 ";
  const Outcome expected = Train(1, model);
  for (const char* layout : {"", "run.deterministic=true", "parallel.context_mode=ulysses"}) {
    SCOPED_TRACE(layout);
    ExpectSameTraining(Train(2, model + "run.precision=bf16 parallel.context=2 " + layout),
                       expected, 0.04);
  }
}

// On CUDA these shapes take the tensor cores, and a span's last chunk is not full. Wider
// weights would double bf16's own error.
TEST_P(RanksRecipe, RecurrentMixersInBf16) {
  for (const char* family : kRecurrentFamilies) {
    const Scratch folder;
    const std::string model = Cat(RecurrentModel(family, folder),
                                  "data.seq_len=400 data.global_batch=2 data.micro_batch=2 "
                                  "data.mask_documents=true data.eos=0 model.init_stddev=0.1 ");
    const Outcome expected = Train(1, model);
    for (const char* layout :
         {"parallel.context=2", "parallel.context=2 parallel.context_mode=ulysses",
          "parallel.tensor=2"}) {
      SCOPED_TRACE(Cat(family, " ", layout));
      ExpectSameTraining(Train(2, model + "run.precision=bf16 " + layout), expected, 0.03);
    }
  }
}

TEST_P(RanksRecipe, ThePaddingOfPackedDocumentsCountsAsAnIgnoredIdDoes) {
  const std::string model =
      "model.experts=4 model.capacity_factor=1 model.router_aux_loss_coef=1 data.ignore_ids=0 ";
  const auto padded_with = [](int32_t id) {
    return [=](Batch& batch) {
      for (size_t i = 0; i < batch.ids.size(); ++i) {
        if (i % 24 >= 15) std::tie(batch.ids[i], batch.targets[i]) = std::pair(id, -1);
      }
    };
  };
  ExpectSameTraining(Train(2, model + "parallel.context=2", padded_with(kPaddingId)),
                     Train(1, model, padded_with(0)));
}

TEST_P(RanksRecipe, AStepOfTheRampIsAStepOfThatBatch) {
  const std::string ramp = "data.ramp=[2,6] data.ramp_until=[1,2] ";
  for (const char* layout :
       {"parallel.pipeline=2 parallel.zero=3", "parallel.pipeline=2 parallel.schedule=zero-bubble",
        "parallel.tensor=2 parallel.zero=2 memory.offload=activations"}) {
    SCOPED_TRACE(layout);
    ExpectSameTraining(Train(4, ramp + layout), Train(1, "data.global_batch=2"));
    ExpectAsOneRankLater(ramp, 4, layout);
  }
  EXPECT_TRUE(Refused(SmallJob(ramp, 4), {"data.ramp has 2", "multiple"}));
  EXPECT_TRUE(
      Refused(SmallJob("data.ramp=24 data.ramp_until=1", 1), {"data.ramp has 24", "more than"}));
  EXPECT_TRUE(Refused(SmallJob("data.ramp=[2,6] data.ramp_until=[5,5]", 1), {"data.ramp_until"}));
  EXPECT_TRUE(Refused(SmallJob(ramp + "data.global_batch=0", 1), {"needs data.global_batch"}));
}

double SquaresOf(const std::vector<float>& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

TEST_P(RanksRecipe, LayerNormsAreThoseOfTheLayersTensors) {
  const Outcome got = Train(4, "log.layer_norms=true parallel.pipeline=2 parallel.zero=1");
  if (!Everyone().is_root() || IsSkipped()) return;
  std::vector<double> norms(4);
  for (const auto& [name, values] : got.gradients) {
    const int layer = name.starts_with("model.layers.") ? 1 + name[13] - '0' : 3;
    norms[name.starts_with("model.embed") ? 0 : layer] += SquaresOf(values);
  }
  for (double& norm : norms) norm = std::sqrt(norm);
  EXPECT_THAT(LayerNorms(got.result), testing::Pointwise(testing::DoubleNear(1e-6), norms));
}

// With tiny weights every logit is about 0.
TEST_P(RanksRecipe, TheInitialScaleAndTheZLoss) {
  const std::string model = "model.init_stddev=1e-4 ";
  const Outcome plain = Train(1, model);
  const Outcome pulled = Train(1, model + "model.z_loss_coef=0.5");
  if (!Everyone().is_root()) return;
  EXPECT_NEAR(std::sqrt(SquaresOf(plain.weights.at("model.embed_tokens.weight")) / (67 * 32)), 1e-4,
              1e-5);
  EXPECT_EQ(pulled.result.loss, plain.result.loss);
  EXPECT_NEAR(pulled.result.Scalar("output_z_loss"), std::pow(std::log(67), 2), 1e-3);
  EXPECT_GT(pulled.result.grad_norm, 1.1 * plain.result.grad_norm);
}

// The same weights, so the logits must give the loss that validation finds.
TEST_P(RanksRecipe, PredictionAgreesWithValidationAndKeepsNoTrainingState) {
  OnRanks(1, [&](const World& world) {
    const std::string words = Cat(kGpt2, "model.init_stddev=0.2 data.global_batch=1 ");
    const auto validator = Start(words + "data.seq_len=5 data.valid=synthetic", world);
    Job job = Must(SmallJob(words + "data.mask_documents=true", 1, GetParam()));
    job.purpose = Job::kPredict;
    const auto predictor = Must(Trainer::Create(job, *device_, world));
    ASSERT_TRUE(predictor->Initialize().ok());
    EXPECT_EQ(
        predictor->program().Bytes(Role::kGradients) + predictor->program().Bytes(Role::kOptimizer),
        0);

    const std::vector<int32_t> prompt = {3, 1, 4, 1, 5};
    std::vector<double> losses(67);
    for (int32_t id = 0; id < 67; ++id)
      losses[id] = validator->Evaluate({0, prompt, {-1, -1, -1, -1, id}}).sum;
    const auto likeliest = std::ranges::min_element(losses) - losses.begin();
    EXPECT_EQ(Continue(*predictor, prompt, {.tokens = 1, .temperature = 0}).back(), likeliest);
    EXPECT_EQ(Continue(*predictor, prompt, {.tokens = 1, .top_k = 1}).back(), likeliest);
    EXPECT_EQ(Continue(*predictor, prompt, {.tokens = 40}).size(), 45);
  });
}

}  // namespace
}  // namespace lockstep::test
