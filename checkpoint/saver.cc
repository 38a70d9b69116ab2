#include "checkpoint/saver.h"

#include <cstring>

#include "checkpoint/checkpoint.h"
#include "checkpoint/index.h"
#include "checkpoint/shard.h"
#include "core/device/cpu/host.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

constexpr double kMostOfHostMemory = 0.8;

template <class T>
void Put(const T& value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
T Take(std::string_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

}  // namespace

Saver::Saver(const State& state, Executor& executor, World world)
    : arrays_(ArraysOf(state)),
      parcels_(OwnSlices(state)),
      executor_(executor),
      world_(std::move(world)) {}

bool Saver::HasRoomForCopy() {
  if (copy_) return true;
  int64_t bytes = 1;
  for (const StateSlice& slice : parcels_) bytes += slice.bytes();
  const double room = kMostOfHostMemory * static_cast<double>(cpu::AvailableMemory());
  if (static_cast<double>(world_.Host().Sum(bytes)) < room)
    copy_ = executor_.stream().device().AllocateOnHost(bytes);
  if (world_.Sum(copy_ ? 0 : 1) > 0) copy_ = nullptr;
  return copy_ != nullptr;
}

Status Saver::Start(CheckpointDir dir, Manifest manifest, const SaveOptions& options) {
  LS_CHECK(phase_ == Phase::kIdle);
  const Stopwatch stall;
  dir_ = std::move(dir);
  manifest_ = std::move(manifest);
  options_ = options;
  saved_ = {.step = manifest_.progress.step, .background = options.background && HasRoomForCopy()};
  LS_TRY(world_.OnRoot([&] { return dir_.StartDraft(saved_.step); }));
  phase_ = Phase::kWriting;
  if (saved_.background) {
    auto* to = reinterpret_cast<float*>(copy_.get());
    for (const StateSlice& slice : parcels_)
      slice.Download(executor_, std::exchange(to, to + slice.values.size()));
  }
  work_ = std::async(saved_.background ? std::launch::async : std::launch::deferred,
                     &Saver::WriteShard, this);
  if (!saved_.background) work_.wait();
  saved_.stall_seconds = world_.Longest(stall.seconds());
  return OkStatus();
}

StatusOr<std::optional<Saved>> Saver::Advance(bool wait) {
  while (phase_ != Phase::kIdle) {
    const bool busy =
        work_.valid() && work_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    if (!wait && saved_.background && world_.Sum(busy ? 1 : 0) > 0) break;
    const Status status = world_.Agree(work_.valid() ? work_.get() : OkStatus());
    const Phase done = std::exchange(phase_, Phase::kIdle);
    if (!status.ok()) {
      if (world_.is_root()) dir_.Sweep();
      return Within(
          Cat("the checkpoint of step ", saved_.step, " failed, and the earlier ones stay"),
          status);
    }
    if (done == Phase::kPublishing) return saved_;
    saved_.write_seconds = world_.Longest(saved_.write_seconds);
    std::vector<std::string> tables = world_.Gather(table_);
    if (world_.is_root())
      work_ = std::async(std::launch::async, &Saver::Publish, this, std::move(tables));
    phase_ = Phase::kPublishing;
  }
  return std::nullopt;
}

Status Saver::WriteShard() {
  const Stopwatch watch;
  table_.clear();
  if (parcels_.empty()) return OkStatus();
  std::vector<Block> blocks(parcels_.size());
  std::ranges::transform(parcels_, blocks.begin(),
                         [](const StateSlice& p) { return NewBlock(p.array, p.place()); });
  LS_ASSIGN(ShardWriter writer,
            ShardWriter::Create(dir_.DraftOf(saved_.step), world_.rank(), arrays_, blocks));
  auto* copy = reinterpret_cast<float*>(copy_.get());
  for (size_t i = 0; const StateSlice& slice : parcels_) {
    const Block& block = writer.blocks()[i++];
    LS_TRY(saved_.background
               ? writer.Write(block, slice.Over(std::exchange(copy, copy + slice.values.size())))
               : WriteFromDevice(slice, block, writer));
  }
  LS_TRY(executor_.health());
  LS_ASSIGN(const Shard shard, writer.Close());
  Put(shard, table_);
  for (const Block& block : writer.blocks()) Put(block, table_);
  saved_.write_seconds = watch.seconds();
  return OkStatus();
}

Status Saver::WriteFromDevice(const StateSlice& slice, const Block& block, ShardWriter& writer) {
  const int64_t rows = RoundUp(CeilDiv(kBandSize / 8, slice.values.cols),
                               slice.transposed ? block.tile_cols : block.tile_rows);
  std::vector<float> values;
  for (int64_t row = 0; row < slice.values.rows; row += rows) {
    const StateSlice band = slice.Rows(row, std::min(rows, slice.values.rows - row));
    values.resize(band.values.size());
    band.Download(executor_, values.data());
    LS_TRY(writer.Write(block, band.Over(values.data())));
  }
  return OkStatus();
}

Status Saver::Publish(const std::vector<std::string>& tables) {
  LS_TRY(dir_.CheckOwned());
  manifest_.arrays = arrays_;
  for (std::string_view table : tables) {
    if (table.empty()) continue;
    saved_.bytes += manifest_.shards.emplace_back(Take<Shard>(table)).bytes;
    while (!table.empty()) manifest_.blocks.push_back(Take<Block>(table));
  }
  LS_TRY(WriteIndex(dir_.DraftOf(saved_.step) + "/" + kIndexName, manifest_));
  return dir_.Publish(saved_.step, options_.milestone);
}

}  // namespace lockstep
