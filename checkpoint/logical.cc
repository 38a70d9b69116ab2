#include "checkpoint/logical.h"

#include <algorithm>
#include <optional>

#include "checkpoint/fixed_weights.h"
#include "checkpoint/mean_row.h"
#include "checkpoint/window.h"
#include "core/bytes.h"

namespace lockstep {
namespace {

MeanRow MeanRowOf(const StoredTensor& table) {
  MeanRow mean(table.shape[1]);
  std::vector<float> values(table.shape[1]);
  for (int64_t row = 0; row < table.shape[0]; ++row) {
    table.Read(row * table.shape[1], 1, values);
    mean.Add(values);
  }
  return mean;
}

// In a message to the root, its Rectangle goes before the values of each rect.
void Unpack(std::string_view message, const LogicalTensor& t, std::vector<float>& whole) {
  const bool transposed = t.form == LogicalTensor::kTransposed;
  while (!message.empty()) {
    const auto r = UnpackValue<Rectangle>(message);
    for (int64_t row = r.first_row; row < r.first_row + r.rows; ++row) {
      for (int64_t col = r.first_col; col < r.first_col + r.cols; ++col) {
        whole[transposed ? col * t.rows + row : row * t.cols + col] = UnpackValue<float>(message);
      }
    }
  }
}

}  // namespace

void DrawMasters(const State& state, uint64_t seed, Executor& executor) {
  for (const ShardRect& rect : state.rects) {
    const LogicalTensor& tensor = state.tensors[rect.tensor];
    executor.WithRows(rect.Of(&Trainable::masters), /*writes=*/true,
                      [&](const Tensor& rows, int64_t first) {
                        ReadOrDraw(tensor, {}, seed, rect.first_row + first, rect.first_col, rows,
                                   executor.stream());
                      });
  }
}

void LoadMasters(const State& state, const std::vector<StoredTensor>& stored, Executor& executor) {
  std::vector<float> values;
  for (const ShardRect& rect : state.rects) {
    const StoredTensor& source = stored[rect.tensor];
    if (source.shape.empty()) continue;
    const LogicalTensor& tensor = state.tensors[rect.tensor];
    const int64_t stored_rows =
        std::clamp<int64_t>(source.size() / tensor.cols - rect.first_row, 0, rect.rows);
    values.resize(rect.rows * rect.cols);
    ReadStored(tensor, source, {rect.first_row, rect.first_col, stored_rows, rect.cols}, values);
    if (stored_rows < rect.rows)
      MeanRowOf(source).Fill(std::span(values).subspan(stored_rows * rect.cols), rect.first_col,
                             rect.cols);
    executor.Upload(rect.state.masters, values.data());
  }
}

std::vector<float> GatherTensor(const State& state, int tensor, const StateView& which,
                                Executor& executor, const World& world) {
  if (state.tensors[tensor].fixed()) return {};
  std::string own;
  for (const ShardRect& rect : state.rects) {
    if (rect.tensor != tensor || !rect.counted()) continue;
    const Rectangle place = {rect.first_row, rect.first_col, rect.rows, rect.cols};
    const int64_t bytes = place.size() * SizeOf(DType::kF32);
    own.append(PackValue(place)).append(bytes, '\0');
    if (!which(rect.state)) continue;
    LS_CHECK(rect.Of(which).dtype == DType::kF32);
    executor.Download(&own[own.size() - bytes], rect.Of(which));
  }
  std::vector<float> whole(world.is_root() ? state.tensors[tensor].size() : 0, NAN);
  for (const std::string& message : world.Gather(own)) {
    Unpack(message, state.tensors[tensor], whole);
  }
  return whole;
}

Status SaveGradients(const std::string& path, const State& state, Executor& executor,
                     const World& world) {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(state.tensors.size());
  for (size_t i = 0; const LogicalTensor& t : state.tensors) {
    if (state.policies[i++].trained() && t.stack_index == 0)
      entries.push_back({t.StoredName(), t.StoredShape()});
  }
  std::optional<SafetensorsWriter> writer;
  if (world.is_root()) writer.emplace(path, entries);
  for (int tensor = 0; tensor < std::ssize(state.tensors); ++tensor) {
    if (!state.policies[tensor].trained()) continue;
    const std::vector<float> whole =
        GatherTensor(state, tensor, &Trainable::gradients, executor, world);
    if (writer) writer->Append(whole);
  }
  return world.Agree(writer ? writer->Close() : OkStatus());
}

}  // namespace lockstep
