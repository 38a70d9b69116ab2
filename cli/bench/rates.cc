#include "cli/bench/rates.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "core/device/spare_sms.h"
#include "core/device/store.h"
#include "core/io/file.h"
#include "core/stopwatch.h"
#include "dist/collectives/communicator.h"
#include "dist/topology/machine.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/random.h"
#include "kernels/stand_in.h"

namespace lockstep {
namespace {

constexpr double kSecondsOfWork = 0.3;
constexpr int kExchanges = 3;
constexpr int kMatrices = 4;
constexpr int64_t kHostBytes = 128 << 20;  // each way; more than a rank's share of any cache

// `work` returns when it is done. All ranks start together.
template <class Work>
double RoundsPerSecond(const World& world, const Work& work) {
  work();
  world.Sum(0);
  const Stopwatch watch;
  int rounds = 0;
  for (; watch.seconds() < kSecondsOfWork; ++rounds) work();
  return rounds / watch.seconds();
}

StatusOr<Memory> AllocateOnAll(const Cluster& cluster, int64_t bytes) {
  Memory memory = cluster.device->Allocate(bytes);
  LS_TRY(cluster.world.Agree(memory ? OkStatus()
                                    : Failure("the device has not even ", HumanBytes(bytes),
                                              " free; is another job using it?")));
  return memory;
}

class Meter {
 public:
  static int64_t Side(const Device& device) {
    return device.kind() == DeviceKind::kCuda ? 8192 : 1024;
  }
  static int64_t Bytes(const Device& device) { return kMatrices * Side(device) * Side(device) * 4; }

  Meter(const Cluster& cluster, std::byte* memory)
      : world_(cluster.world),
        device_(*cluster.device),
        memory_(memory),
        stream_(device_.NewStream(Device::Purpose::kCompute)) {
    stream_->Zero(memory, Bytes(device_));
  }

  // FLOP/s on random values, since zeros draw less power and so run faster.
  double Matmul(DType dtype) {
    kernels::Launch(
        *stream_, kernels::FillNormal{.y = Matrix(2), .logical_cols = Side(device_), .stddev = 1});
    for (const int i : {0, 1})
      kernels::Launch(*stream_, kernels::Copy{Matrix(2), Matrix(i, dtype)});
    const kernels::Matmul gemm = Gemm(dtype);
    return gemm.flops() * CallsPerSecond([&] { kernels::Launch(*stream_, gemm); });
  }

  double Copy() {
    const int64_t bytes = Matrix(0).bytes();
    return 2 * static_cast<double>(bytes) *
           CallsPerSecond([&] { stream_->Copy(Matrix(0).data(), Matrix(1).data(), bytes); });
  }

  // Follows Matmul of the same type.
  double MatmulBesideMessages(DType dtype, Communicator& communicator) {
    const auto network = device_.NewStream(Device::Purpose::kCommunication);
    const auto sparing = SparingStream();
    const Tensor message = Matrix(3);
    const auto reduce = [&](int64_t times) {
      for (int64_t i = 0; i < times; ++i) communicator.AllReduce(message, message, *network);
    };
    kernels::Launch(*sparing, Gemm(dtype));  // its first sets the library up
    sparing->Synchronize();
    double each = 0;
    for (int i = 0; i < 2; ++i) {  // the first also connects
      const Stopwatch watch;
      reduce(1);
      network->Synchronize();
      each = world_.Longest(watch.seconds());
    }
    reduce(std::min<int64_t>(std::llround(std::ceil(kSecondsOfWork / each)), 256));
    const auto reduced = device_.NewEvent();
    network->Record(*reduced);
    const Stopwatch watch;
    double flops = 0;
    for (; !reduced->Reached(); flops += Gemm(dtype).flops()) {
      kernels::Launch(*sparing, Gemm(dtype));
      sparing->Synchronize();
    }
    return flops / watch.seconds();
  }

