#include "checkpoint/checkpoint.h"

#include <absl/strings/str_format.h>

#include <random>

#include "checkpoint/hdf5.h"
#include "checkpoint/inspect.h"
#include "checkpoint/pruner.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "tests/checkpoint/saving.h"
#include "train/history/past.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class Stored : public Saving {
 protected:
  std::string SaveStep(int64_t step, const SaveOptions& options = {}) {
    const auto trainer =
        Start(Cat("model.layers=1 model.hidden=8 model.ffn=8 run.seed=", step), Everyone());
    Save(*trainer, Everyone(), step, options);
    return checkpoints_.PathOf(step);
  }

  static void ExpectDamaged(const std::string& folder, const std::string& file) {
    const Status status = InspectCheckpoint(folder, {}).status();
    EXPECT_TRUE(absl::IsDataLoss(status)) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr(file));
  }
};
INSTANTIATE_TEST_SUITE_P(, Stored, testing::Values(DeviceKind::kCpu));

TEST_P(Stored, AnyChangedByteIsFoundAndItsFileNamed) {
  const std::string folder = SaveStep(1);
  std::mt19937 random(0);
  for (const std::string& name : {std::string(kIndexName), CatalogName(0), ShardName(0)}) {
    const std::string path = Cat(folder, "/", name);
    const File file = Must(File::Open(path, File::kWrite));
    const std::string bytes = Must(file.ReadAll());
    for (size_t at = 0; at < bytes.size(); at += 1 + random() % 200) {
      SCOPED_TRACE(at);
      const char changed = static_cast<char>(bytes[at] ^ 1 << random() % 8);
      ASSERT_TRUE(file.WriteAt(at, &changed, 1).ok());
      ExpectDamaged(folder, path);
      ASSERT_TRUE(file.WriteAt(at, &bytes[at], 1).ok());
    }
  }
  EXPECT_TRUE(InspectCheckpoint(folder, {}).ok());
}

TEST_P(Stored, AFileThatIsAnothersCutShortOrMissingIsNamed) {
  const std::string other = SaveStep(1);
  for (int step = 2; const std::string& name : {ShardName(0), CatalogName(0)}) {
    const std::string folder = SaveStep(step++);
    const std::string path = Cat(folder, "/", name);
    fs::copy_file(Cat(other, "/", name), path, fs::copy_options::overwrite_existing);
    ExpectDamaged(folder, path + " does not match");
    fs::resize_file(path, 1000);
    ExpectDamaged(folder, path + " has 1000 bytes");
    fs::remove(path);
    ExpectDamaged(folder, path + " is missing");
  }
}

TEST_P(Stored, TheNewestAndTheMilestonesStay) {
  for (int step = 1; step <= 5; ++step) SaveStep(step, {.milestone = step == 2});
  ASSERT_TRUE(Must(Pruner::Open(checkpoints_, 2)).Prune(checkpoints_, {}).ok());
  EXPECT_THAT(Must(checkpoints_.Steps()), ElementsAre(5, 4, 2));
  EXPECT_EQ(std::distance(fs::directory_iterator(dir_ + "/checkpoints"), {}), 3);
  for (const std::string& path : {dir_, dir_ + "/checkpoints/", checkpoints_.PathOf(5),
                                  checkpoints_.PathOf(5) + "/index.h5"}) {
    EXPECT_EQ(Must(FindCheckpoint(path)), checkpoints_.PathOf(5));
  }
}

// The source's run has since saved again, and here with another model.
TEST(StartingPoint, OfABranchIsTheSourceThatItRemembers) {
  const Scratch source;
  const Scratch branch;
  fs::copy("tests/checkpoint/format-2", source.path(), fs::copy_options::recursive);
  fs::copy("tests/checkpoint/history-1/run/checkpoints", source.Path("checkpoints"),
           fs::copy_options::recursive);
  const Settings settings = {.run = {.dir = branch.path()}, .checkpoint = {.from = source.path()}};
  EXPECT_THAT(FilesOfStartingPoint(settings)["config.json"], HasSubstr("llama"));

  RunHistory history = *Must(RunHistory::Read(source.path()));
  const std::string first = CheckpointDir(source.path()).PathOf(2);
  history.origin = {
      .from = source.path(), .checkpoint = first, .checkpoint_id = CheckpointId(first)};
  history.saves = {};
  ASSERT_EQ(history.Write(branch.path()), OkStatus());
  EXPECT_THAT(FilesOfStartingPoint(settings)["config.json"], HasSubstr("gpt2"));
}

TEST(Index, ANewerFormatIsRefusedAndIsNoDamage) {
  const Scratch dir;
  const std::string path = dir.Path(kIndexName);
  ASSERT_TRUE(
      hdf5::Create(path, 512, [](hid_t file) { hdf5::WriteAttribute(file, "format", 3); }).ok());
  const File file = Must(File::Open(path, File::kWrite));
  const std::string seal =
      absl::StrFormat("lockstep checkpoint %016x\n", Checksum(Must(file.ReadAll()).substr(512)));
  ASSERT_TRUE(file.WriteAt(0, seal.data(), std::ssize(seal)).ok());
  EXPECT_TRUE(Refused(Checkpoint::Open(dir.path()), {"has format 3", "newer"}));
}

}  // namespace
}  // namespace lockstep::test
