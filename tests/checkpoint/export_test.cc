#include "checkpoint/export.h"

#include <cmath>

#include "checkpoint/checkpoint.h"
#include "checkpoint/restore.h"
#include "core/io/disk.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_weights.h"
#include "tests/checkpoint/saving.h"
#include "train/history/past.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

constexpr const char* kSmall = "model.layers=1 model.hidden=8 model.ffn=8 ";

class Exported : public Saving {
 protected:
  void SaveStep(int64_t step, const std::string& words = "") {
    Save(*Start(kSmall + words, Everyone()), Everyone(), step);
  }

  // With this value first in the embedding.
  void SaveWith(int64_t step, float value) {
    const auto trainer = Start(kSmall, Everyone());
    const auto rect = std::ranges::find(trainer->state().rects, 0, &ShardRect::tensor);
    trainer->executor().Upload(rect->state.masters.Flat().Rows(0, 1), &value);
    Save(*trainer, Everyone(), step);
  }

  std::string out_ = own_dir_.Path("out");
};
INSTANTIATE_TEST_SUITE_P(, Exported, testing::Values(DeviceKind::kCpu));

TEST_P(Exported, HarmsNoModelAndLeavesNothingIfItFails) {
  SaveStep(1);
  ASSERT_TRUE(Export(dir_, out_, {}).ok());
  EXPECT_TRUE(Refused(Export(dir_, out_, {}), {"already holds config.json"}));
  const std::string shard = checkpoints_.PathOf(1) + "/" + ShardName(0);
  const File file = Must(File::Open(shard, File::kWrite));
  const Shard listed = Must(Checkpoint::Open(checkpoints_.PathOf(1))).shards()[0];
  Extent tiles;
  ASSERT_TRUE(file.ReadAt(listed.extents_offset, &tiles, sizeof tiles).ok());
  ASSERT_TRUE(file.WriteAt(tiles.offset, "junk", 4).ok());
  EXPECT_TRUE(absl::IsDataLoss(Export(dir_, out_ + "2", {}).status()));
  EXPECT_FALSE(Exists(out_ + "2"));
}

TEST_P(Exported, FilesThatWouldLoadWithItAreRefusedAndKept) {
  SaveStep(1);
  std::filesystem::create_directories(out_ + "/additional_chat_templates");
  own_dir_.Write("out/README.md", "mine");
  for (const std::string name :
       {"tokenizer.json", "generation_config.json", "model.safetensors", "adapter_config.json",
        "model-00002-of-00002.safetensors", "additional_chat_templates/tools.jinja"}) {
    const std::string path = own_dir_.Write("out/" + name, "mine");
    EXPECT_TRUE(Refused(Export(dir_, out_, {}), {"already holds " + name}));
    EXPECT_TRUE(std::filesystem::remove(path));
  }
  const std::string empty = own_dir_.Write("out/tokenizer.json", "");
  ASSERT_TRUE(Export(dir_, out_, {}).ok());
  EXPECT_FALSE(Exists(empty));
  EXPECT_TRUE(Exists(out_ + "/README.md"));
}

TEST_P(Exported, ValuesThatTheTypeCannotHoldAreRefused) {
  const std::string name = "model.embed_tokens.weight";
  SaveWith(1, 65520);
  EXPECT_TRUE(Refused(Export(dir_, out_, {StoredTensor::kF16}), {name, "65520", "float16"}));
  EXPECT_TRUE(Export(dir_, out_ + "-bf16", {StoredTensor::kBf16}).ok());
  SaveWith(2, 65519);
  EXPECT_TRUE(Export(dir_, out_ + "-fp16", {StoredTensor::kF16}).ok());
  SaveWith(3, NAN);
  EXPECT_TRUE(Refused(Export(dir_, out_, {}), {name, "not finite"}));
  EXPECT_FALSE(Exists(out_));
}

TEST_P(Exported, ARoutersBiasStaysInF32) {
  SaveStep(1, "model.experts=3 model.router_bias=true");
  ASSERT_TRUE(Export(dir_, out_, {StoredTensor::kBf16}).ok());
  std::vector<std::string> wide;
  for (const auto& [name, tensor] : Must(ReadWeights(out_))) {
    if (tensor.type == StoredTensor::kF32) wide.push_back(name);
  }
  EXPECT_THAT(wide, ElementsAre(testing::EndsWith("gate.e_score_correction_bias")));
}

// As release 0.1.0 saved every model with one expert for each token.
TEST_P(Exported, SavedWeightsKeepTheRoutingThatTheyWereTrainedWith) {
  const Job job = Must(SmallJob(Cat(kSmall, "model.experts=4 model.top_k=1 run.dir=", dir_), 1));
  ASSERT_FALSE(job.model.routers[0].options.normalize);
  Job earlier = job;
  const char* mixtral = R"({"model_type": "mixtral", "num_experts_per_tok": 1})";
  earlier.model = WithRoutingOf(Must(ParseHuggingFaceConfig(mixtral, "")), job.model);
  const auto trainer = Must(Trainer::Create(earlier, *device_, Everyone()));
  ASSERT_TRUE(trainer->Initialize().ok());
  Save(*trainer, Everyone(), 1);
  Model model = job.model;
  KeepSavedRouting([&] { return FilesOfStartingPoint(job.settings); }, Everyone(), model);
  EXPECT_TRUE(model.routers[0].options.normalize);
  EXPECT_TRUE(CheckSameModel(Must(Checkpoint::Open(checkpoints_.PathOf(1))), model, false).ok());
  ASSERT_TRUE(Export(dir_, out_, {}).ok());
  EXPECT_THAT(CompareModels(Must(ResolveModel({.from = out_, .top_k = 1})), model).all,
              ElementsAre());
}

TEST(Export, HalvesRoundToTheNearest) {
  const Scratch dir;
  std::vector<float> values = {-1.5F,    1 + 0x1p-11F, 1 + 0x3p-11F, 2 - 0x1p-12F,
                               0x1p-24F, 0x1p-26F,     65519,        65520};
  SafetensorsWriter writer(dir.Path("x"), {{"x", {std::ssize(values)}, StoredTensor::kF16}});
  writer.Append(values, StoredTensor::kF16);
  EXPECT_FALSE(Exists(dir.Path("x")));
  ASSERT_TRUE(writer.Close().ok());
  Must(ReadSafetensors(dir.Path("x"))).at("x").Read(0, 1, values);
  EXPECT_THAT(values, ElementsAre(-1.5F, 1, 1 + 0x1p-9F, 2, 0x1p-24F, 0, 65504, INFINITY));
}

}  // namespace
}  // namespace lockstep::test
