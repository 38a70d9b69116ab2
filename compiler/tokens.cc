#include "compiler/tokens.h"

#include <algorithm>

#include "graph/step_io.h"
#include "parallel/context/context_parallel.h"

namespace lockstep {
namespace {

bool IsPadding(const DataSettings& data, int32_t id) {
  return std::ranges::count(data.ignore_ids, id) > 0;
}

int32_t FieldOf(TokenField field, const Batch& batch, const DataSettings& data, int64_t sequence,
                int64_t at) {
  const int64_t first = sequence * data.seq_len;
  if (field == TokenField::kPadding) return IsPadding(data, batch.ids[first + at]) ? 1 : 0;
  if (field == TokenField::kId) return batch.ids[first + at];
  if (field == TokenField::kTarget) return batch.targets[first + at];
  if (field == TokenField::kSample) return static_cast<int32_t>(batch.first_sample + sequence);
  if (field == TokenField::kIndex || batch.ends.empty()) return static_cast<int32_t>(at);
  // The first token whose document ends after this one starts this one's document.
  const int32_t* ends = &batch.ends[first];
  return static_cast<int32_t>(ends + at - std::upper_bound(ends, ends + at, at));
}

}  // namespace

int64_t RoutedTokens(const DataSettings& data, const Batch& batch) {
  return std::ranges::count_if(batch.ids, [&](int32_t id) { return !IsPadding(data, id); });
}

std::vector<int32_t> PackTokens(const Job& job, const Groups& groups, const Batch& batch) {
  const DataSettings& data = job.settings.data;
  const std::vector<PositionSpan> spans =
      OwnSpans(job.settings.parallel.context_mode, groups[Group::kContext], data.seq_len);
  std::vector<int32_t> packed;
  packed.reserve(kTokenFields * batch.ids.size() / job.mesh.context + batch.ends.size());
  const auto add = [&](TokenField field, int64_t first) {
    for (const PositionSpan& span : spans) {
      for (int64_t sequence = first; sequence < first + data.micro_batch; ++sequence) {
        for (int64_t at = span.first; at < span.first + span.count; ++at)
          packed.push_back(FieldOf(field, batch, data, sequence, at));
      }
    }
  };
  for (int64_t first = 0; first * data.seq_len < std::ssize(batch.ids); first += data.micro_batch) {
    for (int field = 0; field < kTokenFields; ++field) add(static_cast<TokenField>(field), first);
    if (!data.mask_documents) continue;
    const auto ends = batch.ends.begin() + first * data.seq_len;
    packed.insert(packed.end(), ends, ends + data.micro_batch * data.seq_len);
  }
  return packed;
}

}  // namespace lockstep
