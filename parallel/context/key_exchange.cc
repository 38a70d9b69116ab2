#include "parallel/context/key_exchange.h"

#include <algorithm>
#include <utility>

#include "kernels/elementwise.h"
#include "parallel/context/context_parallel.h"

namespace lockstep {
namespace {

// What both exchanges know. The sequence has two spans for each rank, numbered by position.
class ZigzagExchange : public KeyExchange {
 protected:
  ZigzagExchange(Emitter& e, int64_t reach, const Tensor& dkv)
      : e_(e),
        ring_(e.options().groups[Group::kContext]),
        reach_(reach),
        length_(e.seq_len() / ring_.size / 2),
        kv_(e.Temporary(e.Input(1).dtype, e.Input(1).rows, PairWidth(e))),
        dkv_(dkv) {
    e.Emit(kernels::Copy{e.Input(1), KeysOf(e, kv_)});
    e.Emit(kernels::Copy{e.Input(2), ValuesOf(e, kv_)});
  }

  int SpanOf(int rank, int half) const {
    const auto spans =
        OwnSpans(ContextMode::kRing, {.index = rank, .size = ring_.size}, e_.seq_len());
    return static_cast<int>(spans[half].first / length_);
  }
  int OwnSpan(int half) const { return SpanOf(ring_.index, half); }
  int HalfOf(int span) const { return span < ring_.size ? 0 : 1; }

  // How many of a span's last keys the queries see that come `distance` spans later.
  int64_t Reached(int distance) const {
    if (distance <= 0) return distance == 0 ? length_ : 0;
    return std::clamp<int64_t>(reach_ - 1 - (distance - 1) * length_, 0, length_);
  }

  RingBlock Block(int query_half, int key_span, const Tensor& pair) const {
    return {{e_.Input(0).Part(query_half, 2), KeysOf(e_, pair), ValuesOf(e_, pair),
             e_.Input(3).Part(0, 2), OwnSpan(query_half) * length_, key_span * length_},
            query_half,
            HalfOf(key_span)};
  }

  void AddShare(const RingBlock& block) {
    e_.Emit(kernels::Copy{block.share, dkv_.Part(block.key_half, 2), /*accumulate=*/true});
  }

  Emitter& e_;
  const Membership& ring_;
  const int64_t reach_;
  const int64_t length_;  // of a span
  Tensor kv_;
  Tensor dkv_;
};

// All keys go round the ring. The sums of their gradients follow them, one step behind, in f32.
class RingExchange final : public ZigzagExchange {
 public:
  RingExchange(Emitter& e, int64_t reach, const Tensor& dkv) : ZigzagExchange(e, reach, dkv) {}

  int steps() const override { return ring_.size; }

  std::vector<RingBlock> Blocks(int step) override {
    const Tensor kv = std::exchange(kv_, step + 1 < steps() ? PassOn(kv_) : Tensor{});
    const int owner = (ring_.index + ring_.size - step) % ring_.size;
    std::vector<RingBlock> blocks;
    for (const auto& [q, k] : {std::pair{0, 0}, {0, 1}, {1, 0}, {1, 1}}) {
      if (Reached(OwnSpan(q) - SpanOf(owner, k)) > 0)
        blocks.push_back(Block(q, SpanOf(owner, k), kv.Part(k, 2)));
    }
    return blocks;
  }

  void Return(int /*step*/, const std::vector<RingBlock>& blocks) override {
    for (const RingBlock& block : blocks) AddShare(block);
    dkv_ = PassOn(dkv_);
  }

  Tensor Gradient() override { return dkv_; }

 private:
  // Sends `own` to the next rank, and returns what the previous one sends.
  Tensor PassOn(const Tensor& own) {
    const Tensor received = e_.TemporaryLike(own);
    e_.Emit(Instruction::SendRecv(Group::kContext)
                .Send(own, (ring_.index + 1) % ring_.size)
                .Receive(received, (ring_.index + ring_.size - 1) % ring_.size));
    return received;
  }
};

// In step d, each span of queries gets its halo: the keys that its window reaches in the span d
// before it, straight from their owner. Their gradients go straight back. With three ranks:
//
//   span    0     1     2     3     4     5
//   rank    0 --> 1 --> 2     2 --> 1 --> 0     step 1
//
// A rank emits a step's send/recv even if that is empty, so that all ranks' passes have as many.
class HaloExchange final : public ZigzagExchange {
 public:
  HaloExchange(Emitter& e, int64_t reach, const Tensor& dkv) : ZigzagExchange(e, reach, dkv) {}

