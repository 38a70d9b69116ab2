#pragma once

#include "kernels/math.h"
#include "kernels/recurrence.h"
#include "kernels/team.h"

// The recurrence as it is defined, token by token and in f32: the CPU's kernels, and CUDA's for
// what the tensor cores cannot take. The columns of a state do not meet in a sweep, so a task takes
// kLanes of them: some vectors on the CPU, and one on CUDA.
#ifdef __CUDACC__
#define LS_SIMD(...)
#else
#define LS_PRAGMA(text) _Pragma(#text)
#define LS_SIMD(...) LS_PRAGMA(omp simd __VA_ARGS__)
#endif

namespace lockstep::kernels::by_token {

// A weak decay is applied thousands of times over, so it must have no bias in its last bit, as a
// GPU's exponential has.
LS_PORTABLE float Decay(float log_decay) {
  const float x = log_decay;
  const float near_one = 1 + x * (1 + x * (1.F / 2 + x * (1.F / 6 + x * (1.F / 24))));
  return x <= kForget ? 0 : x > -0.03F ? near_one : Exp(x);
}

// Some columns of one head's state, and the token that is being applied to them.
template <class T, int kLanes>
struct StateColumns {
  using Values = float[kLanes];

  static int64_t Tasks(const RecurrenceShape& s, int columns) {
    return int64_t{s.sequences} * s.heads * CeilDiv(columns, kLanes);
  }

  LS_TASK StateColumns(const RecurrenceInputs& inputs, int all_columns, int64_t task)
      : in(inputs), columns(all_columns), key_dim(inputs.shape.key_dim) {
    const int64_t parts = CeilDiv(columns, kLanes);
    first = static_cast<int>(task % parts) * kLanes;
    count = columns - first < kLanes ? columns - first : kLanes;
    head = static_cast<int>(task / parts % in.shape.heads);
    sequence = static_cast<int>(task / parts / in.shape.heads);
  }

  // Calls body(element, its row in a tensor of transposed states, its column there).
  template <class Body>
  LS_TASK void ForElements(const Body& body) {
    for (int j = 0; j < count; ++j) {
      for (int d = 0; d < key_dim; ++d) body(state[d][j], first + j, d);
    }
  }
  LS_TASK void StoreChunk(const Tensor& states, int chunk) {
    const int64_t top = in.shape.IndexOf(sequence, chunk, head) * columns;
    if (states) ForElements([&](float s, int row, int d) { states.row<T>(top + row)[d] = s; });
  }
  LS_TASK float& InSequence(const Tensor& states, int row, int d) const {
    return states.row<float>(sequence)[(head * columns + row) * key_dim + d];
  }

  LS_TASK void LoadToken(int64_t row) {
    const int key = head / in.shape.group() * key_dim;
    const float* logs = in.log_decay.row<float>(row);
    for (int d = 0; d < key_dim; ++d) {
      q[d] = in.q.row<T>(row)[key + d];
      k[d] = in.k.row<T>(row)[key + d];
      decay[d] = Decay(in.shape.by_channel() ? logs[head * key_dim + d] : logs[head]);
    }
    beta = in.beta.row<float>(row)[head];
    skip = in.skip ? static_cast<float>(in.skip.data<T>()[head]) : 0;
  }
  // The task's part of a row of values, which reads as zeros if they are absent.
  LS_TASK void Load(const Tensor& values, int64_t row, Values& to) const {
    for (int j = 0; j < kLanes; ++j)
      to[j] = values && j < count
                  ? static_cast<float>(values.row<T>(row)[head * columns + first + j])
                  : 0;
  }
  LS_TASK void Store(const Values& from, const Tensor& values, int64_t row) const {
    for (int j = 0; values && j < count; ++j)
      values.row<T>(row)[head * columns + first + j] = from[j];
  }

  // Replaces each element by update(element, d, j), and adds the dot products of the new columns
  // with `vector` to `dots`.
  template <class Update>
  LS_TASK void UpdateAndRead(const float* vector, Values& dots, const Update& update) {
    for (int d = 0; d < key_dim; ++d) {
      LS_SIMD()
      for (int j = 0; j < kLanes; ++j) {
        state[d][j] = update(state[d][j], d, j);
        dots[j] += vector[d] * state[d][j];
      }
    }
  }
  LS_TASK void Clear() {
    for (int d = 0; d < key_dim; ++d) {
      for (int j = 0; j < kLanes; ++j) state[d][j] = 0;
    }
  }

