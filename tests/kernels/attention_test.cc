#include "kernels/attention.h"

#include <cmath>
#include <numeric>

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using kernels::AttentionShape;

struct Problem {
  AttentionShape shape;
  kernels::AttentionPlace place;
  Array q, k, v, samples, dout, ends;
};

// In float64, one query at a time.
struct Reference {
  explicit Reference(const Problem& p)
      : out(p.q.size()), dq(p.q.size()), dk(p.k.size()), dv(p.k.size()) {
    for (int sequence = 0; sequence < p.shape.sequences; ++sequence) {
      for (int head = 0; head < p.shape.heads; ++head) {
        for (int query = 0; query < p.shape.length; ++query) Attend(p, sequence, head, query);
      }
    }
  }

  void Attend(const Problem& p, int sequence, int head, int query) {
    const AttentionShape& s = p.shape;
    const int keys = s.causal ? query + 1 : s.length;
    const double scale = 1 / std::sqrt(s.head_dim);
    const int64_t at = (s.Row(sequence, query) * s.heads + head) * s.head_dim;
    const auto place = [&](int key) {
      return (s.Row(sequence, key) * s.kv_heads + head / s.group()) * s.head_dim;
    };
    const auto dot = [&](const Array& own, const Array& other, int key) {
      return std::inner_product(&own.values[at], &own.values[at] + s.head_dim,
                                &other.values[place(key)], 0.0);
    };
    const auto kept = [&](int key) {
      return p.place.Kept(static_cast<int>(p.samples(sequence)), head, query, key);
    };

    const auto seen = [&](int key) {
      return !p.ends || p.place.first_query + query < p.ends(sequence, key);
    };
    std::vector<double> weight;
    double total = 0;
    double expected_slope = 0;
    for (int key = 0; key < keys; ++key) {
      total += weight.emplace_back(seen(key) ? std::exp(scale * dot(p.q, p.k, key)) : 0);
      expected_slope += weight[key] * kept(key) * dot(p.dout, p.v, key);
    }
    lse.push_back(std::log(total));
    for (int key = 0; key < keys; ++key) {
      const double share = weight[key] / total * kept(key);
      const double dscore = scale * weight[key] / total *
                            (kept(key) * dot(p.dout, p.v, key) - expected_slope / total);
      for (int i = 0; i < s.head_dim; ++i) {
        out[at + i] += share * p.v.values[place(key) + i];
        dq[at + i] += dscore * p.k.values[place(key) + i];
        dk[place(key) + i] += dscore * p.q.values[at + i];
        dv[place(key) + i] += share * p.dout.values[at + i];
      }
    }
  }

  std::vector<double> out, lse, dq, dk, dv;
};

class Attention : public KernelTest {
 protected:
  int Int(int low, int high) { return static_cast<int>(Between(low, high)); }

  // In bf16 on CUDA, the wide rounds without dropout run on cuDNN. The last rounds suit Hopper's
  // own backward kernel, and have more tasks than it has blocks.
  void CheckRounds(bool masked) {
    int round = 0;
    const auto check = [&] {
      Problem p{.shape = {.sequences = Int(1, 3),
                          .length = Int(2, 150),
                          .kv_heads = Int(1, 2),
                          .head_dim = static_cast<int>(Width(round < 2 ? 254 : 128)),
                          .causal = round / 2 % 3 != 2}};
      p.shape.heads = p.shape.kv_heads * Int(1, 3);
      if (round >= 12 && round < 16) p.place = {{0.3F, 9}, 2, 40, 11};
      const bool tiled = round >= 16 && wide();
      if (tiled) {
        const int group = round == 17 ? 1 : 2;
        p.shape = {round < 21 ? 12 : 1, 384, 4 * group, 4, round % 4 == 1 ? 64 : 128, round < 21};
      }
      if (masked) AddDocuments(p);
      Check(p, /*deterministic=*/++round % 4 == 0 && !tiled);
    };
    const bool hopper = GetParam() == std::tuple(DeviceKind::kCuda, DType::kBf16);
    ForRounds(check, hopper ? 24 : 16);
  }

 private:
  // Where the queries come after the keys, the last document reaches them all.
  void AddDocuments(Problem& p) {
    const int length = p.shape.length;
    p.place.first_key = 40;
    p.place.first_query = p.shape.causal ? 40 : 40 + length;
    int end = 0;
    p.ends = Filled(DType::kI32, p.shape.sequences, length, [&](int64_t sequence, int64_t key) {
      if (key == 0 || key == end)
        end = static_cast<int>(key) + Int(1, sequence % 2 == 0 ? length : 9);
      return 40 + (end < length ? end : 2 * length);
    });
  }

  void Check(Problem& p, bool deterministic) {
    const AttentionShape& shape = p.shape;
    const int64_t rows = shape.Row(shape.sequences, 0);
    p.q = Random(rows, int64_t{shape.heads} * shape.head_dim);
    p.k = Random(rows, int64_t{shape.kv_heads} * shape.head_dim);
    p.v = Random(rows, p.k.cols);
    p.dout = Random(rows, p.q.cols);
    p.samples = Integers(shape.sequences, 0, 1000);

    const Array out = Blank(rows, p.q.cols);
    const Array lse =
        Blank(DType::kF32, int64_t{shape.sequences} * shape.heads, shape.length, true);
    const Array dq = Blank(rows, p.q.cols);
    const Array dk = Blank(rows, p.k.cols);
    const Array dv = Blank(rows, p.k.cols);
    Run(kernels::AttentionForward{p.q, p.k, p.v, p.samples, out, lse, shape, p.place, p.ends});
    Run(kernels::AttentionBackward{p.q, p.k, p.v, p.samples, out, lse, p.dout, dq, dk, dv, shape,
                                   p.place, p.ends, deterministic});

    // The backward pass starts from the rounded output, and cuDNN also rounds the probabilities.
    const Reference expected(p);
    const auto expect = [&](const Array& got, const std::vector<double>& values, double slack) {
      const auto element = [&](auto i, auto j) { return values[i * got.cols + j]; };
      ExpectNear(got, element, slack);
    };
    expect(out, expected.out, 4);
    expect(lse, expected.lse, 1);
    expect(dq, expected.dq, 16);
    expect(dk, expected.dk, 16);
    expect(dv, expected.dv, 16);
  }
};
LS_INSTANTIATE_KERNEL_SUITE(Attention);

TEST_P(Attention, ForwardAndBackward) { CheckRounds(/*masked=*/false); }

TEST_P(Attention, WithinDocuments) { CheckRounds(/*masked=*/true); }

TEST_P(Attention, Merge) {
  ForRounds([&] {
    const AttentionShape shape = {2, static_cast<int>(Between(1, 40)), 3, 1,
                                  static_cast<int>(Width(200))};
    const Array block = Random(shape.Row(2, 0), 3 * shape.head_dim);
    const Array out = Random(DType::kF32, block.rows, block.cols);
    const Array block_lse = Random(DType::kF32, 6 * shape.length, 1, 30);
    const Array lse = Random(DType::kF32, 6 * shape.length, 1);
    Run(kernels::AttentionMerge{block, block_lse, out, lse, shape});
    ExpectNear(lse,
               [&](auto i, auto) { return std::log(std::exp(lse(i)) + std::exp(block_lse(i))); });
    ExpectNear(out, [&](auto i, auto j) {
      const int64_t slot = shape.LseIndex(i / shape.length, j / shape.head_dim, i % shape.length);
      return std::lerp(out(i, j), block(i, j), 1 / (1 + std::exp(lse(slot) - block_lse(slot))));
    });
  });
}

}  // namespace
}  // namespace lockstep::test
