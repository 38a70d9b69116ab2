#pragma once

#include <array>
#include <cstdint>

namespace lockstep {

enum class Collective : uint8_t { kAllReduce, kReduceScatter, kAllGather, kAllToAll, kSendRecv };

inline const char* Name(Collective collective) {
  constexpr std::array kNames = {"all_reduce", "reduce_scatter", "all_gather", "all_to_all",
                                 "send_recv"};
  return kNames[static_cast<int>(collective)];
}

}  // namespace lockstep
