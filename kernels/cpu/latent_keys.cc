#include "kernels/latent_keys.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void LatentKeys::OnCpu(Stream& /*stream*/) const {
  ParallelRows(kv, [&]<class T>(int64_t row) {
    for (int64_t head = 0; head < sizes.heads; ++head) {
      const T* from = kv.row<T>(row) + head * sizes.latent();
      T* key = k.row<T>(row) + head * sizes.key();
      std::copy_n(from, sizes.own, key);
      std::copy_n(rotary.row<T>(row), sizes.shared, key + sizes.own);
      std::copy_n(from + sizes.own, sizes.value, v.row<T>(row) + head * sizes.value);
    }
  });
}

void LatentKeysBackward::OnCpu(Stream& /*stream*/) const {
  ParallelRows(dkv, [&]<class T>(int64_t row) {
    const T* keys = dk.row<T>(row);
    for (int64_t head = 0; head < sizes.heads; ++head) {
      T* to = dkv.row<T>(row) + head * sizes.latent();
      std::copy_n(keys + head * sizes.key(), sizes.own, to);
      std::copy_n(dv.row<T>(row) + head * sizes.value, sizes.value, to + sizes.own);
    }
    for (int64_t i = 0; i < sizes.shared; ++i) {
      float sum = 0;
      for (int64_t head = 0; head < sizes.heads; ++head)
        sum += keys[head * sizes.key() + sizes.own + i];
      drotary.row<T>(row)[i] = sum;
    }
  });
}

}  // namespace lockstep::kernels
