#pragma once

#include "kernels/kernel.h"
#include "kernels/team.h"

// The recurrence of linear attention. Each value head has a state S of [key_dim, value_dim], and at
// each token:
//
//   S *= exp(log_decay)              one factor, or one for each row
//   u = beta · (v - Sᵀ k)            the delta rule; without it, u = beta · v
//   S += k uᵀ
//   out = Sᵀ q + skip · v
//
// Neighbouring value heads share a head of queries and keys. A sequence is cut into chunks, and
// only the state at the start of each is saved. Each pass is a sweep over the chunks in turn, and
// work on all chunks at once:
//
//   forward    PrepareChunks, Sweep
//   backward   SweepBack, ChunkGradients
//
// docs/kernels.md has the algebra. Tensors hold states transposed, as [value_dim, key_dim].
namespace lockstep::kernels {

inline constexpr int kChunk = 64;  // tokens
inline constexpr int kMaxStateDim = 256;
// The log decay that clears the state. No lower one occurs, so their sums over a chunk stay
// precise.
inline constexpr float kForget = -40;

enum class RecurrenceRule {
  kGatedDelta,    // Gated DeltaNet: the delta rule, and a decay for each head
  kChannelDelta,  // KDA: the delta rule, and a decay for each channel of a key
  kStateSpace,    // Mamba-2's SSD: no delta rule, a decay for each head, and the skip
};

struct RecurrenceShape {
  LS_PORTABLE bool delta() const { return rule != RecurrenceRule::kStateSpace; }
  LS_PORTABLE bool by_channel() const { return rule == RecurrenceRule::kChannelDelta; }
  LS_PORTABLE int group() const { return heads / key_heads; }
  LS_PORTABLE int chunks() const { return (length + kChunk - 1) / kChunk; }  // of a sequence
  LS_PORTABLE int64_t tokens() const { return int64_t{sequences} * length; }
  LS_PORTABLE int64_t chunk_heads() const { return int64_t{sequences} * chunks() * heads; }

  LS_PORTABLE int64_t FirstRow(int sequence, int chunk) const {
    return int64_t{sequence} * length + int64_t{chunk} * kChunk;
  }
  LS_PORTABLE int TokensOf(int chunk) const {
    return length - chunk * kChunk < kChunk ? length - chunk * kChunk : kChunk;
  }
  // The place of a chunk of one head among all.
  LS_PORTABLE int64_t IndexOf(int sequence, int chunk, int head) const {
    return (int64_t{sequence} * chunks() + chunk) * heads + head;
  }

  // Why the tensor cores cannot take such heads in that type; null if they can.
  const char* ObstacleIn(DType dtype) const;

  RecurrenceRule rule = RecurrenceRule::kGatedDelta;
  int sequences = 0;
  int length = 0;
  int heads = 0;
  int key_heads = 0;
  int key_dim = 0;
  int value_dim = 0;

  LS_SCALARS(rule, sequences, length, heads, key_heads, key_dim, value_dim)
};

// What PrepareChunks leaves for the tensor cores, by IndexOf. The other implementations leave it
// alone, and it is absent where the tensor cores could not serve.
template <class Operand>
struct ChunkTables {
  static constexpr int kFactors = 4 * kChunk;

  auto operands() { return std::tie(scores, solves, factors, decayed); }

  Operand scores;  // [chunk_heads · kChunk, kChunk]: of queries with keys, times the decay between
  Operand solves;  // the same shape: what turns the delta rule's v - Sᵀk into u, for a chunk's S
  Operand factors;  // f32 [chunk_heads, kFactors]
  // With a decay for each channel, [tokens, 3 · heads · key_dim]: the queries and the keys times
  // the decay from the chunk's start, and the keys times that to its end.
  Operand decayed;
};

// What all four kernels read.
struct RecurrenceInputs {
  // All kernels of one recurrence answer alike.
  Choice Choose(const Target& target) const;
  // For a kernel of `flops` whose CTAs each take a chunk, or else each `columns` of a head's state.
  Pricing PricingOn(const Target& target, int columns = 0) const;
  auto operands() { return std::tie(q, k, v, log_decay, beta, skip); }

  In q;
  In k;
  In v;
  In log_decay;  // f32, a column for each head or each channel
  In beta;       // f32 and positive, a column for each head
  In skip;       // for each head; only kStateSpace has it
  RecurrenceShape shape;

  LS_SCALARS(shape)
};

// Writes the tables that are present. The delta rule needs keys no longer than 1.
struct PrepareChunks {
  static constexpr const char* kName = "prepare_chunks";

  RecurrenceInputs in;
  ChunkTables<Out> tables;

  double flops() const;
  Choice Choose(const Target& target) const { return in.Choose(target); }
  Pricing PricingOn(const Target& target) const { return in.PricingOn(target); }
  int64_t extra_bytes() const { return -in.v.bytes(); }
  LS_SCALARS(in)
  auto operands() { return std::tuple_cat(in.operands(), tables.operands()); }
  static void OnCpu(Stream& /*stream*/) {}
  void OnCuda(Stream& stream) const;
};

// Any of its results may be absent. With `transition` it takes the values for zeros, and starts
// from the identity: `last` is then the matrix by which the tokens multiply the state that they
// get. Without the delta rule that is diagonal, and `last` has only a row with the diagonal.
struct Sweep {
  static constexpr const char* kName = "sweep";