  int steps() const override { return 1 + static_cast<int>(CeilDiv(reach_ - 1, length_)); }

  std::vector<RingBlock> Blocks(int step) override {
    Deliver(keys_on_their_way_);
    const Tensor halos = step + 1 < steps() ? std::exchange(halos_, SendKeys(step + 1)) : halos_;
    std::vector<RingBlock> blocks;
    for (const int half : {0, 1}) {
      const int span = OwnSpan(half) - step;
      if (span < 0) continue;
      blocks.push_back(
          Block(half, span, IsRemote(span) ? halos.Part(half, 2) : kv_.Part(HalfOf(span), 2)));
    }
    return blocks;
  }

  void Return(int step, const std::vector<RingBlock>& blocks) override {
    Deliver(shares_on_their_way_);
    Instruction transfer = Instruction::SendRecv(Group::kContext);
    for (const RingBlock& block : blocks) {
      const int span = OwnSpan(block.query_half) - step;
      if (IsRemote(span)) {
        transfer.Send(Packed(Tail(block.share, step)), OwnerOf(span));
      } else {
        AddShare(block);
      }
    }
    for (const int half : {0, 1}) {
      const int reader = OwnSpan(half) + step;
      if (!IsRemote(reader)) continue;
      const Tensor sum = Tail(dkv_.Part(half, 2), step);
      const Tensor share = e_.Temporary(kv_.dtype, sum.rows, sum.cols);
      transfer.Receive(share, OwnerOf(reader));
      shares_on_their_way_.push_back({share, sum, /*accumulate=*/true});
    }
    e_.Emit(transfer);
  }

  Tensor Gradient() override {
    Deliver(shares_on_their_way_);
    return dkv_;
  }

 private:
  int OwnerOf(int span) const { return std::min(span, 2 * ring_.size - 1 - span); }
  // Whether there is such a span, and on another rank.
  bool IsRemote(int span) const { return OwnerOf(span) >= 0 && OwnerOf(span) != ring_.index; }

  // The part of a span's pair that is a halo in `step`, with a row for each sequence.
  Tensor Tail(const Tensor& pair, int step) const {
    const int64_t rows = Reached(step);
    if (rows == length_) return pair;
    return pair.Reshaped(e_.sequences(), length_ * pair.cols)
        .Cols((length_ - rows) * pair.cols, rows * pair.cols);
  }

  Tensor Packed(const Tensor& tail) {
    if (tail.dense()) return tail;
    const Tensor packed = e_.TemporaryLike(tail);
    e_.Emit(kernels::Copy{tail, packed});
    return packed;
  }

  // Returns a whole span for each half's halo. The keys before a halo are hidden, but must be
  // finite.
  Tensor SendKeys(int step) {
    const Tensor halos = e_.TemporaryLike(kv_);
    if (Reached(step) < length_) e_.Emit(kernels::Zero{halos});
    Instruction transfer = Instruction::SendRecv(Group::kContext);
    for (const int half : {0, 1}) {
      if (const int reader = OwnSpan(half) + step; IsRemote(reader))
        transfer.Send(Packed(Tail(kv_.Part(half, 2), step)), OwnerOf(reader));
      const int span = OwnSpan(half) - step;
      if (!IsRemote(span)) continue;
      const Tensor halo = Tail(halos.Part(half, 2), step);
      const Tensor packed = halo.dense() ? halo : e_.TemporaryLike(halo);
      transfer.Receive(packed, OwnerOf(span));
      if (!halo.dense()) keys_on_their_way_.push_back({packed, halo});
    }
    e_.Emit(transfer);
    return halos;
  }

  // What is received is put in its place a step later, so that it has time to arrive.
  void Deliver(std::vector<kernels::Copy>& copies) {
    for (const kernels::Copy& copy : std::exchange(copies, {})) e_.Emit(copy);
  }

  Tensor halos_;  // of the next step
  std::vector<kernels::Copy> keys_on_their_way_;
  std::vector<kernels::Copy> shares_on_their_way_;
};

}  // namespace

// A window of over half the sequence reaches nearly as many keys as the ring moves, and the ring
// spreads the work more evenly over its steps.
std::unique_ptr<KeyExchange> KeyExchange::Begin(Emitter& e, int64_t reach, const Tensor& dkv) {
  if (reach - 1 <= e.seq_len() / 2) return std::make_unique<HaloExchange>(e, reach, dkv);
  return std::make_unique<RingExchange>(e, reach, dkv);
}

}  // namespace lockstep
