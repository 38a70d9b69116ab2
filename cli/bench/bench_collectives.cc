#include "cli/bench/bench.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "core/device/cpu/host.h"
#include "core/json.h"
#include "core/log.h"
#include "core/stopwatch.h"
#include "dist/cluster.h"
#include "dist/collectives/communicator.h"
#include "dist/mesh.h"
#include "parallel/layout/layout.h"
#include "train/agreement.h"

namespace lockstep {
namespace {

// The time of one call. All groups of an axis run at once, as they do in training.
struct Measurement {
  double seconds = 0;
  int64_t counted_bytes = 0;    // between nodes, by all ranks, as the metrics count them
  int64_t interface_bytes = 0;  // sent by all hosts' network interfaces
};

class Bench {
 public:
  Bench(const Cluster& cluster, int launched_as, const BenchOptions& options, std::byte* memory)
      : world_(cluster.world),
        launched_as_(launched_as),
        device_(*cluster.device),
        options_(options),
        memory_(memory),
        speaks_for_host_(world_.Host().is_root()),
        stream_(device_.NewStream(Device::Purpose::kCommunication)) {
    stream_->Zero(memory, BytesNeeded(options, world_));
    stream_->Synchronize();
    if (world_.is_root() && !options.json) {
      Print(
          "axis      ranks  collective           size  algorithm        time ms  algbw GB/s  busbw "
          "GB/s  on interfaces");
    }
  }

  static int64_t BytesNeeded(const BenchOptions& options, const World& world) {
    return 2 * (std::ranges::max(options.bytes) + int64_t{4} * world.size());
  }

  void Axis(const char* name, const Membership& group) {
    if (group.size == 1) return;
    const World members = world_.Split(group.leader);
    std::vector<std::pair<const char*, std::unique_ptr<Communicator>>> algorithms;
    // What the library would do on the ranks in the launcher's order, if that is another.
    const World as_launched = members.Rearranged(launched_as_, members.node());
    if (world_.Max(as_launched.rank() == members.rank() ? 0 : 1) > 0) {
      algorithms.emplace_back("as-launched",
                              Connect(as_launched, Collectives::kFlat, device_, traffic_));
    }
    algorithms.emplace_back("flat", Connect(members, Collectives::kFlat, device_, traffic_));
    algorithms.emplace_back("hierarchical",
                            Connect(members, Collectives::kHierarchical, device_, traffic_));
    for (const Collective collective : {Collective::kAllReduce, Collective::kReduceScatter,
                                        Collective::kAllGather, Collective::kAllToAll}) {
      for (const int64_t bytes : options_.bytes) {
        const int64_t count = RoundUp(CeilDiv(bytes, 4), group.size);
        for (const auto& [algorithm, communicator] : algorithms) {
          Report(name, group.size, collective, 4 * count, algorithm,
                 Measure(*communicator, collective, count));
        }
      }
    }
  }

 private:
  Measurement Measure(Communicator& communicator, Collective collective, int64_t count) {
    const Tensor both = Tensor::Dense(DType::kF32, 2 * count, 1, memory_);
    const int64_t part = count / communicator.size();
    const Tensor in = both.Rows(0, collective == Collective::kAllGather ? part : count);
    const Tensor out = both.Rows(count, collective == Collective::kReduceScatter ? part : count);
    const auto run = [&](int times) {
      for (int i = 0; i < times; ++i) communicator.Run(collective, in, out, *stream_);
      stream_->Synchronize();
      world_.Sum(0);
    };
    const auto on_interfaces = [&] {
      return world_.Sum(speaks_for_host_ ? cpu::BytesSentOnNetwork() : 0);
    };

    run(1);
    traffic_ = {};
    const int64_t sent_before = on_interfaces();
    const Stopwatch watch;
    run(options_.repeats);

    return {watch.seconds() / options_.repeats,
            world_.Sum(traffic_.between_nodes) / options_.repeats,
            (on_interfaces() - sent_before) / options_.repeats};
  }

  // The two bandwidths are those of nccl-tests.
  void Report(const char* axis, int ranks, Collective collective, int64_t bytes,
              const char* algorithm, const Measurement& m) const {
    if (!world_.is_root()) return;
    const double algbw = static_cast<double>(bytes) / m.seconds / 1e9;
    const double busbw =
        algbw * (collective == Collective::kAllReduce ? 2 : 1) * (ranks - 1) / ranks;
    const nlohmann::ordered_json row = {{"axis", axis},
                                        {"ranks", ranks},
                                        {"collective", Name(collective)},
                                        {"bytes", bytes},
                                        {"algorithm", algorithm},
                                        {"time_s", m.seconds},
                                        {"algbw_gb_s", algbw},
                                        {"busbw_gb_s", busbw},
                                        {"bytes_between_nodes", m.counted_bytes},
                                        {"interface_bytes", m.interface_bytes}};
    Print(options_.json
              ? row.dump()
              : absl::StrFormat("%-8s %6d  %-14s %10s  %-12s %11.3f %11.3f %11.3f %14s", axis,
                                ranks, Name(collective), HumanBytes(bytes), algorithm,
                                1e3 * m.seconds, algbw, busbw, HumanBytes(m.interface_bytes)));
  }

  const World& world_;
  int launched_as_;
  Device& device_;
  const BenchOptions& options_;
  std::byte* memory_;
  bool speaks_for_host_;
  std::shared_ptr<Stream> stream_;
  Traffic traffic_;
};

}  // namespace

Status BenchCollectives(const Settings& settings, const BenchOptions& options,
                        const World& launched) {
  LS_TRY(CheckSameCommand(settings, launched));
  LS_ASSIGN(const Mesh mesh, MeshOfSizes(settings.parallel, launched.size()));
  if (mesh.ranks() == 1)
    return BadInput("one rank has nobody to talk to; launch several with mpirun or srun");
  LS_ASSIGN(const Cluster cluster, Cluster::Join(settings, launched));

  const int64_t needed = Bench::BytesNeeded(options, launched);
  const int sharers = cluster.device->kind() == DeviceKind::kCpu ? launched.Host().size() : 1;
  const Memory memory =
      needed * sharers < cluster.device->FreeBytes() ? cluster.device->Allocate(needed) : nullptr;
  LS_TRY(launched.Agree(
      memory ? OkStatus()
             : BadInput("--bytes needs ", HumanBytes(needed), " a rank, which is not free")));

  Bench bench(cluster, launched.rank(), options, memory.get());
  const Groups groups = mesh.GroupsOf(cluster.world.rank());
  if (mesh.data > 1) bench.Axis("data", groups[Group::kReplicas]);
  bench.Axis("pipeline", groups[Group::kPipeline]);
  bench.Axis("context", groups[Group::kContext]);
  bench.Axis("tensor", groups[Group::kTensor]);
  bench.Axis("expert", groups[Group::kExpertsAcross]);  // the whole group, as no nodes were given
  return OkStatus();
}

}  // namespace lockstep