  RecurrenceInputs in;
  ChunkTables<In> tables;
  In initial;  // f32 [sequences, heads · value_dim · key_dim]; absent is zeros
  Out out;
  Out written;  // u, under the delta rule
  Out states;   // [chunk_heads · value_dim, key_dim]
  Out last;     // like `initial`
  bool transition = false;

  LS_PORTABLE int state_rows() const {
    return !transition ? in.shape.value_dim : in.shape.delta() ? in.shape.key_dim : 1;
  }
  LS_PORTABLE float InitialAt(int sequence, int head, int row, int col) const {
    if (transition) return row == col || !in.shape.delta() ? 1 : 0;
    return initial
               ? initial.row<float>(sequence)[(head * state_rows() + row) * in.shape.key_dim + col]
               : 0;
  }

  double flops() const;
  Choice Choose(const Target& target) const { return in.Choose(target); }
  Pricing PricingOn(const Target& target) const { return in.PricingOn(target, state_rows()); }
  LS_SCALARS(in, transition)
  auto operands() {
    return std::tuple_cat(in.operands(), tables.operands(),
                          std::tie(initial, out, written, states, last));
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// The gradients of the states, from the last chunk to the first. Any of its results may be absent.
struct SweepBack {
  static constexpr const char* kName = "sweep_back";

  RecurrenceInputs in;
  ChunkTables<In> tables;
  In dout;
  In dlast;  // like Sweep::last; absent is zeros
  Out dv;
  Out dstates;  // of the state at the end of each chunk
  Out dinitial;

  double flops() const;
  Choice Choose(const Target& target) const { return in.Choose(target); }
  Pricing PricingOn(const Target& target) const { return in.PricingOn(target, in.shape.value_dim); }
  int64_t extra_bytes() const { return -in.v.bytes(); }
  LS_SCALARS(in)
  auto operands() {
    return std::tuple_cat(in.operands(), tables.operands(),
                          std::tie(dout, dlast, dv, dstates, dinitial));
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

struct ChunkGradients {
  static constexpr const char* kName = "chunk_gradients";

  RecurrenceInputs in;
  In factors;  // of ChunkTables
  In written;
  In states;
  In dout;
  In dv;
  In dstates;
  Out dq;
  Out dk;
  Out dlog_decay;  // f32 and dense, as are the next two
  Out dlog_beta;
  Out dskips;  // each token's share of the skip's gradient

  double flops() const;
  Choice Choose(const Target& target) const { return in.Choose(target); }
  Pricing PricingOn(const Target& target) const { return in.PricingOn(target); }
  int64_t extra_bytes() const { return -in.v.bytes(); }
  LS_SCALARS(in)
  auto operands() {
    return std::tuple_cat(in.operands(), std::tie(factors, written, states, dout, dv, dstates, dq,
                                                  dk, dlog_decay, dlog_beta, dskips));
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Carries a state through one span of tokens that is known only by its summary: to = from ·
// transition + added. With `backward` the states are gradients, and the transition is transposed.
// All are f32 and shaped as in Sweep, and `from` may be absent for zeros.
struct CarryState {
  static constexpr const char* kName = "carry_state";
  static constexpr int kRows = 8;  // of one head's state, that a task takes

  In from;
  In transition;
  In added;
  Out to;
  RecurrenceShape shape;
  bool backward = false;

  double flops() const {
    return from && shape.delta() ? 2 * static_cast<double>(to.size()) * shape.key_dim : 0;
  }
  LS_PORTABLE int64_t parts() const { return CeilDiv(shape.value_dim, kRows); }
  int64_t tasks() const { return to.rows * shape.heads * parts(); }

  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t sequence = task / parts() / shape.heads;
    const int64_t head = task / parts() % shape.heads;
    const int64_t top = task % parts() * kRows;
    const int64_t dim = shape.key_dim;
    const float* matrix = transition.row<float>(sequence) + head * dim * (shape.delta() ? dim : 1);
    const auto start_of = [&](int i) {
      return (head * shape.value_dim + (top + i < shape.value_dim ? top + i : top)) * dim;
    };
    for (int64_t d = team.index(); d < dim; d += team.size()) {
      float sums[kRows];
      for (int i = 0; i < kRows; ++i) sums[i] = added.row<float>(sequence)[start_of(i) + d];
      for (int64_t e = shape.delta() ? 0 : d; from && e < (shape.delta() ? dim : d + 1); ++e) {
        const float factor = matrix[!shape.delta() ? d : backward ? d * dim + e : e * dim + d];
        for (int i = 0; i < kRows; ++i)
          sums[i] += from.row<float>(sequence)[start_of(i) + e] * factor;
      }
      for (int i = 0; i < kRows; ++i) to.row<float>(sequence)[start_of(i) + d] = sums[i];
    }
  }

  LS_SCALARS(shape, backward)
  auto operands() { return std::tie(from, transition, added, to); }
};

}  // namespace lockstep::kernels