  const RecurrenceInputs& in;
  int columns;
  int key_dim;
  int sequence;
  int head;
  int first;
  int count;
  float beta = 0;
  float skip = 0;
  float q[kMaxStateDim];
  float k[kMaxStateDim];
  float decay[kMaxStateDim];
  Values state[kMaxStateDim];
};

template <class T, int kLanes>
LS_TASK void SweepColumns(const Sweep& kernel, int64_t task) {
  const RecurrenceShape& shape = kernel.in.shape;
  StateColumns<T, kLanes> s(kernel.in, kernel.state_rows(), task);
  s.Clear();
  s.ForElements(
      [&](float& x, int row, int d) { x = kernel.InitialAt(s.sequence, s.head, row, d); });
  const Tensor values = kernel.transition ? Tensor{} : Tensor(kernel.in.v);
  for (int t = 0; t < shape.length; ++t) {
    if (t % kChunk == 0) s.StoreChunk(kernel.states, t / kChunk);
    const int64_t row = shape.FirstRow(s.sequence, 0) + t;
    float u[kLanes];
    float out[kLanes];
    float recalled[kLanes] = {};
    s.LoadToken(row);
    s.Load(values, row, u);
    s.UpdateAndRead(s.k, recalled, [&](float x, int d, int /*j*/) { return x * s.decay[d]; });
    for (int j = 0; j < kLanes; ++j) {
      out[j] = s.skip * u[j];
      u[j] = s.beta * (shape.delta() ? u[j] - recalled[j] : u[j]);
    }
    s.UpdateAndRead(s.q, out, [&](float x, int d, int j) { return x + s.k[d] * u[j]; });
    s.Store(u, kernel.written, row);
    s.Store(out, kernel.out, row);
  }
  if (kernel.last)
    s.ForElements([&](float x, int row, int d) { s.InSequence(kernel.last, row, d) = x; });
}

template <class T, int kLanes>
LS_TASK void SweepColumnsBack(const SweepBack& kernel, int64_t task) {
  const RecurrenceShape& shape = kernel.in.shape;
  StateColumns<T, kLanes> s(kernel.in, shape.value_dim, task);
  s.Clear();
  if (kernel.dlast)
    s.ForElements([&](float& x, int row, int d) { x = s.InSequence(kernel.dlast, row, d); });
  for (int t = shape.length - 1; t >= 0; --t) {
    if (t + 1 == shape.length || (t + 1) % kChunk == 0) s.StoreChunk(kernel.dstates, t / kChunk);
    const int64_t row = shape.FirstRow(s.sequence, 0) + t;
    float dout[kLanes];
    float dv[kLanes] = {};
    float drecalled[kLanes];
    s.LoadToken(row);
    s.Load(kernel.dout, row, dout);
    s.UpdateAndRead(s.k, dv, [&](float x, int d, int j) { return x + s.q[d] * dout[j]; });
    for (int j = 0; j < kLanes; ++j) {
      drecalled[j] = shape.delta() ? -s.beta * dv[j] : 0;
      dv[j] = s.beta * dv[j] + s.skip * dout[j];
    }
    s.Store(dv, kernel.dv, row);
    for (int d = 0; d < s.key_dim; ++d) {
      LS_SIMD()
      for (int j = 0; j < kLanes; ++j)
        s.state[d][j] = (s.state[d][j] + s.k[d] * drecalled[j]) * s.decay[d];
    }
  }
  if (kernel.dinitial)
    s.ForElements([&](float x, int row, int d) { s.InSequence(kernel.dinitial, row, d) = x; });
}

// The gradients of one chunk and one head of keys. Once u and its gradient are known, every element
// of a state follows a recurrence of its own, so the members of a team each take rows of it.
template <class T, int kLanes>
class ChunkOfKeyHead {
 public:
  static int64_t Tasks(const RecurrenceShape& s) { return s.chunk_heads() / s.group(); }

  LS_TASK ChunkOfKeyHead(const ChunkGradients& kernel, int64_t task)
      : kernel_(kernel),
        shape_(kernel.in.shape),
        key_head_(static_cast<int>(task % shape_.key_heads)),
        chunk_(static_cast<int>(task / shape_.key_heads % shape_.chunks())),
        sequence_(static_cast<int>(task / shape_.key_heads / shape_.chunks())),
        tokens_(shape_.TokensOf(chunk_)),
        top_(shape_.FirstRow(sequence_, chunk_)) {}

  template <class Team>
  LS_TASK void Run(Team team) const {
    const int first_head = key_head_ * shape_.group();
    const int end = first_head + shape_.group();
    for (int head = first_head; head < end; ++head) StartSums(head, team);
    for (int first = 0; first < shape_.key_dim; first += team.size()) {
      const int d = first + team.index();
      const int col = key_head_ * shape_.key_dim + d;
      const bool exists = d < shape_.key_dim;
      Channel c = {};
      for (int t = 0; exists && t < tokens_; ++t) {
        c.q[t] = kernel_.in.q.row<T>(top_ + t)[col];
        c.k[t] = kernel_.in.k.row<T>(top_ + t)[col];
      }
      for (int head = first_head; head < end; ++head) {
        Gates gates = {};
        for (int j = 0; exists && j < shape_.value_dim; j += kLanes) Follow(head, d, j, c, gates);
        AddGates(head, d, gates, team);
      }
      for (int t = 0; exists && t < tokens_; ++t) {
        kernel_.dq.row<T>(top_ + t)[col] = c.dq[t];
        kernel_.dk.row<T>(top_ + t)[col] = c.dk[t];
      }
    }
  }

 private:
  // A channel of the queries and keys, and its share of one head's gates' gradients, by token.
  struct Channel {
    float q[kChunk], k[kChunk], dq[kChunk], dk[kChunk];
  };
  struct Gates {
    float dlog_decay[kChunk], dlog_beta[kChunk];
  };

