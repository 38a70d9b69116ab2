#include "compiler/place.h"

#include "compiler/freeze.h"
#include "compiler/verifier.h"
#include "graph/metric_digits.h"
#include "graph/ops/probe.h"
#include "parallel/context/context_parallel.h"
#include "parallel/expert/expert_parallel.h"
#include "parallel/tensor/tensor_parallel.h"

namespace lockstep {
namespace {

// GEMMs need aligned rows to be fast, and vocabularies have odd sizes.
void PadVocabulary(Graph& graph) {
  for (Parameter& parameter : graph.parameters) {
    if (parameter.row_axis().kind != Axis::kVocab) continue;
    parameter.padding = RoundUp(parameter.rows(), 64) - parameter.rows();
  }
}

}  // namespace

Graph Place(const Job& job, const std::vector<Policy>& policies, const Groups& groups,
            bool probed) {
  const Settings& s = job.settings;
  Graph graph =
      job.model.graph->Resized(job.dtype(), s.data.micro_batch, s.data.seq_len / job.mesh.context);
  graph.masked_len = s.data.mask_documents ? s.data.seq_len : 0;
  graph.scores_tokens = job.purpose == Job::kEvaluate ||
                        (job.purpose == Job::kTrain && job.settings.data.Validates());
  graph.predicted = job.purpose == Job::kPredict ? job.model.vocab : 0;
  graph.metrics.push_back({kGradientSquaresMetric});
  if (s.log.layer_norms)
    graph.metrics.push_back({.name = kLayerSquaresMetric, .size = graph.layers});
  for (Parameter& p : graph.parameters) {
    p.dtype = policies[p.sections[0].tensor].format;
    p.in_blocks = policies[p.sections[0].tensor].in_blocks;
    p.in_nf4 = policies[p.sections[0].tensor].in_nf4;
  }
  Freeze(policies, graph);
  if (s.log.rms_every > 0) {
    const std::vector<ProbedOutput> probes = ProbesOf(*job.model.graph);
    graph.metrics.push_back({.name = kActivationSquaresMetric, .size = std::ssize(probes)});
    if (probed) AttachProbes(probes, graph);
  }
  if (s.run.reproducible) AddDigitsMetric(graph);

  const auto verify = [&](const char* pass) {
    CheckAfter(pass, VerifyGraph(graph, job.mesh.tensor > 1));
  };
  SplitTensors({groups[Group::kTensor], s.parallel.sequence, job.overlap.tensor_pieces}, graph);
  verify("tensor parallelism");
  SplitContext(s.parallel.context_mode, groups[Group::kContext], graph);
  verify("context parallelism");
  SplitExperts({job.ExpertSlices(), s.memory.expert_rows, /*separate=*/s.run.reproducible},
               job.mesh, groups, graph);
  verify("expert parallelism");
  PadVocabulary(graph);
  return graph;
}

}  // namespace lockstep
