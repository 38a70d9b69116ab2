#include "checkpoint/state_slices.h"

#include <algorithm>
#include <map>

#include "kernels/fp8_moments.h"

namespace lockstep {
namespace {

// The nodes that keep a residual of the tensor.
int NodesOf(const State& state, size_t index) {
  const LogicalTensor& tensor = state.tensors[index];
  if (!state.policies[index].trained() || tensor.form == LogicalTensor::kVector) return 0;
  return state.nodes[tensor.lives_with_experts() ? 1 : 0];
}

// The tensor's weights, its optimizer's slots, and then a compressor's. A stack's first member has
// those of all.
std::vector<Array> ArraysOfTensor(const State& state, size_t index) {
  const LogicalTensor& tensor = state.tensors[index];
  if (tensor.stack_index > 0 || tensor.fixed()) return {};
  std::vector<Array> arrays = {{Cat(kWeightsGroup, tensor.StoredName()), tensor.StoredShape()}};
  const auto add = [&](const std::string& slot) {
    arrays.push_back({"optimizer/" + tensor.StoredName() + "/" + slot, tensor.StoredShape()});
  };
  for (const Slot& slot : state.policies[index].slots()) {
    if (slot.saved()) add(slot.name);
  }
  const int nodes = NodesOf(state, index);
  for (int node = 0; node < nodes; ++node) add(Cat("residual.", node));
  if (state.warm_starts && nodes > 1) add("warm_start");
  return arrays;
}

// By tensor, the number of its first array: its weights, which its optimizer's slots follow. One
// more number is that of the first matrix slot.
std::vector<int64_t> FirstArrays(const State& state) {
  std::vector<int64_t> firsts;
  int64_t next = 0;
  for (size_t i = 0; i < state.tensors.size(); ++i) {
    firsts.push_back(state.tensors[i].stack_index == 0 ? next : firsts.back());
    next += std::ssize(ArraysOfTensor(state, i));
  }
  firsts.push_back(next);
  return firsts;
}

// The rect's part of each of its tensor's arrays.
std::vector<StateSlice> SlicesOf(const State& state, const ShardRect& rect, int64_t first_array) {
  const LogicalTensor& tensor = state.tensors[rect.tensor];
  const int64_t first_col = tensor.stack_index * tensor.cols + rect.first_col;
  std::vector<Tensor> views = {rect.state.masters};
  views.insert(views.end(), rect.state.slots.begin(), rect.state.slots.end());
  std::vector<StateSlice> slices;
  slices.reserve(views.size());
  for (const Tensor& view : views) {
    if (!slices.empty() && IsFp8(slices.back().values.dtype) && !slices.back().ranges) {
      slices.back().ranges = view.Reshaped(rect.rows, view.size() / rect.rows);
      continue;
    }
    slices.push_back({first_array++,
                      tensor.form == LogicalTensor::kTransposed,
                      {rect.first_row, first_col, rect.rows, rect.cols},
                      view.Reshaped(rect.rows, rect.cols)});
  }
  return slices;
}

// What a compressor keeps for the rect. An array of warm starts has the tensor's shape, with each
// rect's in its first rows and zeros below, so that it does not depend on the rects.
void AddCompressorsSlices(const State& state, const ShardRect& rect, int64_t first_array,
                          bool writing, std::vector<StateSlice>& slices) {
  if (!rect.residual || (writing && !rect.original)) return;
  StateSlice slice = SlicesOf(state, rect, first_array)[0];
  slice.array += 1 + state.policies[rect.tensor].saved_slots();
  StateSlice residual = slice;
  residual.array += rect.replicas.index;
  residual.values = rect.residual;
  residual.residual_of = rect.replicas;
  slices.push_back(residual);

  if (!state.warm_starts || rect.replicas.size == 1 || (writing && rect.replicas.index > 0)) return;
  slice.array += rect.replicas.size;
  slice.values = Tensor::Dense(DType::kF32, rect.rows, rect.cols);
  slice.optional = true;
  const int64_t warm = rect.warm_start.rows;
  if (writing) slices.push_back(slice.Rows(warm, rect.rows - warm));
  if (warm > 0) slices.emplace_back(slice.Rows(0, warm)).values = rect.warm_start;
}

// The slots of the matrices that this rank transforms.
void AddMatrixSlices(const State& state, int64_t array, std::vector<StateSlice>& slices) {
  for (const auto& [matrix, slot, values] : state.matrix_states) {
    if (values) slices.push_back({array, false, {0, 0, slot.rows, slot.cols}, values});
    ++array;
  }
}

// A slice's codes and ranges on the host.
struct HostMoment {
  explicit HostMoment(const StateSlice& slice)
      : codes(slice.values.size()), ranges(slice.ranges.size()) {}