  LS_TASK const T* ValuesOf(const Tensor& values, int t, int head) const {
    return values.row<T>(top_ + t) + head * shape_.value_dim;
  }
  LS_TASK float& Of(const Tensor& gates, int t, int col) const {
    return gates.row<float>(top_ + t)[col];
  }

  // Writes what needs no state, and zeros for the rest.
  template <class Team>
  LS_TASK void StartSums(int head, Team team) const {
    for (int t = 0; t < tokens_; ++t) {
      const T* values = ValuesOf(shape_.delta() ? kernel_.written : kernel_.in.v, t, head);
      const T* gradients = ValuesOf(shape_.delta() ? kernel_.dv : kernel_.dout, t, head);
      float dot = 0;
      for (int j = team.index(); j < shape_.value_dim; j += team.size())
        dot += values[j] * gradients[j];
      dot = team.Sum(dot);
      if (team.index() != 0) continue;
      Of(kernel_.dlog_beta, t, head) = shape_.delta() ? dot / Of(kernel_.in.beta, t, head) : 0;
      if (kernel_.dskips) Of(kernel_.dskips, t, head) = dot;
      if (!shape_.by_channel()) Of(kernel_.dlog_decay, t, head) = 0;
    }
  }

  // Runs row d of the state forward through the chunk and its gradient back, from column `first`
  // on.
  LS_TASK void Follow(int head, int d, int first, Channel& c, Gates& gates) const {
    const int count = shape_.value_dim - first < kLanes ? shape_.value_dim - first : kLanes;
    const int64_t state_row = shape_.IndexOf(sequence_, chunk_, head) * shape_.value_dim + first;
    const Tensor& written = shape_.delta() ? kernel_.written : kernel_.in.v;
    const float recalls = shape_.delta() ? -1 : 0;
    float state[kLanes];
    float dstate[kLanes];
    float decay[kChunk];
    float beta[kChunk];
    float decayed[kChunk][kLanes];
    for (int j = 0; j < count; ++j) {
      state[j] = kernel_.states.row<T>(state_row + j)[d];
      dstate[j] = kernel_.dstates.row<T>(state_row + j)[d];
    }
    for (int t = 0; t < tokens_; ++t) {
      const T* u = ValuesOf(written, t, head) + first;
      const T* dout = ValuesOf(kernel_.dout, t, head) + first;
      decay[t] = Decay(
          Of(kernel_.in.log_decay, t, shape_.by_channel() ? head * shape_.key_dim + d : head));
      beta[t] = shape_.delta() ? 1 : Of(kernel_.in.beta, t, head);  // as far as `written` lacks it
      float dq = 0;
      LS_SIMD(reduction(+ : dq))
      for (int j = 0; j < count; ++j) {
        decayed[t][j] = state[j] * decay[t];
        state[j] = decayed[t][j] + c.k[t] * beta[t] * u[j];
        dq += state[j] * dout[j];
      }
      c.dq[t] += dq;
    }
    for (int t = tokens_ - 1; t >= 0; --t) {
      const T* u = ValuesOf(written, t, head) + first;
      const T* dout = ValuesOf(kernel_.dout, t, head) + first;
      const T* dv = ValuesOf(kernel_.dv, t, head) + first;
      float dk = 0;
      float dlog_decay = 0;
      LS_SIMD(reduction(+ : dk, dlog_decay))
      for (int j = 0; j < count; ++j) {
        const float dafter = dstate[j] + c.q[t] * dout[j];
        const float ddecayed = dafter + recalls * c.k[t] * dv[j];
        dk += dafter * beta[t] * u[j] + recalls * dv[j] * decayed[t][j];
        dlog_decay += ddecayed * decayed[t][j];
        dstate[j] = ddecayed * decay[t];
      }
      c.dk[t] += dk;
      gates.dlog_decay[t] += dlog_decay;
      gates.dlog_beta[t] += dk * c.k[t];  // without the delta rule, beta only scales the key
    }
  }

  template <class Team>
  LS_TASK void AddGates(int head, int d, const Gates& gates, Team team) const {
    for (int t = 0; t < tokens_; ++t) {
      if (shape_.by_channel()) {
        if (d < shape_.key_dim)
          Of(kernel_.dlog_decay, t, head * shape_.key_dim + d) = gates.dlog_decay[t];
        continue;
      }
      const float dlog_decay = team.Sum(gates.dlog_decay[t]);
      const float dlog_beta = shape_.delta() ? 0 : team.Sum(gates.dlog_beta[t]);
      if (team.index() != 0) continue;
      Of(kernel_.dlog_decay, t, head) += dlog_decay;
      Of(kernel_.dlog_beta, t, head) += dlog_beta;
    }
  }

  const ChunkGradients& kernel_;
  const RecurrenceShape& shape_;
  int key_head_;
  int chunk_;
  int sequence_;
  int tokens_;
  int64_t top_;  // the chunk's first row
};

}  // namespace lockstep::kernels::by_token
