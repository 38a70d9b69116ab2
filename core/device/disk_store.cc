#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>

#include "core/device/store.h"
#include "core/io/direct_io.h"

namespace lockstep {
namespace {

constexpr int64_t kPieceBytes = 32 << 20;
constexpr int64_t kBounceBytes = kPieceBytes + kStoreAlignment;

class DiskStore : public Store {
 public:
  DiskStore(File file, int64_t bytes, Memory bounce)
      : file_(std::move(file)),
        bytes_(bytes),
        bounce_(std::move(bounce)),
        reader_(file_),
        writer_(file_) {}

  void Fetch(int64_t offset, std::byte* to, int64_t bytes, Stream& stream) override {
    ForPieces(offset, bytes, bounce_.get(), [&](int64_t at, std::byte* bounce, int64_t count) {
      stream.Enqueue(
          [=, this] { Note(reader_.Move(/*writes=*/false, offset + at, bounce, count)); });
      stream.Copy(to + at, bounce, count);
    });
  }
  void Put(int64_t offset, const std::byte* from, int64_t bytes, Stream& stream) override {
    ForPieces(offset, bytes, bounce_.get() + kBounceBytes,
              [&](int64_t at, std::byte* bounce, int64_t count) {
                stream.Copy(bounce, from + at, count);
                stream.Enqueue(
                    [=, this] { Note(writer_.Move(/*writes=*/true, offset + at, bounce, count)); });
              });
  }
  void Read(int64_t offset, void* to, int64_t bytes) override {
    Note(file_.ReadAt(offset, to, bytes));
  }
  void Write(int64_t offset, const void* from, int64_t bytes) override {
    Note(file_.WriteAt(offset, from, bytes));
  }
  void Clear() override { Note(Reserve()); }
  std::byte* address() const override { return nullptr; }
  Status health() const override {
    const std::scoped_lock lock(mutex_);
    return health_;
  }

  Status Reserve() const {
    const int error = ftruncate(file_.descriptor(), 0) == 0
                          ? posix_fallocate(file_.descriptor(), 0, bytes_)
                          : errno;
    if (error == 0) return OkStatus();
    return BadInput("cannot take ", HumanBytes(bytes_), " for ", file_.path(), ": ",
                    std::strerror(error));
  }

 private:
  template <class Body>
  static void ForPieces(int64_t offset, int64_t bytes, std::byte* bounce, const Body& body) {
    for (int64_t at = 0; at < bytes; at += kPieceBytes)
      body(at, bounce + offset % kStoreAlignment, std::min(kPieceBytes, bytes - at));
  }

  void Note(const Status& status) {
    const std::scoped_lock lock(mutex_);
    if (!status.ok()) health_.Update(Failure("memory.offload_dir: ", status.message()));
  }

  File file_;
  int64_t bytes_;
  Memory bounce_;  // one for each direction
  DirectIo reader_;
  DirectIo writer_;
  mutable std::mutex mutex_;
  Status health_;
};

}  // namespace

StatusOr<std::unique_ptr<Store>> Store::OnDisk(Device& device, int64_t bytes,
                                               const std::string& dir) {
  std::error_code ignored;
  std::filesystem::create_directories(dir, ignored);
  // A store's file has a name only until it is open, so one that is listed was left by a kill, or
  // can do without it.
  constexpr std::string_view kName = "lockstep-offload-XXXXXX";
  for (const auto& entry : std::filesystem::directory_iterator(dir, ignored)) {
    const std::string name = entry.path().filename();
    if (name.size() == kName.size() && name.starts_with(kName.substr(0, kName.find('X'))) &&
        entry.file_size(ignored) == 0)
      unlink(entry.path().c_str());
  }
  std::string path = Cat(dir, "/", kName);
  const int made = mkstemp(path.data());
  if (made < 0)
    return BadInput("memory.offload_dir: cannot write in ", dir, ": ", std::strerror(errno));
  close(made);
  StatusOr<File> file = File::Open(path, File::kWrite);
  unlink(path.c_str());
  LS_TRY(Within("memory.offload_dir", file.status()));
  Memory bounce = device.AllocateOnHost(2 * kBounceBytes);
  if (!bounce) return Failure("memory.offload_dir: there is no host memory for its buffers");
  auto store = std::make_unique<DiskStore>(*std::move(file), bytes, std::move(bounce));
  LS_TRY(Within("memory.offload_dir", store->Reserve()));
  return store;
}

}  // namespace lockstep
