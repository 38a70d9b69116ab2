#include "checkpoint/state_slices.h"

#include <algorithm>
#include <array>

namespace lockstep {
namespace {

struct Field {
  const char* before;  // the tensor's name
  const char* after;
  Tensor Trainable::*which;
};
constexpr std::array<Field, 3> kFields = {{{"weights/", "", &Trainable::masters},
                                           {"optimizer/", "/exp_avg", &Trainable::exp_avg},
                                           {"optimizer/", "/exp_avg_sq", &Trainable::exp_avg_sq}}};

Parcel ParcelOf(const State& state, const Piece& piece, int64_t field) {
  return {piece.tensor * std::ssize(kFields) + field,
          state.tensors[piece.tensor].form == LogicalTensor::kTransposed,
          {piece.first_row, piece.first_col, piece.rows, piece.cols},
          piece.Of(kFields[field].which)};
}

}  // namespace

void Parcel::Download(Executor& executor, float* to) const {
  if (values.dtype == DType::kF32) return executor.Download(to, values);
  std::vector<Bf16> narrow(values.size());
  executor.Download(narrow.data(), values);
  std::ranges::copy(narrow, to);
}

void Parcel::Upload(Executor& executor, const float* from) const {
  if (values.dtype == DType::kF32) return executor.Upload(values, from);
  executor.Upload(values, std::vector<Bf16>(from, from + values.size()).data());
}

std::vector<Array> ArraysOf(const State& state) {
  std::vector<Array> arrays;
  for (const LogicalTensor& tensor : state.tensors) {
    for (const Field& field : kFields)
      arrays.push_back({field.before + tensor.name + field.after, tensor.StoredShape()});
  }
  return arrays;
}

std::vector<Parcel> HeldParcels(const State& state, bool with_optimizer) {
  std::vector<Parcel> parcels;
  for (const Piece& piece : state.pieces) {
    for (int64_t field = 0; field < (with_optimizer ? std::ssize(kFields) : 1); ++field) {
      parcels.push_back(ParcelOf(state, piece, field));
    }
  }
  return parcels;
}

// The pieces that a group of replicas has in common are laid end to end, and each member takes the
// rows that start in its part of that.
std::vector<Parcel> OwnParcels(const State& state) {
  std::map<std::pair<bool, Membership>, std::vector<const Piece*>> by_replicas;
  for (const Piece& piece : state.pieces) {
    if (piece.original) by_replicas[{piece.routed, piece.replicas}].push_back(&piece);
  }
  std::vector<Parcel> parcels;
  for (const auto& [key, pieces] : by_replicas) {
    const Membership& replicas = key.second;
    int64_t total = 0;
    for (const Piece* piece : pieces) total += piece->rows * piece->cols;
    const int64_t share = CeilDiv(total, replicas.size);
    int64_t at = 0;
    for (const Piece* piece : pieces) {
      const auto row_at = [&](int64_t element) {
        return std::min(CeilDiv(std::max<int64_t>(element - at, 0), piece->cols), piece->rows);
      };
      const int64_t first = row_at(replicas.index * share);
      const int64_t count = row_at((replicas.index + 1) * share) - first;
      for (int64_t field = 0; count > 0 && field < std::ssize(kFields); ++field) {
        parcels.push_back(ParcelOf(state, *piece, field).Rows(first, count));
      }
      at += piece->rows * piece->cols;
    }
  }
  return parcels;
}

}  // namespace lockstep
