#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "dist/collectives/communicator.h"
#include "dist/mpi.h"

namespace lockstep {
namespace {

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature
void AddBf16(void* in, void* sums, int* count, MPI_Datatype* /*type*/) {
  const auto* from = static_cast<const Bf16*>(in);
  auto* to = static_cast<Bf16*>(sums);
  for (int i = 0; i < *count; ++i) to[i] = to[i] + from[i];
}

// By DType. A bf16 travels as its bits, and AddBf16 sums it.
MPI_Datatype TypeOf(DType dtype) {
  const std::array types = {MPI_FLOAT,   MPI_UINT16_T, MPI_DOUBLE,
                            MPI_INT32_T, MPI_UINT8_T,  MPI_UINT8_T};
  return types[static_cast<int>(dtype)];
}

// Calls body(byte offset, elements) for each piece of `tensor`.
template <class Body>
void ForPiecesOf(const Tensor& tensor, const Body& body) {
  const int64_t element = SizeOf(tensor.dtype);
  ForPieces(tensor.size(), kMpiPieceBytes / element,
            [&](int64_t first, int count) { body(first * element, count); });
}

// MPI_Waitall would spin, on a core that kernels, another level or a peer may need.
void Await(std::span<MPI_Request> requests) {
  constexpr int kPollsBetweenNaps = 16;
  for (int polls = 1, done = 0;; ++polls) {
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0) return;
    const int microseconds = std::clamp(polls / 2, 50, 250);  // a long wait can bear longer naps
    if (polls % kPollsBetweenNaps == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  }
}

class MpiCommunicator : public Communicator {
 public:
  explicit MpiCommunicator(World members) : Communicator(members), members_(std::move(members)) {
    MPI_Op_create(AddBf16, /*commute=*/1, &add_bf16_);
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override { MPI_Op_free(&add_bf16_); }

  void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) override {
    stream.Enqueue([=, this] {
      ForPiecesOf(out, [&](int64_t at, int count) {
        MPI_Allreduce(in.data() == out.data() ? MPI_IN_PLACE : in.data() + at, out.data() + at,
                      count, TypeOf(out.dtype), SumOf(out.dtype), comm());
      });
    });
  }

  void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) override {
    stream.Enqueue([=, this] {
      const bool in_place = out.data() == parts.data() + rank() * out.bytes();
      if (parts.bytes() <= kMpiPieceBytes) {
        // Open MPI's MPI_Reduce_scatter_block goes through one rank, and so sends more. In place,
        // MPI leaves the result in the first part.
        const std::vector<int> counts(size(), static_cast<int>(out.size()));
        MPI_Reduce_scatter(in_place ? MPI_IN_PLACE : parts.data(),
                           in_place ? parts.data() : out.data(), counts.data(), TypeOf(out.dtype),
                           SumOf(out.dtype), comm());
        if (in_place) std::memmove(out.data(), parts.data(), out.bytes());
        return;
      }
      for (int root = 0; root < size(); ++root) {
        const std::byte* part = parts.data() + root * out.bytes();

        ForPiecesOf(out, [&](int64_t at, int count) {
          MPI_Reduce(in_place && root == rank() ? MPI_IN_PLACE : part + at, out.data() + at, count,
                     TypeOf(out.dtype), SumOf(out.dtype), root, comm());
        });
      }
    });
  }

  void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) override {
    stream.Enqueue([=, this] {
      std::memmove(parts.data() + rank() * in.bytes(), in.data(), in.bytes());
      if (parts.bytes() <= kMpiPieceBytes) {
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, parts.data(), static_cast<int>(in.size()),
                      TypeOf(in.dtype), comm());
        return;
      }
      for (int root = 0; root < size(); ++root) {
        ForPiecesOf(in, [&](int64_t at, int count) {
          MPI_Bcast(parts.data() + root * in.bytes() + at, count, TypeOf(in.dtype), root, comm());
        });
      }
    });
  }

  // Sends are never buffered, as with NCCL, so the CPU hides no deadlock that a GPU would meet.
  void SendRecv(const std::vector<Transfer>& transfers, Stream& stream) override {
    stream.Enqueue([=, this] {
      std::vector<MPI_Request> requests;
      for (const Transfer& t : transfers) {
        ForPiecesOf(t.tensor, [&](int64_t at, int count) {
          MPI_Request* request = &requests.emplace_back();
          MPI_Datatype type = TypeOf(t.tensor.dtype);
          if (t.is_send) {
            MPI_Issend(t.tensor.data() + at, count, type, t.peer, 0, comm(), request);
          } else {
            MPI_Irecv(t.tensor.data() + at, count, type, t.peer, 0, comm(), request);
          }
        });
      }
      Await(requests);
    });
  }

 protected:
  MPI_Comm comm() const { return members_.comm().handle; }
  MPI_Op SumOf(DType dtype) const { return dtype == DType::kBf16 ? add_bf16_ : MPI_SUM; }

 private:
  World members_;
  MPI_Op add_bf16_ = MPI_OP_NULL;
};

