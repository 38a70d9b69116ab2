#pragma once

#include <memory>
#include <vector>

#include "graph/emitter.h"
#include "graph/ops/blockwise.h"

// How the keys and values of ring attention reach the ranks whose queries see them, and how their
// gradients come back. Keys and values travel side by side, as a pair, and so do their gradients.
namespace lockstep {

// The attention of one of this rank's two spans of queries to a span of keys at hand.
struct RingBlock : AttentionBlock {
  Tensor Queries(const Tensor& t) const { return t.Part(query_half, 2); }

  int query_half;
  int key_half;       // of the rank that owns them
  Tensor share = {};  // going backward, the block's gradient of the pair
};

inline int64_t PairWidth(const Emitter& e) { return e.Input(1).cols + e.Input(2).cols; }
inline Tensor KeysOf(const Emitter& e, const Tensor& pair) { return pair.Cols(0, e.Input(1).cols); }
inline Tensor ValuesOf(const Emitter& e, const Tensor& pair) {
  return pair.Cols(e.Input(1).cols, e.Input(2).cols);
}

// One pass of one node. Each step's Blocks is called in order, and going backward then its Return.
class KeyExchange {
 public:
  // A query sees `reach` keys at most. Going backward, `dkv` is f32 zeros of the own pair's shape.
  static std::unique_ptr<KeyExchange> Begin(Emitter& e, int64_t reach, const Tensor& dkv = {});
  virtual ~KeyExchange() = default;

  virtual int steps() const = 0;
  // Also sends off the keys of the next step.
  virtual std::vector<RingBlock> Blocks(int step) = 0;
  // Starts the blocks' shares on their way to the keys' owners.
  virtual void Return(int step, const std::vector<RingBlock>& blocks) = 0;
  // After the last step: the gradient of this rank's own pair.
  virtual Tensor Gradient() = 0;
};

}  // namespace lockstep
