#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core/device/store.h"
#include "core/status.h"
#include "graph/program.h"
#include "graph/tail.h"
#include "runtime/connections.h"
#include "runtime/cuda_graphs.h"
#include "runtime/flight_recorder.h"

namespace lockstep {

// Runs a Program on a device. The Program and the Device must outlive it.
class Executor {
 public:
  // Hooks are called around the issue of each instruction, with its stream. Either may be null.
  struct Hooks {
    std::function<void(const Instruction&, Stream&)> before;
    std::function<void(const Instruction&, Stream&)> after;
  };
  using Observation = std::shared_ptr<const Hooks>;

  // Checks the ranks' Programs against each other, connects its groups, and takes all the memory
  // that this one needs. Collective.
  static StatusOr<std::unique_ptr<Executor>> Create(
      const Program& program, Device& device, const World& world,
      std::shared_ptr<Connections> connections = nullptr);
  // Takes the memory, and trusts that the connections are all that the Program needs. Collective.
  static StatusOr<std::unique_ptr<Executor>> Over(std::shared_ptr<Connections> connections,
                                                  const Program& program, Device& device,
                                                  const World& world);

  ~Executor();

  // Issues the routine. Later work on stream() follows all of it.
  void Run(const Routine& routine);
  // Issues the routine and leaves its communications running, unless it is observed. The next
  // routine waits for each only where it meets their buffers, and all else waits for them all.
  void Start(const Routine& routine);

  // The bytes sent since the last call.
  Traffic TakeTraffic() { return connections_->TakeTraffic(); }

  Stream& stream() {
    Await(tail_.TakeAll());
    return *compute_;
  }
  // Memory that holds nothing between routines.
  std::span<std::byte> Idle() const {
    return {arena_.get() + program_.lasting_bytes, arena_.get() + program_.arena_bytes};
  }
  bool IsOffloaded(const Tensor& tensor) const { return program_.buffers.IsOffloaded(tensor); }
  // Fills in the view's address.
  Tensor Bind(Tensor tensor) const;
  // Upload, Download and WithRows also take offloaded tensors. WithRows, for use between routines,
  // calls body(rows with their address, first row) on runs of rows that are on the device.
  void Upload(const Tensor& to, const void* from);
  void Download(void* to, const Tensor& from);
  void WithRows(const Tensor& tensor, bool writes,
                const std::function<void(const Tensor&, int64_t)>& body);

  // Zeroes all lasting memory, as at the start.
  void Clear();
  // The offload store's status. After an error, the state must be neither used nor saved.
  Status health() const { return store_ ? store_->health() : OkStatus(); }

  // The hooks are called, after those of earlier observers, while the result is kept.
  [[nodiscard]] Observation Observe(Hooks hooks);
  // Where this rank is, and whether its connections hold. Any thread may ask.
  FlightRecord Whereabouts();

 private:
  Executor(const Program& program, Device& device, std::shared_ptr<Connections> connections,
           Memory arena, std::unique_ptr<Store> store, int host_threads);
  void Issue(const Routine& routine);
  // Makes the compute stream wait for these communications of the routine that was started.
  void Await(const std::vector<int>& positions);
  void Launch(const Instruction& kernel);
  // Blocks the host until the downloads that the instruction uses have arrived.
  void AwaitDownloads(const Instruction& instruction);
  void Communicate(const Instruction& instruction, Stream& stream) const;
  void RunLocally(const Instruction& instruction, Stream& stream) const;
  int64_t StoreOffset(const Tensor& t) const {
    return program_.buffers[t.buffer].offset + t.offset;
  }
  std::vector<Transfer> TransfersOf(const Instruction& instruction) const;

  const Program& program_;
  Device& device_;
  std::shared_ptr<Connections> connections_;
  Memory arena_;
  std::unique_ptr<Store> store_;  // null if nothing is offloaded
  int host_threads_;              // of the kernels that update on the host
  Memory counts_;
  std::vector<std::byte*> addresses_;  // by buffer
  std::shared_ptr<Stream> compute_;
  std::array<std::shared_ptr<Stream>, kGroups> streams_;  // of the groups in use
  CudaGraphs graphs_;
  std::unique_ptr<Event> handover_;
  std::map<int, std::unique_ptr<Event>> downloads_;  // on their way, by the buffer that they fill
  FlightRecorder recorder_;
  const Routine* started_ = nullptr;
  Tail tail_;  // what is left of it
  std::vector<std::weak_ptr<const Hooks>> observers_;
};

}  // namespace lockstep
