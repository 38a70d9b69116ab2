#include "parallel/tokens.h"

#include "graph/step_io.h"
#include "parallel/context.h"

namespace lockstep {

std::vector<int32_t> PackTokens(const Job& job, const Groups& groups, std::span<const int32_t> ids,
                                std::span<const int32_t> targets, int64_t first_sample) {
  const DataSettings& data = job.settings.data;
  const int64_t rows = job.micro_batch_tokens();
  const std::vector<Span> spans =
      OwnSpans(job.settings.parallel.context_mode, groups[Group::kContext], data.seq_len);
  std::vector<int32_t> packed(job.micro_batches() * kTokenFields * rows);
  for (int64_t micro_batch = 0; micro_batch < job.micro_batches(); ++micro_batch) {
    int32_t* row = &packed[micro_batch * kTokenFields * rows];
    const auto field = [&](TokenField which) -> int32_t& {
      return row[static_cast<int>(which) * rows];
    };
    for (const Span& span : spans) {
      for (int64_t i = 0; i < data.micro_batch; ++i) {
        const int64_t sequence = micro_batch * data.micro_batch + i;
        for (int64_t at = span.first; at < span.first + span.count; ++at, ++row) {
          field(TokenField::kId) = ids[sequence * data.seq_len + at];
          field(TokenField::kTarget) = targets[sequence * data.seq_len + at];
          field(TokenField::kPosition) = static_cast<int32_t>(at);
          field(TokenField::kSample) = static_cast<int32_t>(first_sample + sequence);
        }
      }
    }
  }
  return packed;
}

}  // namespace lockstep