  // The same share for one device, beside a stand-in for NCCL's kernels. What a GEMM loses depends
  // on its length and on the collective's, so this sums four cases.
  double SpeedBesideStandIns() {
    const auto network = device_.NewStream(Device::Purpose::kCommunication);
    const auto sparing = SparingStream();
    const auto event = device_.NewEvent();
    double lost = 0;
    double held = 0;
    for (const int64_t parts : {1, 8}) {
      kernels::Matmul gemm = Gemm(DType::kBf16);
      gemm.a = gemm.a.Cols(0, gemm.a.cols / parts);
      gemm.b = gemm.b.Cols(0, gemm.b.cols / parts);
      const auto multiply = [&](Stream& stream) {
        for (int64_t i = 0; i < parts; ++i) kernels::Launch(stream, gemm);
      };
      const double alone = 1 / CallsPerSecond([&] { multiply(*stream_); });
      for (const double seconds : {0.3 * alone, 0.9 * alone}) {
        const auto together = [&] {
          network->Wait(*event);
          kernels::Launch(*network, kernels::StandIn{.seconds = seconds});
          network->Record(*event);
          multiply(*sparing);
          sparing->Wait(*event);
          sparing->Record(*event);
          stream_->Wait(*event);
        };
        lost += 1 / CallsPerSecond(together) - alone;
        held += seconds;
      }
    }
    return 1 - lost / held;
  }

  // `ring` holds this rank. Its edges take turns, so that no rank has two partners at once.
  Rates::Link Links(const std::vector<int>& ring, Communicator& communicator) {
    const int size = static_cast<int>(ring.size());
    const auto own = static_cast<int>(std::ranges::find(ring, world_.rank()) - ring.begin());
    const auto turn_of = [&](int edge) { return edge == size - 1 && size % 2 == 1 ? 2 : edge % 2; };
    const int previous = (own + size - 1) % size;
    Rates::Link best;
    for (int turn = 0; turn < 3; ++turn) {
      world_.Sum(0);
      if (size == 1 || (turn_of(own) != turn && turn_of(previous) != turn)) continue;
      const int partner = ring[turn_of(own) == turn ? (own + 1) % size : previous];
      const Rates::Link link = LinkTo(partner, communicator);
      if (link.bytes_per_s > best.bytes_per_s) best = link;
    }
    return best;
  }

 private:
  Tensor Matrix(int index, DType dtype = DType::kF32) const {
    return Tensor::Dense(dtype, Side(device_), Side(device_),
                         memory_ + index * Bytes(device_) / kMatrices);
  }

  // A compute stream as a job has it that overlaps much.
  std::shared_ptr<Stream> SparingStream() const {
    auto stream = device_.NewStream(Device::Purpose::kCompute);
    stream->State<SpareSms>().count = SpareSms::kForNccl;
    return stream;
  }

  kernels::Matmul Gemm(DType dtype) const {
    return {
        .a = Matrix(0, dtype), .b = Matrix(1, dtype), .c = Matrix(2, dtype), .transpose_b = true};
  }

  template <class Work>
  double CallsPerSecond(const Work& work) {
    return 4 * RoundsPerSecond(world_, [&] {
             for (int i = 0; i < 4; ++i) work();
             stream_->Synchronize();
           });
  }

  Rates::Link LinkTo(int partner, Communicator& communicator) {
    const auto exchange = [&](int64_t side) {
      const auto part = [&](int index) { return Matrix(index).Rows(0, side).Cols(0, side); };
      communicator.SendRecv({{partner, true, part(0)}, {partner, false, part(1)}}, *stream_);
    };
    // A send may return while its bytes are still in a socket. The partner's next message shows
    // that they have arrived.
    const double delivery_s = LeastSeconds([&] {
      exchange(Side(device_));
      exchange(1);
    });
    return {.bytes_per_s = static_cast<double>(Matrix(0).bytes()) / delivery_s,
            .latency_s = LeastSeconds([&] { exchange(1); })};
  }

  template <class Work>
  double LeastSeconds(const Work& work) {
    double least = INFINITY;
    for (int i = 0; i <= kExchanges; ++i) {
      const Stopwatch watch;
      work();
      stream_->Synchronize();
      if (i > 0) least = std::min(least, watch.seconds());
    }
    return least;
  }

