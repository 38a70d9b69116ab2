#pragma once

#include "kernels/route.h"

namespace lockstep::kernels {

// Each member of an expert group answers with the sorted rows of its own experts, into a part of
// its own. Finds where each choice's row then lies, from a SortChoices over all experts.
struct AddressAnswers {
  static constexpr const char* kName = "address_answers";

  In choices;
  In sorted;   // the slots of that SortChoices
  In starts;   // and its starts
  Out slots;   // i32 [tokens, k]
  Out counts;  // i32: each member's rows
  int part_rows = 0;

  int64_t tasks() const { return choices.rows; }

  template <class Team>
  LS_TASK void Task(int64_t token, Team team) const {
    const auto each = static_cast<int>((starts.rows - 1) / counts.rows);
    const auto start_of = [&](int member) { return starts.data<int>()[int64_t{member} * each]; };
    for (int j = team.index(); j < choices.cols; j += team.size()) {
      const int row = sorted.row<int>(token)[j];
      const int member = choices.row<int>(token)[j] / each;
      slots.row<int>(token)[j] = row < 0 ? kNowhere : member * part_rows + row - start_of(member);
    }
    for (int member = team.index(); token == 0 && member < counts.rows; member += team.size())
      counts.data<int>()[member] = start_of(member + 1) - start_of(member);
  }

  LS_SCALARS(part_rows)
  auto operands() { return std::tie(choices, sorted, starts, slots, counts); }
};

}  // namespace lockstep::kernels
