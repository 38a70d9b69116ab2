#include "parallel/tokens.h"

#include "graph/step_io.h"

namespace lockstep {

std::vector<int32_t> PackTokens(const Job& job, std::span<const int32_t> ids,
                                std::span<const int32_t> targets, int64_t first_sample) {
  const DataSettings& data = job.settings.data;
  const int64_t rows = data.micro_batch * data.seq_len;
  std::vector<int32_t> packed(job.micro_batches() * kTokenFields * rows);
  for (int64_t sequence = 0; sequence < std::ssize(ids) / data.seq_len; ++sequence) {
    int32_t* first = &packed[sequence / data.micro_batch * kTokenFields * rows +
                             sequence % data.micro_batch * data.seq_len];
    const auto field = [&](TokenField which) { return first + static_cast<int>(which) * rows; };
    for (int32_t at = 0; at < data.seq_len; ++at) {
      field(TokenField::kId)[at] = ids[sequence * data.seq_len + at];
      field(TokenField::kTarget)[at] = targets[sequence * data.seq_len + at];
      field(TokenField::kPosition)[at] = at;
      field(TokenField::kSample)[at] = static_cast<int32_t>(first_sample + sequence);
    }
  }
  return packed;
}

}  // namespace lockstep