  const World& world_;
  Device& device_;
  std::byte* memory_;
  std::shared_ptr<Stream> stream_;
};

// The store and `memory` each hold twice kHostBytes.
double BothWays(const Cluster& cluster, Store& store, std::byte* memory) {
  const auto fetches = cluster.device->NewStream(Device::Purpose::kFetch);
  const auto puts = cluster.device->NewStream(Device::Purpose::kPut);
  // A disk does not read what was never written.
  store.Put(0, memory, kHostBytes, *puts);
  puts->Synchronize();
  return kHostBytes * RoundsPerSecond(cluster.world, [&] {
           store.Fetch(0, memory, kHostBytes, *fetches);
           store.Put(kHostBytes, memory + kHostBytes, kHostBytes, *puts);
           fetches->Synchronize();
           puts->Synchronize();
         });
}

double CopyOnHost(const World& world, std::byte* memory) {
  constexpr int kCopies = 4;  // for each start of the threads
  const int count = Machine(/*with_devices=*/false).ShareOfCores(world.Host());
  const int64_t share = kHostBytes / count;
  const auto copy = [&](std::byte* from) {
    for (int i = 0; i < kCopies; ++i) std::memcpy(from + kHostBytes, from, share);
  };
  return 2.0 * kCopies * kHostBytes * RoundsPerSecond(world, [&] {
           std::vector<std::jthread> threads(count);
           for (int i = 0; i < count; ++i) threads[i] = std::jthread(copy, memory + i * share);
         });
}

}  // namespace

StatusOr<Rates> Rates::Measure(const Cluster& cluster) {
  const World& world = cluster.world;
  LS_ASSIGN(const Memory memory, AllocateOnAll(cluster, Meter::Bytes(*cluster.device)));

  std::map<int64_t, std::vector<int>> nodes;
  for (int rank = 0; const int64_t node : world.AllGather(world.node()))
    nodes[node].push_back(rank++);
  const std::vector<int>& neighbours = nodes[world.node()];
  const int seat = world.rank() - neighbours[0];
  std::vector<int> same_seat;
  for (const auto& [node, ranks] : nodes) {
    if (seat < std::ssize(ranks)) same_seat.push_back(ranks[seat]);
  }

  Meter meter(cluster, memory.get());
  Rates rates = {.copy = meter.Copy()};
  rates.fp32 = meter.Matmul(DType::kF32);
  rates.bf16 = meter.Matmul(DType::kBf16);
  if (world.size() == 1 && cluster.device->kind() == DeviceKind::kCuda)
    rates.beside_messages = meter.SpeedBesideStandIns();
  if (world.size() == 1) return rates;
  Traffic traffic;
  const auto communicator = ConnectFlat(world, cluster.device->kind(), traffic);
  rates.beside_messages = meter.MatmulBesideMessages(DType::kBf16, *communicator) / rates.bf16;
  rates.within_node = meter.Links(neighbours, *communicator);
  rates.between_nodes = meter.Links(same_seat, *communicator);
  return rates;
}

StatusOr<HostRates> HostRates::Measure(const Cluster& cluster, const std::string& dir) {
  const World& world = cluster.world;
  LS_ASSIGN(const Memory memory, AllocateOnAll(cluster, 2 * kHostBytes));
  LS_ASSIGN(const auto pinned, world.Agree(Store::InMemory(*cluster.device, 2 * kHostBytes)));
  HostRates rates = {.link = BothWays(cluster, *pinned, memory.get()),
                     .copy = CopyOnHost(world, pinned->address())};
  if (dir.empty()) return rates;
  LS_ASSIGN(const auto disk,
            world.Agree(Store::OnDisk(*cluster.device, 2 * kHostBytes, ExpandHome(dir))));
  rates.disk = BothWays(cluster, *disk, memory.get());
  LS_TRY(world.Agree(disk->health()));
  return rates;
}

}  // namespace lockstep
