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

StateSlice SliceOf(const State& state, const ShardRect& rect, int64_t field) {
  return {rect.tensor * std::ssize(kFields) + field,
          state.tensors[rect.tensor].form == LogicalTensor::kTransposed,
          {rect.first_row, rect.first_col, rect.rows, rect.cols},
          rect.Of(kFields[field].which)};
}

}  // namespace

void StateSlice::Download(Executor& executor, float* to) const {
  if (values.dtype == DType::kF32) return executor.Download(to, values);
  std::vector<Bf16> narrow(values.size());
  executor.Download(narrow.data(), values);
  std::ranges::copy(narrow, to);
}

void StateSlice::Upload(Executor& executor, const float* from) const {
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

std::vector<StateSlice> HeldSlices(const State& state, bool with_optimizer) {
  std::vector<StateSlice> slices;
  for (const ShardRect& rect : state.rects) {
    for (int64_t field = 0; field < (with_optimizer ? std::ssize(kFields) : 1); ++field) {
      slices.push_back(SliceOf(state, rect, field));
    }
  }
  return slices;
}

// The rects that a group of replicas has in common are laid end to end, and each member takes the
// rows that start in its part of that.
std::vector<StateSlice> OwnSlices(const State& state) {
  std::map<std::pair<bool, Membership>, std::vector<const ShardRect*>> by_replicas;
  for (const ShardRect& rect : state.rects) {
    if (rect.original) by_replicas[{rect.routed, rect.replicas}].push_back(&rect);
  }
  std::vector<StateSlice> slices;
  for (const auto& [key, rects] : by_replicas) {
    const Membership& replicas = key.second;
    int64_t total = 0;
    for (const ShardRect* rect : rects) total += rect->rows * rect->cols;
    const int64_t share = CeilDiv(total, replicas.size);
    int64_t at = 0;
    for (const ShardRect* rect : rects) {
      const auto row_at = [&](int64_t element) {
        return std::min(CeilDiv(std::max<int64_t>(element - at, 0), rect->cols), rect->rows);
      };
      const int64_t first = row_at(replicas.index * share);
      const int64_t count = row_at((replicas.index + 1) * share) - first;
      for (int64_t field = 0; count > 0 && field < std::ssize(kFields); ++field) {
        slices.push_back(SliceOf(state, *rect, field).Rows(first, count));
      }
      at += rect->rows * rect->cols;
    }
  }
  return slices;
}

}  // namespace lockstep
