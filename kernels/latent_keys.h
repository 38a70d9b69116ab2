#pragma once

#include "kernels/alignment.h"
#include "kernels/kernel.h"

// In multi-head latent attention (MLA) a head's key is its own part, and then a rotary part that
// all heads share. `kv` holds each head's own part of the key, and then its value.
namespace lockstep::kernels {

struct LatentHeads {
  LS_PORTABLE int key() const { return own + shared; }
  LS_PORTABLE int latent() const { return own + value; }  // a head's columns of `kv`
  bool wide() const { return (own | shared | value) % kWide == 0; }

  int heads = 0;
  int own = 0;
  int shared = 0;
  int value = 0;

  LS_SCALARS(heads, own, shared, value)
};

struct LatentKeys {
  static constexpr const char* kName = "latent_keys";

  In kv;
  In rotary;
  Out k;
  Out v;
  LatentHeads sizes;

  LS_SCALARS(sizes)
  auto operands() { return std::tie(kv, rotary, k, v); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// The rotary part's gradient is the sum over the heads, in their order.
struct LatentKeysBackward {
  static constexpr const char* kName = "latent_keys_backward";

  In dk;
  In dv;
  Out dkv;
  Out drotary;
  LatentHeads sizes;

  LS_SCALARS(sizes)
  auto operands() { return std::tie(dk, dv, dkv, drotary); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
