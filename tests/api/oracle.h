#pragma once

#include <optional>

#include "tests/api/random_graph.h"

// A RandomGraph's loss and gradients in float64, from the textbook's formulas. With Lockstep it
// shares only the random numbers of dropout and of fixed routing.
namespace lockstep::test {

struct OracleOptions {
  // With a seed, each call's results and their gradients get random errors as large as those of
  // rounding to bf16. That shows how much noise rounding makes in this graph.
  std::optional<uint64_t> noise_seed;
  // The FP8 operands that a Program found, which the linears then multiply in place of their own.
  // An oracle that rounded for itself would soon break a tie the other way, and drift off. Their
  // names are a linear's path with ".x" or ".dy". An expert has in.x, gate.dy, up.dy, out.x and
  // out.dy, which are NaN for the tokens that it did not get.
  const Matrices* fp8 = nullptr;
};

struct OracleResult {
  double loss = 0;
  double balance_loss = 0;
  double z_loss = 0;
  std::vector<std::vector<double>> loads;  // by router and expert
  Matrices gradients;
  Matrices replaced;  // its own values of the FP8 operands
};

OracleResult RunOracle(const RandomGraph& graph, const OracleOptions& options = {});

}  // namespace lockstep::test
