#pragma once

#include "kernels/cuda/hopper/attention_tiles.cuh"
#include "kernels/cuda/launch.cuh"

// The work that a mask leaves. A task owns a tile of rows of one head, which are queries or keys,
// and steps through the columns, on the other side, that any of those rows meets. Causality,
// windows and documents all give each row one span of columns, whose ends never move left from row
// to row:
//
//           begin       step 0    |   step 1    |   step 2
//   row 0         | x x x x x x x | x x x x x x | x . . . . .
//                 | . x x x x x x | x x x x x x | x x . . . .
//                 | . . . . . x x | x x x x x x | x x x . . .
//
// So no step lies wholly outside the mask, and only the first and the last few need to apply it.
namespace lockstep::kernels::hopper::attention {

enum class Side { kQueries, kKeys };

struct Span {
  int begin;
  int end;
};

struct Mask {
  // The columns that a row meets. Rows past the end of the sequence count as its last.
  template <Side kRows>
  __device__ Span SpanOf(int sequence, int row) const {
    row = min(row, shape.length - 1);
    if constexpr (kRows == Side::kKeys) {
      const int by_document = Reach(*this, sequence, row);
      return {shape.causal ? row : 0, min(min(by_document, row + window), shape.length)};
    } else {
      return {first_keys ? first_keys[shape.Row(sequence, row)] : max(row + 1 - window, 0),
              shape.causal ? row + 1 : shape.length};
    }
  }

  AttentionShape shape;
  AttentionPlace place;
  Tensor ends;
  int window;       // as LocalWindow gives it
  int* first_keys;  // with documents: for each query, the first key that it is not blind to
};

struct FindFirstKeys {
  __device__ void operator()(int64_t sequence, int64_t query) const {
    int low = 0;
    for (int high = mask.shape.length; low < high;) {
      const int middle = (low + high) / 2;
      if (FirstBlindQuery(mask, sequence, middle) > query) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    mask.first_keys[mask.shape.Row(sequence, query)] = low;
  }

  Mask mask;
};

// `room` has an int for each token, if the kernel has documents.
template <class Kernel>
Mask MakeMask(Stream& stream, const Kernel& k, int* room) {
  const Mask mask = {k.shape, k.place, k.ends, LocalWindow(k), k.ends ? room : nullptr};
  if (k.ends) ForEachPack<1>(stream, k.ends, FindFirstKeys{mask});
  return mask;
}

// The spans of a consumer thread's two rows.
template <Side kRows>
class OwnSpans {
 public:
  __device__ void Find(const Mask& mask, TileCoord tile) {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower)
      spans_[lower] = mask.SpanOf<kRows>(tile.sequence, tile.row + OwnRow() + 8 * lower);
  }

  // Sets to -infinity the scores that the mask hides, of the step that starts at column `first`.
  template <size_t N>
  __device__ void Apply(int first, float (&scores)[N]) const {
    const bool whole = spans_[1].begin <= first && first + 2 * static_cast<int>(N) <= spans_[0].end;
    if (__all_sync(~0U, whole)) return;
    first += accum::LaneCol();
    const Span own[2] = {{spans_[0].begin - first, spans_[0].end - first},
                         {spans_[1].begin - first, spans_[1].end - first}};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Span& span = own[accum::Row(i) / 8];
      scores[i] = accum::Col(i) >= span.begin && accum::Col(i) < span.end ? scores[i] : -INFINITY;
    }
  }

 private:
  Span spans_[2];
};

struct BandTask {
  TileCoord tile;
  int begin;  // the first column
  int steps;  // at least 1, and 0 after the last task
};

// A dynamic persistent scheduler. Tasks come in sections of heads whose columns L2 can hold, and
// within each the longest under a causal mask come first. Only the first section may be short.
template <Side kRows, int kTileRows, int kStepCols>
class TaskList {
 public:
  // `counter` must be 0 at the launch.
  TaskList(const AttentionShape& shape, int sms, int* counter)
      : counter_(counter),
        heads_(kRows == Side::kKeys ? shape.kv_heads : shape.heads),
        all_heads_(shape.sequences * heads_),
        tiles_(CeilDiv(shape.length, kTileRows)),
        ctas_(std::min(sms, all_heads_ * tiles_)) {
    constexpr int64_t kSectionBytes = 16 << 20;
    const int64_t head_bytes = int64_t{2} * shape.length * (shape.head_dim() + shape.value_dim());
    const int64_t cached = kRows == Side::kKeys ? kSectionBytes / head_bytes / shape.group()
                                                : kSectionBytes / head_bytes * shape.group();
    // To end together, the CTAs need a long and a short task each.
    section_ = static_cast<int>(std::max<int64_t>(cached, CeilDiv(2 * ctas_, tiles_)));
  }

  int ctas() const { return ctas_; }

  // A ticket is a task's index less the number of CTAs, whose first tasks need no counter.
  __device__ int FirstTicket() const { return static_cast<int>(blockIdx.x) - ctas_; }
  __device__ int NextTicket() const { return atomicAdd(counter_, 1); }

  __device__ BandTask At(const Mask& mask, int ticket) const {
    const int index = ticket + ctas_;
    if (index >= all_heads_ * tiles_) return {};
    const int end = all_heads_ - (all_heads_ - 1 - index / tiles_) / section_ * section_;
    const int begin = max(end - section_, 0);
    const int own = index - begin * tiles_;
    const int which = begin + own % (end - begin);
    const int rank = own / (end - begin);
    const TileCoord tile = {which / heads_, which % heads_,
                            (kRows == Side::kKeys ? rank : tiles_ - 1 - rank) * kTileRows};
    const int first = mask.SpanOf<kRows>(tile.sequence, tile.row).begin;
    const int last = mask.SpanOf<kRows>(tile.sequence, tile.row + kTileRows - 1).end;
    return {tile, first, max((last - first + kStepCols - 1) / kStepCols, 1)};
  }

 private:
  int* counter_;
  int heads_;
  int all_heads_;  // over all sequences
  int tiles_;      // of each head
  int ctas_;
  int section_;  // in heads
};

}  // namespace lockstep::kernels::hopper::attention
