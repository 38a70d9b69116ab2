#pragma once

#include <algorithm>
#include <vector>

#include "core/bytes.h"
#include "dist/world.h"

namespace lockstep {

// A sparse all-to-all: takes each row to the rank `destination(row)`, and returns the rows that
// came here, in no set order. A row makes a hop for each bit of its distance (Bruck's algorithm),
// so a rank talks to 2 log2(ranks) others, however many send to it. Collective.
template <class Row, class Destination>
std::vector<Row> RouteRows(const World& world, std::vector<Row> rows,
                           const Destination& destination) {
  for (int hop = 1; hop < world.size(); hop *= 2) {
    const auto leaving = std::partition(rows.begin(), rows.end(), [&](const Row& row) {
      return ((destination(row) - world.rank() + world.size()) % world.size() & hop) == 0;
    });
    const std::vector<Row> arrived =
        RowsOfBytes<Row>(world.Shift(BytesOfRows<Row>({leaving, rows.end()}), hop));
    rows.erase(leaving, rows.end());
    rows.insert(rows.end(), arrived.begin(), arrived.end());
  }
  return rows;
}

}  // namespace lockstep
