#pragma once

#include "kernels/route.h"

// Moves rows between the order of the tokens and that of the experts or ranks they go to. A token's
// slots are the rows that its copies take in the other order.
namespace lockstep::kernels {

// In place of the choices or slots of a row that holds no token. No kernel touches such a row.
inline constexpr int kVacant = -2;

// Orders the choices of some neighbouring experts by expert, and within each as they stand.
struct SortChoices {
  static constexpr const char* kName = "sort_choices";

  In choices;   // dense, as all here
  Out slots;    // i32 [tokens, k]; kNowhere for other choices
  Out entries;  // i32 [tokens · k]: a sorted row's index in `choices`; kNowhere after the last
  Out starts;   // i32 [experts + 1]: each one's first row, and the number of rows
  int first_expert = 0;

  // The index among these experts, or their number.
  LS_PORTABLE int KeyOf(int64_t entry) const {
    const int own = choices.data<int>()[entry] - first_expert;
    return own >= 0 && own < starts.rows ? own : static_cast<int>(starts.rows) - 1;
  }
  LS_PORTABLE void Place(int entry, int row) const {
    const bool here = KeyOf(entry) < starts.rows - 1;
    const int otherwise = choices.data<int>()[entry] == kVacant ? kVacant : kNowhere;
    slots.data<int>()[entry] = here ? row : otherwise;
    entries.data<int>()[row] = here ? entry : kNowhere;
  }

  int64_t ScratchBytes(const Target& target) const {
    return target.cuda() ? 32 * choices.size() + (1 << 20) : starts.bytes() + 4;
  }
  LS_SCALARS(first_expert)
  auto operands() { return std::tie(choices, slots, entries, starts); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Where rows can go next. Members of an expert group hold `experts` experts each, and `copies`
// neighbours hold parts of the same ones. Destination d stands for `span` members.
struct Destinations {
  int experts = 1;
  int copies = 1;
  int first_member = 0;
  int span = 1;

  // Destination d holds the experts from its first to before its end.
  LS_PORTABLE int FirstExpert(int d) const { return (first_member + d * span) / copies * experts; }
  LS_PORTABLE int EndOfExperts(int d) const {
    return (first_member + (d + 1) * span + copies - 1) / copies * experts;
  }

  LS_SCALARS(experts, copies, first_member, span)
};

// Gives each token one row in the part of each destination that holds any of its choices. Each
// part has room for all tokens, and fills from its start.
struct AddressRows {
  static constexpr const char* kName = "address_rows";
  static constexpr bool kTeamIsABlock = true;

  In choices;
  Out slots;   // i32 [tokens, destinations]
  Out sent;    // i32 [destinations · tokens, k]: the choices of each row
  Out counts;  // i32, a destination each
  Destinations to;

  int64_t tasks() const { return counts.rows; }

  template <class Team>
  LS_TASK void Task(int64_t d, Team team) const {
    const auto part = static_cast<int>(d * choices.rows);
    const int low = to.FirstExpert(static_cast<int>(d));
    const int high = to.EndOfExperts(static_cast<int>(d));
    int count = 0;
    for (int64_t first = 0; first < choices.rows; first += team.size()) {
      const int64_t token = first + team.index();
      const int* chosen = token < choices.rows ? choices.row<int>(token) : nullptr;
      bool goes = false;
      for (int j = 0; chosen && j < choices.cols; ++j) goes |= chosen[j] >= low && chosen[j] < high;
      const Headcount going = team.Count(goes);
      const int slot = part + count + going.before;
      count += going.total;
      if (chosen && !goes) slots.row<int>(token)[d] = chosen[0] == kVacant ? kVacant : kNowhere;
      if (!goes) continue;
      slots.row<int>(token)[d] = slot;
      for (int j = 0; j < choices.cols; ++j) sent.row<int>(slot)[j] = chosen[j];
    }
    for (int64_t row = count + team.index(); row < choices.rows; row += team.size()) {
      for (int j = 0; j < choices.cols; ++j) sent.row<int>(part + row)[j] = kVacant;
    }
    if (team.index() == 0) counts.data<int>()[d] = count;
  }

  LS_SCALARS(to)
  auto operands() { return std::tie(choices, slots, sent, counts); }
};

// Copies each token's row to its slots. `to` holds the slots from `first` on.
struct SpreadRows {
  static constexpr const char* kName = "spread_rows";

  In from;
  In slots;
  Out to;
  int64_t first = 0;

  LS_SCALARS(first)
  auto operands() { return std::tie(from, slots, to); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// The reverse of SpreadRows: sums each token's slots, as far as `from` holds them.
struct CollectRows {
  static constexpr const char* kName = "collect_rows";

  In from;
  In slots;
  Out to;
  int64_t first = 0;
  bool accumulate = false;

  LS_SCALARS(first, accumulate)
  auto operands() { return std::tie(from, slots, to); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
