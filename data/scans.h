#pragma once

#include <map>
#include <string>

#include "data/blend.h"

namespace lockstep {

// Every rank packs the whole global batch, and so must know the documents in all of its windows.
// Each scans a share of the windows ahead, and the ranks exchange what they find. That only saves
// reads: a rank scans for itself any window that it has not heard of.
class SharedScans {
 public:
  // Gives this rank its share. It has none before.
  void Join(const World& world);
  // Scans this rank's share of the windows that so many sequences are likely to need.
  void ScanAhead(const Blend& blend, const Cursors& cursors, int64_t sequences,
                 const Blend::Visitor& scan);
  // Collective: tells all ranks what each has scanned since the last exchange.
  void Exchange(const World& world);

  // What a scan has found, or null.
  const TokenRanges* Find(const WindowTurn& turn) const;
  // Drops the windows that the cursors have passed.
  void Forget(const Cursors& cursors);

 private:
  int rank_ = -1;
  int ranks_ = 1;
  std::map<WindowTurn, TokenRanges> found_;
  std::string unsent_;
};

}  // namespace lockstep
