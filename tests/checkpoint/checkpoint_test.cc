#include "checkpoint/checkpoint.h"

#include <absl/strings/str_format.h>

#include <random>

#include "checkpoint/hdf5.h"
#include "checkpoint/inspect.h"
#include "checkpoint/pruner.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "tests/checkpoint/saving.h"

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
    return shelf_.PathOf(step);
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
  for (const std::string& path : {folder + "/" + kIndexName, folder + "/" + ShardName(0)}) {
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

TEST_P(Stored, SoIsAShardThatIsAnothersCutShortOrMissing) {
  const std::string folder = SaveStep(1);
  const std::string shard = folder + "/" + ShardName(0);
  fs::copy_file(SaveStep(2) + "/" + ShardName(0), shard, fs::copy_options::overwrite_existing);
  ExpectDamaged(folder, shard + " does not match");
  fs::resize_file(shard, 1000);
  ExpectDamaged(folder, shard + " has 1000 bytes");
  fs::remove(shard);
  ExpectDamaged(folder, shard + " is missing");
}

TEST_P(Stored, TheNewestAndTheMilestonesStay) {
  for (int step = 1; step <= 5; ++step) SaveStep(step, {.milestone = step == 2});
  ASSERT_TRUE(Must(Pruner::Open(shelf_, 2)).Prune(shelf_, {}).ok());
  EXPECT_THAT(Must(shelf_.Steps()), ElementsAre(5, 4, 2));
  EXPECT_EQ(std::distance(fs::directory_iterator(dir_ + "/checkpoints"), {}), 3);
  for (const std::string& path :
       {dir_, dir_ + "/checkpoints/", shelf_.PathOf(5), shelf_.PathOf(5) + "/index.h5"}) {
    EXPECT_EQ(Must(FindCheckpoint(path)), shelf_.PathOf(5));
  }
}

TEST(Index, ANewerFormatIsRefusedAndIsNoDamage) {
  const Scratch dir;
  const std::string path = dir.Path(kIndexName);
  ASSERT_TRUE(
      hdf5::Create(path, 512, [](hid_t file) { hdf5::WriteAttribute(file, "format", 2); }).ok());
  const File file = Must(File::Open(path, File::kWrite));
  const std::string seal =
      absl::StrFormat("lockstep checkpoint %016x\n", Checksum(Must(file.ReadAll()).substr(512)));
  ASSERT_TRUE(file.WriteAt(0, seal.data(), std::ssize(seal)).ok());
  EXPECT_TRUE(Refused(Checkpoint::Open(dir.path()), {"has format 2", "newer"}));
}

}  // namespace
}  // namespace lockstep::test
