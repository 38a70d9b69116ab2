#include "kernels/attention.h"

#include <dnnl.h>

#include <array>
#include <vector>

#include "core/device/fixed_tiles.h"
#include "kernels/cpu/loops.h"
#include "kernels/math.h"

// Each thread takes whole heads, widened to f32, and works through a band of queries at a time.
namespace lockstep::kernels {
namespace {

constexpr int kBand = 64;

// The thread's working matrices. They last between calls, so a step allocates nothing.
enum Slot { kQ, kK, kV, kOut, kDout, kDq, kDk, kDv, kScores, kDscores, kSlots };

Tensor Working(Slot slot, int64_t rows, int64_t cols) {
  thread_local std::vector<float> memory[kSlots];
  if (std::ssize(memory[slot]) < rows * cols) memory[slot].resize(rows * cols);
  return Tensor::Dense(DType::kF32, rows, cols, memory[slot].data());
}

// c = alpha · a · b + beta · c in f32, with 'T' for an operand that is transposed and 'N' for one
// that is not. Inside a parallel loop it runs on the calling thread.
void Sgemm(float alpha, const Tensor& a, char a_form, const Tensor& b, char b_form, float beta,
           const Tensor& c) {
  const int64_t depth = a_form == 'T' ? a.rows : a.cols;
  LS_CHECK(dnnl_sgemm(a_form, b_form, c.rows, c.cols, depth, alpha, a.data<float>(), a.stride,
                      b.data<float>(), b.stride, beta, c.data<float>(), c.stride) == dnnl_success);
}

Tensor Head(const Tensor& tensor, const AttentionShape& shape, int sequence, int head, int width) {
  return tensor.Rows(shape.Row(sequence, 0), shape.length).Cols(int64_t{head} * width, width);
}

template <class From, class To>
void Convert(const Tensor& from, const Tensor& to) {
  for (int64_t row = 0; row < to.rows; ++row) {
    const From* in = from.row<From>(row);
    To* out = to.row<To>(row);
#pragma omp simd
    for (int64_t i = 0; i < to.cols; ++i) out[i] = static_cast<float>(in[i]);
  }
}

template <class T>
Tensor Widened(Slot slot, const Tensor& head) {
  const Tensor wide = Working(slot, head.rows, head.cols);
  Convert<T, float>(head, wide);
  return wide;
}

// The queries from `first` on, and the run of keys that any of them sees.
struct Band {
  template <class Kernel>
  Band(const Kernel& k, int sequence, int first)
      : first(first), rows(std::min(kBand, k.shape.length - first)), causal(k.shape.causal) {
    const int end = causal ? first + rows : k.shape.length;
    for (int row = 0, key = 0; row < rows; ++row) {
      while (key < end && FirstBlindQuery(k, sequence, key) <= first + row) ++key;
      if (row == 0) first_key = std::min(key, end - 1);
      hidden[row] = key - first_key;
    }
    keys = end - first_key;
  }

  Tensor Keys(const Tensor& head) const { return head.Rows(first_key, keys); }
  // A row sees the band's keys from hidden[row] up to this.
  int End(int row) const { return causal ? first + row + 1 - first_key : keys; }

