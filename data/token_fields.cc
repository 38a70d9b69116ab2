#include "data/token_fields.h"

#include <algorithm>
#include <array>

#include "data/batch.h"

int32_t lockstep::TokenField::Of(const Sequence& sequence, int64_t at) const {
  const int64_t end = sequence.ends.empty() ? std::ssize(sequence.ids) : sequence.ends[at];
  return ahead == 0 || at + ahead < end ? of(sequence, at + ahead) : beyond;
}

namespace lockstep::tokens {
namespace {

int32_t Id(const Sequence& s, int64_t at) { return s.ids[at] == kPaddingId ? 0 : s.ids[at]; }
int32_t Target(const Sequence& s, int64_t at) { return s.targets[at]; }
int32_t Index(const Sequence& /*s*/, int64_t at) { return static_cast<int32_t>(at); }
int32_t Sample(const Sequence& s, int64_t /*at*/) { return static_cast<int32_t>(s.sample); }
int32_t HasTarget(const Sequence& s, int64_t at) { return s.targets[at] >= 0 ? 1 : 0; }
int32_t Padding(const Sequence& s, int64_t at) {
  return s.ids[at] == kPaddingId || std::ranges::count(s.ignore_ids, s.ids[at]) > 0 ? 1 : 0;
}
int32_t NotPadding(const Sequence& s, int64_t at) { return 1 - Padding(s, at); }

// The first token whose document ends after this token starts this token's document.
int32_t Position(const Sequence& s, int64_t at) {
  if (s.ends.empty()) return Index(s, at);
  const std::span<const int32_t> before = s.ends.first(at);
  return static_cast<int32_t>(before.end() - std::ranges::upper_bound(before, at));
}

}  // namespace

const TokenField kId = {"id", Id};
const TokenField kTarget = {"target", Target};
const TokenField kIndex = {"index", Index};
const TokenField kPosition = {"position", Position};
const TokenField kSample = {"sample", Sample};
const TokenField kPadding = {"padding", Padding};
const TokenField kHasTarget = {"has_target", HasTarget};
const TokenField kNotPadding = {"not_padding", NotPadding};

const Ahead& AheadBy(int depth) {
  static const auto all = [] {
    std::array<Ahead, kMaxDepth> fields{};
    for (int i = 1; i <= kMaxDepth; ++i)
      fields[i - 1] = {{"id", Id, i}, {"target", Target, i, -1}, {"has_target", HasTarget, i}};
    return fields;
  }();
  return all.at(depth - 1);
}

}  // namespace lockstep::tokens
