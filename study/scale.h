#pragma once

#include <vector>

namespace lockstep {

// An axis of a chart, which covers some values and has round ticks.
struct Scale {
  enum Kind { kLinear, kFromZero, kLog, kDoubling };

  // A scale over the values, which must be finite, and for kLog and kDoubling above 0.
  static Scale Over(const std::vector<double>& values, Kind kind);

  // A value's place on the axis, from 0 to 1.
  double Share(double value) const;

  bool logarithmic = false;
  double low = 0;
  double high = 1;
  std::vector<double> ticks;
};

}  // namespace lockstep
