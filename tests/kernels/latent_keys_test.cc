#include "kernels/latent_keys.h"

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(LatentAttentionKeys);

// In some rounds the rows are whole packs, and the heads are not.
TEST_P(LatentAttentionKeys, ShareTheRotaryPartAndSumItsGradient) {
  int round = 0;
  ForRounds([&] {
    const bool half_packs = round++ % 4 == 3;
    const int64_t heads = 2 * Between(1, 10);
    const int64_t own = Width(128) + (half_packs ? 4 : 0);
    const int64_t shared = Width(64);
    const int64_t value = Width(128);
    const int64_t key = own + shared;
    const kernels::LatentHeads sizes = {static_cast<int>(heads), static_cast<int>(own),
                                        static_cast<int>(shared), static_cast<int>(value)};
    const Array kv = Random(Between(1, 20), heads * (own + value));
    const Array rotary = Random(kv.rows, shared);
    const Array k = Blank(kv.rows, heads * key);
    const Array v = Blank(kv.rows, heads * value);
    Run(kernels::LatentKeys{kv, rotary, k, v, sizes});
    ExpectNear(k, [&](auto i, auto j) {
      return j % key < own ? kv(i, j / key * (own + value) + j % key) : rotary(i, j % key - own);
    });
    ExpectNear(v, [&](auto i, auto j) { return kv(i, j + (j / value + 1) * own); });

    const Array dk = Random(k.rows, k.cols);
    const Array dv = Random(v.rows, v.cols);
    const Array dkv = Blank(kv.rows, kv.cols);
    const Array drotary = Blank(kv.rows, shared);
    Run(kernels::LatentKeysBackward{dk, dv, dkv, drotary, sizes});
    ExpectNear(dkv, [&](auto i, auto j) {
      const int64_t head = j / (own + value);
      const int64_t at = j % (own + value);
      return at < own ? dk(i, head * key + at) : dv(i, head * value + at - own);
    });
    ExpectNear(drotary, [&](auto i, auto j) {
      double sum = 0;
      for (int64_t head = 0; head < heads; ++head) sum += dk(i, head * key + own + j);
      return sum;
    });
  });
}

}  // namespace
}  // namespace lockstep::test
