#pragma once

#include <cmath>
#include <optional>

#include "graph/builder.h"

namespace lockstep {

// What a recurrence's gates are made from. kernels/decay_gates.h has the formulas.
struct RecurrenceGates {
  Value a;                 // for each value head, or for each channel of its keys
  std::optional<Value> b;  // for each value head. With it, the state is written by the delta rule
};

struct RecurrenceOptions {
  LogicalTensor::Initializer a_log;
  LogicalTensor::Initializer dt_bias;
  bool a_log_in_4d = false;  // files hold it as [1, 1, heads, 1]
  float least_step = 0;
  float most_step = INFINITY;
};

// Linear attention, as kernels/recurrence.h defines it. Its weights are A_log and dt_bias, and
// without the delta rule the skip D. Under that rule the keys must be of unit length.
Value Recurrence(const Builder& b, Value q, Value k, Value v, const RecurrenceGates& gates,
                 const RecurrenceOptions& options);

}  // namespace lockstep
