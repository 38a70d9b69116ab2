#pragma once

#include <optional>

#include "compiler/job.h"
#include "graph/program.h"
#include "kernels/attention_pairs.h"
#include "plan/cluster_spec.h"

// `document_tokens` is plan.document_tokens.
namespace lockstep {

struct KernelBound {
  KernelKind kind = KernelKind::kOther;
  double seconds = 0;   // at the device's throughputs, before the kind's efficiency
  double overhead = 0;  // the seconds of its launches, and of the host's wait
};

KernelBound BoundOf(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec,
                    int64_t document_tokens = 0);

double KernelSeconds(const Instruction& kernel, const Buffers& buffers, const ClusterSpec& spec,
                     int64_t document_tokens = 0);

// Job::FlopsPerToken, less the pairs that masked documents are likely to hide.
double LikelyFlopsPerToken(const Job& job);

// Nothing, unless the instruction is attention.
std::optional<kernels::AttentionMask> AttentionMaskOf(const Instruction& i);

}  // namespace lockstep
