#include "tests/api/fp8_recorder.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"

namespace lockstep::test {

Fp8Recorder::Fp8Recorder(Executor& executor, int64_t tokens)
    : executor_(executor),
      tokens_(tokens),
      observation_(executor.Observe({.after = [this](const Instruction& i, Stream& /*on*/) {
        if (const auto cast = i.As<kernels::Cast>(); cast && cast->y) NoteLinear(*cast, i.origin);
        if (const auto cast = i.As<kernels::CastBlocks>(); cast && cast->y)
          NoteExperts(*cast, i.origin);
      }})) {}

Matrices Fp8Recorder::Of(const RandomGraph& graph) const {
  Matrices named;
  auto node = by_node_.begin();
  for (const Call& call : graph.calls) {
    if (call.kind != Call::kLinear && call.kind != Call::kExperts) continue;
    for (const auto& [suffix, operand] : (node++)->second) named[call.path + suffix] = operand;
  }
  return named;
}

template <class T>
std::vector<T> Fp8Recorder::Download(const Tensor& tensor) const {
  std::vector<T> values(tensor.size());
  executor_.Download(values.data(), tensor);
  return values;
}

void Fp8Recorder::NoteLinear(const kernels::Cast& cast, const Origin& origin) {
  const bool is_input = cast.y.dtype == DType::kE4M3;
  if (is_input && origin.phase != Phase::kForward) return;  // recomputed
  const float amax = Download<float>(cast.amax)[0];
  Matrix& all = by_node_[origin.node][is_input ? ".x" : ".dy"];
  all.rows += cast.y.rows;
  all.cols = cast.y.cols;
  WithFp8Type(cast.y.dtype, [&]<class T>() {
    for (const float value : Download<T>(cast.y)) all.values.push_back(value * (amax / T::kMax));
  });
}

void Fp8Recorder::NoteExperts(const kernels::CastBlocks& cast, const Origin& origin) {
  const bool forward = origin.phase == Phase::kForward;
  if (!forward && !cast.transposed) return;                        // recomputed
  std::vector<const char*> names = {forward ? "in.x" : "out.dy"};  // side by side
  if (cast.entries) {
    tokens_of_rows_ = Download<int>(cast.entries);
    for (int& entry : tokens_of_rows_)
      entry = entry / cast.choices + origin.micro_batch * static_cast<int>(cast.x.rows);
  } else {
    names = forward ? decltype(names){"out.x"} : decltype(names){"gate.dy", "up.dy"};
  }
  const std::vector<int> starts = Download<int>(cast.groups.starts);
  const std::vector<E4M3> values = Download<E4M3>(cast.y.values);
  const std::vector<float> amax = Download<float>(cast.y.amax);
  const int64_t width = cast.x.cols / std::ssize(names);
  Matrix unseen(tokens_, width);
  std::ranges::fill(unseen.values, NAN);
  for (int64_t i = 0; i < cast.groups.count * std::ssize(names); ++i) {
    const int64_t expert = i / std::ssize(names);
    const int64_t part = i % std::ssize(names);
    const std::string name = Cat(".block_sparse_moe.experts.", expert, ".", names[part]);
    Matrix& operand = by_node_[origin.node].try_emplace(name, unseen).first->second;
    for (int row = starts[expert]; row < starts[expert + 1]; ++row) {
      for (int64_t j = 0; j < width; ++j) {
        const int64_t col = part * width + j;
        const int64_t run = col / kernels::kFp8Block * cast.groups.rows + row;
        operand[tokens_of_rows_[row]][j] =
            values[run * kernels::kFp8Block + col % kernels::kFp8Block] * (amax[run] / E4M3::kMax);
      }
    }
  }
}

}  // namespace lockstep::test
