#include <absl/strings/str_format.h>

#include <algorithm>
#include <filesystem>

#include "cli/bench/bench.h"
#include "cli/bench/rates.h"
#include "core/io/file.h"
#include "core/log.h"
#include "plan/kernel_cost.h"

namespace lockstep {
namespace {

// Over the ranks that have a value, to three digits. `otherwise` if none has.
double Mean(const World& world, double value, double otherwise) {
  const auto sum = static_cast<double>(world.Sum(std::llround(value * 1e9)));
  const auto count = static_cast<double>(world.Sum(value > 0 ? 1 : 0));
  return count == 0 ? otherwise : std::stod(absl::StrFormat("%.3g", sum / count / 1e9));
}

void TakeRates(const Rates& rates, const World& world, ClusterSpec& spec) {
  const double fp8_gain = spec.fp8_tflops / spec.bf16_tflops;
  spec.fp32_tflops = Mean(world, rates.fp32 / 1e12, spec.fp32_tflops);
  spec.bf16_tflops = Mean(world, rates.bf16 / 1e12, spec.bf16_tflops);
  spec.fp8_tflops = Mean(world, fp8_gain * spec.bf16_tflops, 0);
  spec.copy_gb_s = Mean(world, rates.copy / 1e9, spec.copy_gb_s);
  spec.overlap_cost =
      Mean(world, rates.beside_messages > 0 ? std::clamp(1 - rates.beside_messages, 0.001, 0.9) : 0,
           spec.overlap_cost);
  const auto tier = [&](const Rates::Link& link, int64_t ranks, const ClusterSpec::Tier& nominal) {
    return ClusterSpec::Tier{
        Mean(world, static_cast<double>(ranks) * link.bytes_per_s / 1e9, nominal.gb_s),
        Mean(world, 1e6 * link.latency_s, nominal.latency_us), nominal.peer_gib};
  };
  spec.links = std::min(spec.links, spec.ranks_per_node);
  spec.within = tier(rates.within_node, 1, spec.within);
  spec.between = tier(rates.between_nodes, spec.ranks_per_node, spec.between);
}

void TakeHostRates(const HostRates& rates, const World& world, ClusterSpec& spec) {
  const auto ranks = static_cast<double>(spec.ranks_per_node);
  spec.host_link_gb_s = Mean(world, rates.link / 1e9, spec.host_link_gb_s);
  spec.host_copy_gb_s = Mean(world, ranks * rates.copy / 1e9, spec.host_copy_gb_s);
  // A plan adds the link's time to the disk's, and the measured time holds both.
  const double on_disk = std::max(1 - rates.disk / rates.link, 0.1);
  spec.disk_gb_s = Mean(world, ranks * rates.disk / on_disk / 1e9, spec.disk_gb_s);
}

// Each rank trains alone, but all at once, as they share power and memory in a job too.
Status TakeEfficiencies(Settings s, const Cluster& cluster, int steps, ClusterSpec& spec) {
  if (s.model.from.empty()) {
    const bool cuda = spec.kind == DeviceKind::kCuda;
    s.model.from = cuda ? "llama3-1b" : "tiny";
    s.data.seq_len = cuda ? 4096 : 256;
    s.data.micro_batch = 4;
  }
  s = KernelSample::SettingsLike(s);
  s.parallel = {};
  const World& world = cluster.world;
  const World alone = world.Split(world.rank());
  LS_ASSIGN(const Model model, world.Agree(ResolveModel(s.model)));
  LS_ASSIGN(const Job job, world.Agree(ResolveJob(s, model, {cluster.device->target()})));
  const auto take = [&](int count) {
    return world.Agree(KernelSample::Take(job, *cluster.device, alone, count));
  };
  // At least a second of work, for the ranks to overlap and the clocks to settle.
  double step_seconds = 0;
  {
    LS_ASSIGN(const KernelSample trial, take(1));
    step_seconds = world.Longest(trial.profile->Spans().back().end);
  }
  LS_ASSIGN(const KernelSample sample,
            take(std::max(steps, static_cast<int>(std::min(1 / step_seconds, 500.0)))));

  decltype(spec.efficiency) bounds{};
  decltype(spec.efficiency) times{};
  for (const auto& [kernel, start, end] : sample.profile->Spans()) {
    const auto [kind, seconds, overhead] =
        BoundOf(*kernel, sample.trainer->program().buffers, spec);
    bounds[static_cast<int>(kind)] += seconds;
    times[static_cast<int>(kind)] += std::max(end - start - overhead, (end - start) / 2);
  }
  for (size_t i = 0; i < times.size(); ++i)
    spec.efficiency[i] = Mean(world, times[i] > 0 ? bounds[i] / times[i] : 0, spec.efficiency[i]);
  return OkStatus();
}

}  // namespace

Status BenchMachine(const Settings& settings, const BenchOptions& options, const World& launched) {
  LS_ASSIGN(const Cluster cluster, Cluster::Join(settings, launched));
  const World& world = cluster.world;
  ClusterSpec spec = NominalCluster(*cluster.device, cluster.ranks_per_node);
  LS_ASSIGN(const Rates rates, Rates::Measure(cluster));
  TakeRates(rates, world, spec);
  LS_ASSIGN(const HostRates host, HostRates::Measure(cluster, settings.memory.offload_dir));
  TakeHostRates(host, world, spec);
  LS_TRY(TakeEfficiencies(settings, cluster, options.repeats, spec));
  return world.OnRoot([&] {
    const std::filesystem::path path =
        options.out.empty() ? LocalClusterPath() : ExpandHome(options.out);
    const std::string text = Cat(
        "# By `lockstep bench machine` on ", world.size(), world.size() == 1 ? " rank" : " ranks",
        ". What they could not measure is nominal.\nformat = ", ClusterSpec::kFormat, "\n\n",
        ToToml(spec.Keys()));
    MakeFolder(path.parent_path()).IgnoreError();
    Print(text);
    LS_TRY(WriteText(path, text));
    Print(Cat("# written to ", path.string()));
    return OkStatus();
  });
}

}  // namespace lockstep