  kernels::Fp8Moment view() {
    return {Tensor::Dense(DType::kE4M3, std::ssize(codes), 1, codes.data()),
            Tensor::Dense(DType::kI32, std::ssize(ranges), 1, ranges.data())};
  }

  std::vector<E4M3> codes;
  std::vector<kernels::MomentRange> ranges;
};

void DownloadFp8(const StateSlice& slice, Executor& executor, float* to) {
  HostMoment copy(slice);
  executor.Download(copy.codes.data(), slice.values);
  executor.Download(copy.ranges.data(), slice.ranges);
  const kernels::Fp8Moment moment = copy.view();
  for (int64_t group = 0; group < moment.ranges.rows; ++group)
    moment.Read(group, kernels::Solo{}, to + group * kernels::kMomentGroup);
}

void UploadFp8(const StateSlice& slice, Executor& executor, const float* from) {
  HostMoment copy(slice);
  const kernels::Fp8Moment moment = copy.view();
  for (int64_t group = 0; group < moment.ranges.rows; ++group)
    moment.Write(group, kernels::Solo{}, from + group * kernels::kMomentGroup);
  executor.Upload(slice.values, copy.codes.data());
  executor.Upload(slice.ranges, copy.ranges.data());
}

}  // namespace

void StateSlice::Download(Executor& executor, float* to) const {
  if (values.buffer < 0) {
    std::fill_n(to, values.size(), 0);
    return;
  }
  if (values.dtype == DType::kF32) return executor.Download(to, values);
  if (ranges) return DownloadFp8(*this, executor, to);
  std::vector<Bf16> narrow(values.size());
  executor.Download(narrow.data(), values);
  std::ranges::copy(narrow, to);
}

void StateSlice::Upload(Executor& executor, const float* from) const {
  if (values.dtype == DType::kF32) return executor.Upload(values, from);
  if (ranges) return UploadFp8(*this, executor, from);
  executor.Upload(values, std::vector<Bf16>(from, from + values.size()).data());
}

std::vector<Array> ArraysOf(const State& state) {
  std::vector<Array> arrays;
  for (size_t i = 0; i < state.tensors.size(); ++i)
    std::ranges::move(ArraysOfTensor(state, i), std::back_inserter(arrays));
  std::map<std::string, int64_t> matrices;  // so far, by their tensor and slot
  for (const auto& [matrix, slot, values] : state.matrix_states) {
    const std::string name =
        Cat("optimizer/", state.tensors[matrix.first].StoredName(), "/", slot.name);
    arrays.push_back({Cat(name, ".", matrices[name]++), {slot.rows, slot.cols}});
  }
  return arrays;
}

std::vector<StateSlice> HeldSlices(const State& state, bool with_optimizer) {
  std::vector<StateSlice> slices;
  const std::vector<int64_t> firsts = FirstArrays(state);
  for (const ShardRect& rect : state.rects) {
    const std::vector<StateSlice> own = SlicesOf(state, rect, firsts[rect.tensor]);
    slices.insert(slices.end(), own.begin(), with_optimizer ? own.end() : own.begin() + 1);
    if (with_optimizer)
      AddCompressorsSlices(state, rect, firsts[rect.tensor], /*writing=*/false, slices);
  }
  if (with_optimizer) AddMatrixSlices(state, firsts.back(), slices);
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
  const std::vector<int64_t> firsts = FirstArrays(state);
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
      for (const StateSlice& slice : SlicesOf(state, *rect, firsts[rect->tensor])) {
        if (count > 0) slices.push_back(slice.Rows(first, count));
      }
      at += rect->rows * rect->cols;
    }
  }
  for (const ShardRect& rect : state.rects)
    AddCompressorsSlices(state, rect, firsts[rect.tensor], /*writing=*/true, slices);
  AddMatrixSlices(state, firsts.back(), slices);
  return slices;
}

}  // namespace lockstep
