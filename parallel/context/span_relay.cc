#include "parallel/context/span_relay.h"

#include "graph/emitter.h"
#include "parallel/context/context_parallel.h"

namespace lockstep {
namespace {

class SpanRelay final : public Relay {
 public:
  SpanRelay(ContextMode mode, const Membership& ranks) : mode_(mode), ranks_(ranks) {}

  bool shared() const override { return true; }

  std::vector<kernels::DocumentStarts> Spans(const Emitter& e) const override {
    std::vector<kernels::DocumentStarts> spans;
    for (const auto& [first, count] : OwnSpans(mode_, ranks_, e.seq_len()))
      spans.push_back({e.io().ends(e.sequences()), first, count});
    return spans;
  }

  std::vector<Tensor> Gather(Emitter& e, const Tensor& own) const override {
    const Tensor all = e.Temporary(own.dtype, ranks_.size * own.rows, own.cols);
    e.Emit(Instruction::AllGather(Group::kContext, own, all));
    const auto each = std::ssize(PlacesOf(ranks_.index));
    std::vector<Tensor> by_position(ranks_.size * each);
    for (int rank = 0; rank < ranks_.size; ++rank) {
      for (int span = 0; const int place : PlacesOf(rank))
        by_position[place] = all.Part(rank, ranks_.size).Part(span++, each);
    }
    return by_position;
  }

  int PlaceOf(int own) const override { return PlacesOf(ranks_.index)[own]; }

 private:
  std::vector<int> PlacesOf(int rank) const {
    std::vector<int> places;
    const int64_t any_length = int64_t{2} * ranks_.size;
    for (const auto& [first, count] :
         OwnSpans(mode_, {.index = rank, .size = ranks_.size}, any_length))
      places.push_back(static_cast<int>(first / count));
    return places;
  }

  ContextMode mode_;
  Membership ranks_;
};

}  // namespace

std::shared_ptr<const Relay> NewSpanRelay(ContextMode mode, const Membership& ranks) {
  return std::make_shared<SpanRelay>(mode, ranks);
}

}  // namespace lockstep
