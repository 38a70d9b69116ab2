#pragma once

#include "core/tensor.h"

namespace lockstep {

class Emitter;

// A run of each sequence's queries, and an equally long run of its keys and values.
struct AttentionBlock {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor samples;  // the kSample field of q's tokens
  int64_t first_query = 0;
  int64_t first_key = 0;
};

// An output, and the log-sum-exp of each row's scores, by which outputs over different keys merge.
struct AttentionResult {
  Tensor out;
  Tensor lse;
};

// An op on q, k, v and samples that can work through its keys block by block, as a ring needs.
class Blockwise {
 public:
  virtual ~Blockwise() = default;

  // Room for the log-sum-exps of `runs` runs of queries, each `rows` long, one below the other.
  virtual Tensor NewLse(Emitter& e, int64_t runs, int64_t rows) const = 0;
  virtual void Attend(Emitter& e, const AttentionBlock& block, const AttentionResult& to) const = 0;
  // Folds the result over one more block into `sum`, whose output is f32.
  virtual void Merge(Emitter& e, const AttentionBlock& block, const AttentionResult& more,
                     const AttentionResult& sum) const = 0;
  // Writes the block's share of the gradients into `d`. `whole` is the result over all keys.
  virtual void AttendBackward(Emitter& e, const AttentionBlock& block, const AttentionResult& whole,
                              const Tensor& dout, const AttentionBlock& d) const = 0;
  // What happens once for all keys, such as adding a sink; and the gradient of that.
  virtual void Finish(Emitter& e, const AttentionResult& whole) const = 0;
  virtual void FinishBackward(Emitter& e, const AttentionResult& whole,
                              const Tensor& dout) const = 0;
};

}  // namespace lockstep