  int first;
  int rows;
  bool causal;
  int first_key = 0;
  int keys = 0;
  std::array<int, kBand> hidden{};
};

// Returns the log-sum-exp.
float Softmax(float* x, const Band& band, int row) {
  x = std::fill_n(x, band.hidden[row], 0.F);
  const int visible = band.End(row) - band.hidden[row];
  const int keys = band.keys - band.hidden[row];
  const float max = Largest(x, visible);
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < keys; ++i) {
    x[i] = i < visible ? Exp(x[i] - max) : 0;
    sum += x[i];
  }
  const float inverse = sum == 0 ? 0 : 1 / sum;
#pragma omp simd
  for (int i = 0; i < keys; ++i) x[i] *= inverse;
  return max + std::log(sum);
}

template <class Kernel>
void Drop(const Kernel& k, int sequence, int head, const Band& band, int row, float* x) {
  if (k.shape.options.dropout == 0) return;
  for (int key = band.hidden[row]; key < band.End(row); ++key)
    x[key] *= Kept(k, sequence, head, band.first + row, band.first_key + key);
}

template <class T>
void AttendHead(const AttentionForward& k, int sequence, int head) {
  const AttentionShape& shape = k.shape;
  const Tensor q = Widened<T>(kQ, Head(k.q, shape, sequence, head, shape.head_dim()));
  const Tensor keys =
      Widened<T>(kK, Head(k.k, shape, sequence, head / shape.group(), shape.head_dim()));
  const Tensor values =
      Widened<T>(kV, Head(k.v, shape, sequence, head / shape.group(), shape.value_dim()));
  const Tensor out = Working(kOut, q.rows, values.cols);
  float* lse = k.lse.data<float>() + shape.LseIndex(sequence, head, 0);

  for (int first = 0; first < shape.length; first += kBand) {
    const Band band(k, sequence, first);
    const Tensor p = Working(kScores, band.rows, band.keys);
    Sgemm(shape.scale(), q.Rows(first, band.rows), 'N', band.Keys(keys), 'T', 0, p);
    for (int row = 0; row < band.rows; ++row) {
      lse[first + row] = Softmax(p.row<float>(row), band, row);
      Drop(k, sequence, head, band, row, p.row<float>(row));
    }
    Sgemm(1, p, 'N', band.Keys(values), 'N', 0, out.Rows(first, band.rows));
  }
  Convert<float, T>(out, Head(k.out, shape, sequence, head, shape.value_dim()));
}

// Adds one query head's share to dk and dv.
template <class T>
void DifferentiateHead(const AttentionBackward& k, int sequence, int head, const Tensor& keys,
                       const Tensor& values, const Tensor& dk, const Tensor& dv) {
  const AttentionShape& shape = k.shape;
  const Tensor q = Widened<T>(kQ, Head(k.q, shape, sequence, head, shape.head_dim()));
  const Tensor out = Widened<T>(kOut, Head(k.out, shape, sequence, head, shape.value_dim()));
  const Tensor dout = Widened<T>(kDout, Head(k.dout, shape, sequence, head, shape.value_dim()));
  const Tensor dq = Working(kDq, q.rows, q.cols);
  const float* lse = k.lse.data<float>() + shape.LseIndex(sequence, head, 0);

  for (int first = 0; first < shape.length; first += kBand) {
    const Band band(k, sequence, first);
    const Tensor p = Working(kScores, band.rows, band.keys);
    const Tensor ds = Working(kDscores, band.rows, band.keys);
    Sgemm(shape.scale(), q.Rows(first, band.rows), 'N', band.Keys(keys), 'T', 0, p);
    Sgemm(1, dout.Rows(first, band.rows), 'N', band.Keys(values), 'T', 0, ds);
    for (int row = 0; row < band.rows; ++row) {
      const int query = first + row;
      const int hidden = band.hidden[row];
      const int end = band.End(row);
      const float* o = out.row<float>(query);
      const float* d = dout.row<float>(query);
      float delta = 0;
#pragma omp simd reduction(+ : delta)
      for (int i = 0; i < shape.value_dim(); ++i) delta += o[i] * d[i];

      auto* probability = p.row<float>(row);
      auto* gradient = ds.row<float>(row);
      const float log_sum = lse[query];
      Drop(k, sequence, head, band, row, gradient);
#pragma omp simd
      for (int i = 0; i < band.keys; ++i) {
        probability[i] = i >= hidden && i < end ? Exp(probability[i] - log_sum) : 0;
        gradient[i] = probability[i] * (gradient[i] - delta);
      }
      Drop(k, sequence, head, band, row, probability);
    }
    Sgemm(1, p, 'T', dout.Rows(first, band.rows), 'N', 1, band.Keys(dv));
    Sgemm(shape.scale(), ds, 'T', q.Rows(first, band.rows), 'N', 1, band.Keys(dk));
    Sgemm(shape.scale(), ds, 'N', band.Keys(keys), 'N', 0, dq.Rows(first, band.rows));
  }
  Convert<float, T>(dq, Head(k.dq, shape, sequence, head, shape.head_dim()));
}

template <class T>
void DifferentiateGroup(const AttentionBackward& k, int sequence, int kv_head) {
  const AttentionShape& shape = k.shape;
  const Tensor keys = Widened<T>(kK, Head(k.k, shape, sequence, kv_head, shape.head_dim()));
  const Tensor values = Widened<T>(kV, Head(k.v, shape, sequence, kv_head, shape.value_dim()));
  const Tensor dk = Working(kDk, keys.rows, keys.cols);
  const Tensor dv = Working(kDv, values.rows, values.cols);
  std::fill_n(dk.data<float>(), dk.size(), 0.F);
  std::fill_n(dv.data<float>(), dv.size(), 0.F);
  for (int head = kv_head * shape.group(); head < (kv_head + 1) * shape.group(); ++head) {
    DifferentiateHead<T>(k, sequence, head, keys, values, dk, dv);
  }
  Convert<float, T>(dk, Head(k.dk, shape, sequence, kv_head, shape.head_dim()));
  Convert<float, T>(dv, Head(k.dv, shape, sequence, kv_head, shape.value_dim()));
}

// The GEMMs of a lone head would take all threads, and sum in an order that depends on their
// number.
template <class Body>
void ForHeads(Stream& stream, int64_t heads, const Body& body) {
  const bool one_thread = stream.State<FixedTiles>().on;
  ParallelFor(heads, [&](int i) {
    if (one_thread) omp_set_num_threads(1);  // until ParallelFor returns
    body(i);
  });
}

}  // namespace

void AttentionForward::OnCpu(Stream& stream) const {
  WithFloatType(q.dtype, [&]<class T>() {
    ForHeads(stream, int64_t{shape.sequences} * shape.heads,
             [&](int i) { AttendHead<T>(*this, i / shape.heads, i % shape.heads); });
  });
}

void AttentionMerge::OnCpu(Stream& /*stream*/) const {
  WithFloatType(block.dtype, [&]<class T>() {
    ParallelFor(out.rows, [&](int64_t row) {
      for (int head = 0; head < shape.heads; ++head) {
        const int64_t slot = shape.LseIndex(row / shape.length, head, row % shape.length);
        const Blend blend(lse.data<float>()[slot], block_lse.data<float>()[slot]);
        lse.data<float>()[slot] = blend.lse;
        const T* added = block.row<T>(row) + head * shape.value_dim();
        float* sum = out.row<float>(row) + head * shape.value_dim();
#pragma omp simd
        for (int i = 0; i < shape.value_dim(); ++i)
          sum[i] = blend.of_old * sum[i] + blend.of_block * added[i];
      }
    });
  });
}

void AttentionBackward::OnCpu(Stream& stream) const {
  WithFloatType(q.dtype, [&]<class T>() {
    ForHeads(stream, int64_t{shape.sequences} * shape.kv_heads,
             [&](int i) { DifferentiateGroup<T>(*this, i / shape.kv_heads, i % shape.kv_heads); });
  });
}

}  // namespace lockstep::kernels
