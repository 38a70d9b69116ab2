#include <array>
#include <cstring>
#include <utility>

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
      MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    });
  }

 private:
  MPI_Comm comm() const { return members_.comm().handle; }
  MPI_Op SumOf(DType dtype) const { return dtype == DType::kBf16 ? add_bf16_ : MPI_SUM; }

  World members_;
  MPI_Op add_bf16_ = MPI_OP_NULL;
};

}  // namespace

std::unique_ptr<Communicator> ConnectMpi(const World& members) {
  return std::make_unique<MpiCommunicator>(members);
}

}  // namespace lockstep
