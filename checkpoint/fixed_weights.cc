#include "checkpoint/fixed_weights.h"

#include <algorithm>

#include "core/hash.h"
#include "kernels/elementwise.h"
#include "kernels/fill_drawn.h"
#include "kernels/nf4.h"
#include "kernels/random.h"

namespace lockstep {
namespace {

constexpr int64_t kElementsOfAFixedBand = 1 << 22;

// Takes a rect through the device in bands of rows: first as f32, and then as it is held.
class FixedRectFiller {
 public:
  FixedRectFiller(const FixedRect& rect, const State& state)
      : rect_(rect),
        tensor_(state.tensors[rect.tensor]),
        in_nf4_(state.policies[rect.tensor].in_nf4),
        first_col_(rect.first_col),
        cols_(rect.cols),
        held_cols_(rect.cols) {
    using kernels::nf4::kBlock;
    if (in_nf4_) {
      first_col_ = rect.first_col / kBlock * kBlock;
      cols_ = std::min(RoundUp(rect.first_col + rect.cols, kBlock), tensor_.cols) - first_col_;
      held_cols_ = kernels::nf4::WordsOfARow(rect.first_col, rect.cols);
    }
    band_rows_ = std::min(CeilDiv(kElementsOfAFixedBand, cols_), rect.rows);
  }

  // The room that each of the two forms of a band needs at most.
  int64_t bytes() const {
    return RoundUp(band_rows_ * std::max(cols_, held_cols_) * SizeOf(DType::kF32), 256);
  }

  void Fill(const StoredTensor& stored, uint64_t seed, std::byte* room, Executor& executor) const {
    Stream& stream = executor.stream();
    const int64_t end = rect_.first + rect_.weights.rows;
    const int64_t end_row = CeilDiv(end, held_cols_);
    for (int64_t row = rect_.first / held_cols_; row < end_row; row += band_rows_) {
      const int64_t rows = std::min(band_rows_, end_row - row);
      const Tensor wide = Tensor::Dense(DType::kF32, rows, cols_, room);
      const Tensor held = Tensor::Dense(rect_.weights.dtype, rows, held_cols_, room + bytes());
      ReadOrDraw(tensor_, stored, seed, rect_.first_row + row, first_col_, wide, stream);
      in_nf4_ ? kernels::Launch(stream, kernels::QuantizeNf4{wide, held})
              : kernels::Launch(stream, kernels::Copy{wide, held});

      const int64_t from = std::max(rect_.first, row * held_cols_);
      const int64_t count = std::min(end, (row + rows) * held_cols_) - from;
      const Tensor own = held.Flat().Rows(from - row * held_cols_, count);
      executor.WithRows(rect_.weights.Rows(from - rect_.first, count), /*writes=*/true,
                        [&](const Tensor& to, int64_t first) {
                          stream.Copy(to.data(), own.Rows(first, to.rows).data(), to.bytes());
                        });
    }
  }

 private:
  const FixedRect& rect_;
  const LogicalTensor& tensor_;
  bool in_nf4_;
  int64_t first_col_;  // of those that are read, which in NF4 make up whole blocks
  int64_t cols_;
  int64_t held_cols_;
  int64_t band_rows_ = 0;
};

}  // namespace

void ReadStored(const LogicalTensor& tensor, const StoredTensor& stored, const Rectangle& place,
                std::span<float> to) {
  const bool transposed = tensor.form == LogicalTensor::kTransposed;
  const int64_t row_step = transposed ? 1 : tensor.cols;
  const int64_t col_step = transposed ? tensor.rows : 1;
  for (int64_t row = 0; row < place.rows; ++row) {
    stored.Read((place.first_row + row) * row_step + place.first_col * col_step, col_step,
                to.subspan(row * place.cols, place.cols));
  }
}

void ReadOrDraw(const LogicalTensor& tensor, const StoredTensor& stored, uint64_t seed,
                int64_t first_row, int64_t first_col, const Tensor& to, Stream& stream) {
  if (stored.shape.empty()) {
    const auto& [mean, stddev, law] = tensor.initial;
    const kernels::FillNormal fill = {.y = to,
                                      .key = Hash(tensor.name, seed),
                                      .first = first_row * tensor.cols + first_col,
                                      .logical_cols = tensor.cols,
                                      .mean = mean,
                                      .stddev = stddev};
    return law.kind == InitialLaw::kNormal ? kernels::Launch(stream, fill)
                                           : kernels::Launch(stream, kernels::FillDrawn{fill, law});
  }

  std::vector<float> values(to.size());
  ReadStored(tensor, stored, {first_row, first_col, to.rows, to.cols}, values);
  stream.Upload(to.data(), values.data(), to.bytes());
}

void FillFixedWeights(const State& state, const std::vector<StoredTensor>& stored, uint64_t seed,
                      Executor& executor) {
  int64_t bytes = 0;
  for (const FixedRect& rect : state.fixed)
    bytes = std::max(bytes, 2 * FixedRectFiller(rect, state).bytes());
  if (bytes == 0) return;

  // Offloaded weights pass through the idle memory themselves.
  const auto is_away = [&](const FixedRect& rect) { return executor.IsOffloaded(rect.weights); };
  const bool has_room =
      std::ssize(executor.Idle()) >= bytes && std::ranges::none_of(state.fixed, is_away);
  const Memory more = has_room ? nullptr : executor.stream().device().Allocate(bytes);
  LS_CHECK((has_room || more) && "no memory to load frozen weights through");
  for (const FixedRect& rect : state.fixed) {
    FixedRectFiller(rect, state)
        .Fill(stored.empty() ? StoredTensor() : stored[rect.tensor], seed,
              has_room ? executor.Idle().data() : more.get(), executor);
  }
  executor.stream().Synchronize();
}

}  // namespace lockstep
