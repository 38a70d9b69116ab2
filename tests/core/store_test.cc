#include "core/device/store.h"

#include <random>

#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace lockstep::test {
namespace {

using StoreOnDisk = OnDevice;
LS_ON_BOTH_DEVICES(StoreOnDisk);

TEST_P(StoreOnDisk, KeepsRunsOfAnySizeAndAlignment) {
  constexpr int64_t kBytes = 40 << 20;  // more than one piece
  const Scratch folder;
  const auto store = Must(Store::OnDisk(*device_, kBytes, folder.path()));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  const Memory memory = device_->Allocate(kBytes);
  const auto stream = device_->NewStream(Device::Purpose::kFetch);
  std::mt19937 random(1);
  std::string expected(kBytes, 0);
  for (const auto& [offset, bytes] :
       {std::pair<int64_t, int64_t>{100, kBytes - 200}, {4096, 8192}, {5000, 10}, {8000, 70000}}) {
    for (int64_t i = offset; i < offset + bytes; i += 61) expected[i] = static_cast<char>(random());
    stream->Upload(memory.get(), &expected[offset], bytes);
    store->Put(offset, memory.get(), bytes, *stream);
  }
  std::string got(kBytes, 1);
  store->Fetch(1, memory.get(), kBytes - 1, *stream);
  stream->Download(&got[1], memory.get(), kBytes - 1);
  store->Read(0, got.data(), 1);
  EXPECT_TRUE(got == expected);
  store->Clear();
  store->Read(0, got.data(), kBytes);
  EXPECT_TRUE(got == std::string(kBytes, 0));
  EXPECT_TRUE(store->health().ok());
}

}  // namespace
}  // namespace lockstep::test
