#pragma once

#include <vector>

#include "study/points.h"

namespace lockstep {

// Where several series have one label, adds to it the settings in which they differ. Those that
// still have one label, as when only their files differ, are numbered from the oldest.
void TellApart(std::vector<Point>& points);

}  // namespace lockstep
