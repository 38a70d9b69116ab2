#include <absl/strings/str_format.h>

#include "checkpoint/hdf5.h"
#include "checkpoint/inspect.h"
#include "core/hash.h"
#include "core/io/disk.h"
#include "model/hf/safetensors.h"
#include "tests/support/fuzzing.h"

namespace lockstep::test {
namespace {

std::string BytesOf(const std::string& path) {
  return Must(Must(File::Open(path, File::kRead)).ReadAll());
}

Status ReadEveryTensor(const std::string& path) {
  LS_ASSIGN(const StoredTensors tensors, ReadSafetensors(path));
  for (const auto& [name, tensor] : tensors) {
    if (tensor.type == StoredTensor::kOther) continue;
    EXPECT_THAT(tensor.shape, testing::Each(testing::Ge(0)));
    uint64_t size = 1;
    for (const int64_t extent : tensor.shape) size *= extent;
    std::vector<float> values(size);
    tensor.Read(0, 1, values);
  }
  return OkStatus();
}

TEST_F(Fuzz, Safetensors) {
  const std::string header = R"({"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]},)"
                             R"("b":{"dtype":"BF16","shape":[1,4],"data_offsets":[8,16]}})";
  const auto file_of = [](const std::string& text) {
    return Bytes<uint64_t>({text.size()}) + text + std::string(16, 1);
  };
  Repeat(3000, [&] {
    return ReadEveryTensor(
        dir_.Write("a", Below(4) == 0 ? Mutated(file_of(header)) : file_of(MutatedText(header))));
  });
}

// The checksum keeps chance damage from the parser, so most attempts change what HDF5 hands it, and
// seal the file again.
class FuzzIndex : public Fuzz {
 protected:
  void ChangeTable(hid_t file, const char* name) {
    std::string table = hdf5::ReadDataset(file, name, H5T_NATIVE_INT64);
    table.replace(8 * Below(std::ssize(table) / 8), 8, Bytes<int64_t>({Edge()}));
    hdf5::Check(H5Dwrite(hdf5::Id(H5Dopen2(file, name, H5P_DEFAULT)), H5T_NATIVE_INT64, H5S_ALL,
                         H5S_ALL, H5P_DEFAULT, table.data()));
  }

  void ChangeText(hid_t file, const char* name) {
    const std::string text = MutatedText(hdf5::TextAttribute(file, name));
    hdf5::Check(H5Adelete(file, name));
    hdf5::WriteAttribute(file, name, text);
  }

  std::string Resealed(const std::string& original) {
    const std::string path = dir_.Write("draft.h5", original);
    {
      const hdf5::Id file = H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
      const int64_t which = Below(8);
      if (which < 3) ChangeTable(file, which == 0 ? "shards" : "blocks");
      if (which >= 3) ChangeText(file, which == 3 ? "cursors" : "arrays");
    }
    std::string bytes = BytesOf(path);
    const std::string seal =
        absl::StrFormat("lockstep checkpoint %016x", Checksum(std::string_view(bytes).substr(512)));
    return bytes.replace(0, seal.size(), seal);
  }
};

TEST_F(FuzzIndex, OfACheckpoint) {
  std::filesystem::copy("tests/checkpoint/format-1/checkpoints/step-00000002", dir_.path());
  const std::string original = BytesOf(dir_.Path("index.h5"));
  Repeat(1000, [&] {
    dir_.Write("index.h5", Below(10) == 0 ? Mutated(original) : Resealed(original));
    return InspectCheckpoint(dir_.path(), {}).status();
  });
}

}  // namespace
}  // namespace lockstep::test
