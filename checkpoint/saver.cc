#include "checkpoint/saver.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/index.h"
#include "checkpoint/shard.h"
#include "core/device/cpu/host.h"
#include "core/stopwatch.h"
#include "dist/route.h"

namespace lockstep {

Saver::Saver(const State& state, Executor& executor, World world)
    : arrays_(ArraysOf(state)),
      slices_(OwnSlices(state)),
      executor_(executor),
      world_(std::move(world)) {}

bool Saver::HasRoomForCopy() {
  constexpr double kMostOfHostMemory = 0.8;
  if (copy_) return true;
  int64_t bytes = 1;
  for (const StateSlice& slice : slices_) bytes += slice.bytes();
  const double room = kMostOfHostMemory * static_cast<double>(cpu::AvailableMemory());
  if (static_cast<double>(world_.Host().Sum(bytes)) < room)
    copy_ = executor_.stream().device().AllocateOnHost(bytes);
  if (world_.Any(!copy_)) copy_ = nullptr;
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
  if (saved_.background) {
    auto* to = reinterpret_cast<float*>(copy_.get());
    for (const StateSlice& slice : slices_)
      slice.Download(executor_, std::exchange(to, to + slice.values.size()));
  }
  Launch(Phase::kShards, &Saver::WriteShard);
  saved_.stall_seconds = world_.Longest(stall.seconds());
  return OkStatus();
}

void Saver::Launch(Phase phase, Status (Saver::*work)()) {
  phase_ = phase;
  work_ = std::async(saved_.background ? std::launch::async : std::launch::deferred, [this, work] {
    const Stopwatch watch;
    Status status = (this->*work)();
    work_seconds_ = watch.seconds();
    return status;
  });
  if (!saved_.background) work_.wait();
}

StatusOr<std::optional<Saved>> Saver::Advance(bool wait) {
  while (phase_ != Phase::kIdle) {
    const bool busy = work_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    if (!wait && saved_.background && world_.Any(busy)) break;
    const Status status = world_.Agree(work_.get());
    const Phase done = std::exchange(phase_, Phase::kIdle);
    if (!status.ok()) {
      if (world_.is_root()) dir_.Sweep();
      return Within(
          Cat("the checkpoint of step ", saved_.step, " failed, and the earlier ones stay"),
          status);
    }
    saved_.write_seconds += world_.Longest(work_seconds_);
    if (done == Phase::kIndex) return saved_;
    const Stopwatch stall;
    if (done == Phase::kShards) {
      SendToCatalogWriters();
    } else {
      tables_ =
          RouteRows(world_, std::move(tables_), [](const CatalogTable& /*table*/) { return 0; });
    }
    saved_.write_seconds += world_.Longest(stall.seconds());
    done == Phase::kShards ? Launch(Phase::kCatalogs, &Saver::WriteOwnCatalog)
                           : Launch(Phase::kIndex, &Saver::Publish);
    saved_.stall_seconds += world_.Longest(stall.seconds());
  }
  return std::nullopt;
}

void Saver::SendToCatalogWriters() {
  saved_.bytes = world_.Sum(shards_.empty() ? 0 : shards_[0].bytes);
  blocks_ = RouteRows(world_, std::move(blocks_), [&](const Block& block) {
    return CatalogWriterOf(block.array, world_.size());
  });
  shards_ = RouteRows(world_, std::move(shards_), [&](const Shard& /*shard*/) {
    return CatalogWriterOf(std::ssize(arrays_), world_.size());
  });
}

Status Saver::WriteShard() {
  shards_.clear();
  blocks_.clear();
  tables_.clear();
  if (slices_.empty()) return OkStatus();
  std::vector<Block> blocks(slices_.size());
  std::ranges::transform(slices_, blocks.begin(),
                         [](const StateSlice& s) { return NewBlock(s.array, s.place()); });
  LS_ASSIGN(ShardWriter writer,
            ShardWriter::Create(dir_.DraftOf(saved_.step), world_.rank(), arrays_, blocks));
  auto* copy = reinterpret_cast<float*>(copy_.get());
  for (size_t i = 0; const StateSlice& slice : slices_) {
    const Block& block = writer.blocks()[i++];
    LS_TRY(saved_.background
               ? writer.Write(block, slice.Over(std::exchange(copy, copy + slice.values.size())))
               : WriteFromDevice(slice, block, writer));
  }
  LS_TRY(executor_.health());
  LS_ASSIGN(shards_.emplace_back(), writer.Close());
  blocks_ = writer.blocks();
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

Status Saver::WriteOwnCatalog() {
  if (blocks_.empty() && shards_.empty()) return OkStatus();
  LS_TRY(dir_.CheckOwned());
  LS_ASSIGN(tables_, WriteCatalog(dir_.DraftOf(saved_.step), world_.rank(), arrays_,
                                  std::move(blocks_), std::move(shards_)));
  return OkStatus();
}

Status Saver::Publish() {
  if (!world_.is_root()) return OkStatus();
  LS_TRY(dir_.CheckOwned());
  manifest_.arrays = arrays_;
  LS_TRY(WriteIndex(dir_.DraftOf(saved_.step), manifest_, std::move(tables_)));
  return dir_.Publish(saved_.step, options_.milestone);
}

}  // namespace lockstep
