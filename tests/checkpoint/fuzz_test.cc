#include <absl/strings/str_format.h>

#include "checkpoint/catalog.h"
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
  static void Overwrite(hid_t file, const char* name, const void* values) {
    hdf5::Check(H5Dwrite(hdf5::Id(H5Dopen2(file, name, H5P_DEFAULT)), H5T_NATIVE_INT64, H5S_ALL,
                         H5S_ALL, H5P_DEFAULT, values));
  }

  void ChangeTable(hid_t file, const char* name) {
    std::string table = hdf5::ReadDataset(file, name, H5T_NATIVE_INT64);
    table.replace(8 * Below(std::ssize(table) / 8), 8, Bytes<int64_t>({Edge()}));
    Overwrite(file, name, table.data());
  }

  // Changes a table's one page, and mends the checksums above it. With `nested`, the change is
  // in a new page above that one.
  void ChangePage(hid_t index, std::string catalog, bool nested) {
    auto tables = hdf5::ReadTable<CatalogTable>(index, "tables");
    const bool of_shards = Below(3) == 0;
    CatalogTable& table = of_shards ? tables.back() : tables[Below(std::ssize(tables) - 1)];
    CatalogPage& root = table.root;
    int64_t bytes = root.rows * static_cast<int64_t>(of_shards ? sizeof(Shard) : sizeof(Block));
    if (nested) {
      const int64_t end = std::ssize(catalog) - table.catalog.pages_offset;
      catalog += BytesOfRows<CatalogPage>({&root, 1});
      root = {.bounds = root.bounds, .height = 1, .offset = end, .rows = 1};
      bytes = sizeof root;
    }
    const int64_t start = table.catalog.pages_offset + root.offset;
    catalog.replace(start + 8 * Below(bytes / 8), 8, Bytes<int64_t>({Edge()}));
    root.checksum = Checksum(catalog.substr(start, bytes));
    for (CatalogTable& each : tables) {
      each.catalog.bytes = std::ssize(catalog);
      each.catalog.checksum = Checksum(catalog);
    }
    dir_.Write(CatalogName(0), catalog);
    Overwrite(index, "tables", tables.data());
  }

  void ChangeText(hid_t file, const char* name) {
    const std::string text = MutatedText(hdf5::TextAttribute(file, name));
    hdf5::Check(H5Adelete(file, name));
    hdf5::WriteAttribute(file, name, text);
  }

  std::string Resealed(const std::string& original, const std::function<void(hid_t)>& change) {
    const std::string path = dir_.Write("draft.h5", original);
    change(hdf5::Id(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)));
    std::string bytes = BytesOf(path);
    const std::string seal =
        absl::StrFormat("lockstep checkpoint %016x", Checksum(std::string_view(bytes).substr(512)));
    return bytes.replace(0, seal.size(), seal);
  }

  Status InspectChanged(const std::string& index, const std::function<void(hid_t)>& change) {
    dir_.Write(kIndexName, Below(10) == 0 ? Mutated(index) : Resealed(index, change));
    return InspectCheckpoint(dir_.path(), {}).status();
  }
};

TEST_F(FuzzIndex, OfFormat1) {
  std::filesystem::copy("tests/checkpoint/format-1/checkpoints/step-00000002", dir_.path());
  const std::string index = BytesOf(dir_.Path(kIndexName));
  Repeat(300, [&] {
    return InspectChanged(index, [&](hid_t file) {
      const int64_t which = Below(4);
      which == 0 ? ChangeText(file, "arrays") : ChangeTable(file, which == 1 ? "shards" : "blocks");
    });
  });
}

TEST_F(FuzzIndex, OfFormat2AndItsCatalog) {
  std::filesystem::copy("tests/checkpoint/format-2/checkpoints/step-00000002", dir_.path());
  const std::string index = BytesOf(dir_.Path(kIndexName));
  const std::string catalog = BytesOf(dir_.Path(CatalogName(0)));
  Repeat(600, [&] {
    dir_.Write(CatalogName(0), catalog);
    return InspectChanged(index, [&](hid_t file) {
      const int64_t which = Below(8);
      if (which < 3) return ChangeText(file, which == 0 ? "cursors" : "arrays");
      which < 5 ? ChangeTable(file, "tables") : ChangePage(file, catalog, /*nested=*/which == 5);
    });
  });
}

}  // namespace
}  // namespace lockstep::test
