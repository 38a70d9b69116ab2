#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "graph/ops/moe.h"

namespace lockstep {

// The bytes of the files that go with a model's weights, by name.
using ModelFiles = std::map<std::string, std::string>;

struct RopeConfig {
  enum Scaling { kNone, kLinear, kLlama3 };

  double theta = 10000;
  Scaling scaling = kNone;
  double factor = 1;
  // Of kLlama3: wavelengths between original_positions / high and / low are scaled in part.
  double low = 1;
  double high = 4;
  int64_t original_positions = 8192;
};

struct DropoutRates {
  float attention = 0;
  float embedding = 0;
  float residual = 0;
};

struct ModelConfig {
  // Qwen2 is a Llama with qkv_bias, and Qwen3 one with qk_norm. With experts, a Llama is a Mixtral.
  enum Family { kLlama, kGpt2 };

  // What decides the function that given weights compute, as names and values.
  std::vector<std::pair<std::string, std::string>> Traits() const;
  // Every field as text, to tell whether two models are the same.
  std::string Describe() const;

  bool IsSparse(int64_t layer) const;
  int64_t SparseLayers() const;

  Family family = kLlama;
  std::string architecture;  // if registered from outside; it takes a Llama's sizes
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  int64_t positions = 0;       // learned ones, which only GPT-2 has
  std::vector<int64_t> eos;    // the ids that end a document
  std::optional<int64_t> bos;  // the id that starts one
  bool tied = false;
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  float norm_eps = 1e-5;
  RopeConfig rope;
  // A sliding window, or 0. It is never applied, so longer sequences are refused.
  int64_t window = 0;
  std::vector<int64_t> full_layers;  // blocks that have no window in a model with one
  DropoutRates dropout;
  float init_stddev = 0.02;
  bool scaled_init = false;
  RoutingConfig routing;
  int64_t expert_ffn = 0;
  int64_t shared_experts = 0;
  std::vector<int64_t> dense_layers;  // blocks that keep their MLP in a model with experts
  std::string folder;                 // the Hugging Face folder; empty for a preset
  std::shared_ptr<const ModelFiles> saved_files;  // a checkpoint's, in place of a folder's
};

// The preset, folder or cached model of the Hub that the settings name, with their overrides.
StatusOr<ModelConfig> ResolveModel(const ModelSettings& settings);

}  // namespace lockstep