// A level of a hierarchical collective. Both levels wait at once, each on a thread of its own.
class MpiLevel : public MpiCommunicator {
 public:
  using MpiCommunicator::MpiCommunicator;

 protected:
  int Ahead(int distance) const { return (rank() + 2 * size() + distance) % size(); }

  MPI_Request Send(const Tensor& tensor, int to) const {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(tensor.data(), static_cast<int>(tensor.size()), TypeOf(tensor.dtype), to, 0, comm(),
              &request);
    return request;
  }

  void Receive(const Tensor& tensor, int from) const {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(tensor.data(), static_cast<int>(tensor.size()), TypeOf(tensor.dtype), from, 0, comm(),
              &request);
    Await({&request, 1});
  }

  void ReceiveAndAdd(const Tensor& sums, int from) {
    arrived_.resize(std::max<size_t>(arrived_.size(), sums.bytes()));
    Receive(Tensor::Dense(sums.dtype, sums.size(), 1, arrived_.data()), from);
    MPI_Reduce_local(arrived_.data(), sums.data(), static_cast<int>(sums.size()),
                     TypeOf(sums.dtype), SumOf(sums.dtype));
  }

 private:
  std::vector<std::byte> arrived_;
};

// MPI's own all-reduce goes in steps, each of which waits for a handshake and then for all of its
// data. This ring passes each segment on as it arrives, and a segment needs no handshake.
class MpiRail : public MpiLevel {
 public:
  using MpiLevel::MpiLevel;

  void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) override {
    // With less than a segment for each member, the ring's hops would outnumber its messages.
    if (in.bytes() < size() * kSegmentBytes) return MpiLevel::AllReduce(in, out, stream);
    if (in.data() != out.data()) stream.Copy(out.data(), in.data(), in.bytes());
    stream.Enqueue([=, this] { SumInPlace(out.Flat()); });
  }

 private:
  static constexpr int64_t kSegmentBytes = 63 << 10;  // Open MPI's eager limit on TCP is 64 KiB

  // Each member's part goes round once to be summed, and once more to be copied.
  void SumInPlace(const Tensor& all) {
    const int steps = 2 * (size() - 1);
    std::vector<MPI_Request> sends;
    for (int step = 0; step <= steps; ++step) {
      std::vector<MPI_Request> earlier = std::exchange(sends, {});
      const int part = Ahead(-step);
      const int64_t first = all.rows * part / size();
      ForPieces(all.rows * (part + 1) / size() - first, kSegmentBytes / SizeOf(all.dtype),
                [&](int64_t at, int count) {
                  const Tensor segment = all.Rows(first + at, count);
                  if (step > 0 && step < size()) ReceiveAndAdd(segment, Ahead(-1));
                  if (step >= size()) Receive(segment, Ahead(-1));
                  if (step < steps) sends.push_back(Send(segment, Ahead(1)));
                });
      Await(earlier);
    }
  }
};

// Each member takes its parts straight from the others, so it waits for them once, and not at each
// step of a ring or a tree. A part is at most kMpiPieceBytes.
class MpiNode : public MpiLevel {
 public:
  using MpiLevel::MpiLevel;

  void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) override {
    stream.Enqueue([=, this] {
      std::vector<MPI_Request> sends(size() - 1);
      for (int i = 1; i < size(); ++i) sends[i - 1] = Send(parts.Part(Ahead(i), size()), Ahead(i));
      std::memmove(out.data(), parts.Part(rank(), size()).data(), out.bytes());
      for (int i = 1; i < size(); ++i) ReceiveAndAdd(out, Ahead(-i));
      Await(sends);
    });
  }

  void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) override {
    stream.Enqueue([=, this] {
      std::vector<MPI_Request> sends(size() - 1);
      for (int i = 1; i < size(); ++i) sends[i - 1] = Send(in, Ahead(i));
      std::memmove(parts.Part(rank(), size()).data(), in.data(), in.bytes());
      for (int i = 1; i < size(); ++i) Receive(parts.Part(Ahead(-i), size()), Ahead(-i));
      Await(sends);
    });
  }
};

}  // namespace

std::unique_ptr<Communicator> ConnectMpi(const World& members, std::optional<Level> level) {
  if (level == Level::kNode) return std::make_unique<MpiNode>(members);
  if (level == Level::kRail) return std::make_unique<MpiRail>(members);
  return std::make_unique<MpiCommunicator>(members);
}

}  // namespace lockstep
