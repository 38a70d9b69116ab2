#pragma once

#include <lockstep/lockstep.h>

#include <map>
#include <string>
#include <vector>

#include "data/batch.h"

namespace lockstep::test {

struct Matrix {
  Matrix() = default;
  Matrix(int64_t rows, int64_t cols) : rows(rows), cols(cols), values(rows * cols) {}

  double* operator[](int64_t row) { return values.data() + row * cols; }
  const double* operator[](int64_t row) const { return values.data() + row * cols; }

  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<double> values;
};
using Matrices = std::map<std::string, Matrix>;

// One call of the public builder. Values are numbered as they are made.
struct Call {
  enum Kind {
    kEmbed,
    kLinear,
    kRmsNorm,
    kLayerNorm,
    kDropout,
    kRope,
    kAttention,
    kAdd,
    kGelu,
    kSwiGlu,
    kExperts,
    kLoss,
  };

  // The scope of the weights for one of a linear's outputs.
  std::string PathOf(size_t output) const {
    return outputs.size() == 1 ? path : path + ".p" + std::to_string(output);
  }

  Kind kind = kEmbed;
  int layer = 0;  // 0 comes before the blocks
  std::string name;
  std::string path;  // the name with that of its block
  std::vector<int> inputs;
  std::vector<int> outputs;
  bool bias = false;
  std::string table;
  double theta = 0;
};

// A model as a list of calls, with its weights and a batch. The weights are exact in FP8.
struct RandomGraph {
  static constexpr int kExperts = 4;
  static constexpr int kTopK = 2;
  static constexpr int kPaddingId = 0;
  static constexpr double kBalanceWeight = 0.5;
  static constexpr double kZWeight = 0.125;

  // Small sizes are odd ones too. Wide ones reach Hopper's kernels.
  enum Sizes { kSmall, kWide };
  static RandomGraph Draw(uint64_t seed, Sizes sizes, int64_t sequences);

  // Registers the architecture, and returns the words for SmallJob.
  std::string Register() const;
  // The calls, for a failure's message.
  std::string Describe() const;
  int64_t SizeOf(api::Width width) const;

  api::Shape shape;
  int64_t seq_len = 0;
  double dropout = 0;
  bool experts = false;
  double capacity_factor = 0;
  std::vector<Call> calls;
  std::vector<api::Width> widths;  // by value
  std::vector<int> results;        // by layer: the value that it hands on
  Matrices weights;
  Batch batch;
};

}  // namespace lockstep::test
