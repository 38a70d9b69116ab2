#include "plan/cluster_spec.h"

#include <cstdlib>
#include <map>
#include <ranges>

#include "config/read_settings.h"
#include "core/device/cpu/host.h"
#include "core/io/file.h"

namespace lockstep {
namespace {

constexpr const char* kDefault = "dgx-h100";

const std::map<std::string, std::string>& Presets() {
  static const std::map<std::string, std::string> presets = {
#include "cluster_presets.inc"
  };
  return presets;
}

StatusOr<ClusterSpec> Parse(const std::string& text, const std::string& source) {
  ClusterSpec spec;
  std::string like = text == Presets().at(kDefault) ? "" : kDefault;
  int64_t format = ClusterSpec::kFormat;
  std::vector<Key> keys = spec.Keys();
  keys.insert(keys.end(), {{"node.like", &like}, {"format", &format}});
  LS_TRY(ReadUserKeys(keys, text, source));
  if (format > ClusterSpec::kFormat)
    return BadInput(source, " has format ", format, ", which needs a later lockstep");
  if (like.empty()) return spec;
  if (!Presets().contains(like)) return BadInput(source, ": node.like=", like, " is no preset");
  LS_ASSIGN(spec, Parse(Presets().at(like), like));
  LS_TRY(ReadUserKeys(keys, text, source));
  return spec;
}

}  // namespace

std::vector<Key> ClusterSpec::Keys() {
  constexpr Key::Range kPositive = {.min = 1e-9};
  constexpr Key::Range kCount = {.min = 1, .max = 1 << 20};
  constexpr Key::Range kShare = {.max = 0.99};
  std::vector<Key> keys = {{"node.ranks", &ranks_per_node, "", kCount},
                           {"node.links", &links, "", kCount},
                           {"device.name", &name},
                           {"device.kind", Choice(&kind, {"cpu", "cuda"})},
                           {"device.compute_capability", &compute_capability, "", {.max = 999}},
                           {"device.memory_gib", &memory_gib},
                           {"device.reserved_gib", &reserved_gib},
                           {"device.group_gib", &group_gib},
                           {"device.peak_tflops", &peak_tflops, "", kPositive},
                           {"device.fp32_tflops", &fp32_tflops, "", kPositive},
                           {"device.bf16_tflops", &bf16_tflops, "", kPositive},
                           {"device.fp8_tflops", &fp8_tflops},
                           {"device.copy_gb_s", &copy_gb_s, "", kPositive},
                           {"device.launch_us", &launch_us},
                           {"device.overlap_cost", &overlap_cost, "", kShare},
                           {"device.spread", &spread, "", kShare},
                           {"device.epilogues", &epilogues},
                           {"within.gb_s", &within.gb_s, "", kPositive},
                           {"within.latency_us", &within.latency_us},
                           {"within.peer_gib", &within.peer_gib},
                           {"between.gb_s", &between.gb_s, "", kPositive},
                           {"between.latency_us", &between.latency_us},
                           {"between.peer_gib", &between.peer_gib},
                           {"host.link_gb_s", &host_link_gb_s, "", kPositive},
                           {"host.copy_gb_s", &host_copy_gb_s, "", kPositive},
                           {"host.memory_gib", &host_memory_gib},
                           {"host.disk_gb_s", &disk_gb_s, "", kPositive}};
  for (size_t i = 0; i < efficiency.size(); ++i)
    keys.push_back({Cat("efficiency.", kKernelKindNames[i]), &efficiency[i], "", kPositive});
  return keys;
}

std::string LocalClusterPath() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  return Cat(cache != nullptr && *cache != 0 ? cache : ExpandHome("~/.cache"),
             "/lockstep/local.toml");
}

ClusterSpec NominalCluster(const Device& device, int ranks_per_node) {
  std::string like = device.kind() == DeviceKind::kCpu ? "cpu" : kDefault;
  for (const auto& [card, preset] : {std::pair("A100", "dgx-a100"),
                                     {"H200", "dgx-h200"},
                                     {"GH200", "gh200"},
                                     {"B200", "dgx-b200"}}) {
    if (device.name().find(card) != std::string::npos) like = preset;
  }
  ClusterSpec spec = *Parse(Presets().at(like), like);
  const double scale = device.PeakFlops() / 1e12 / spec.peak_tflops;
  for (double* tflops : {&spec.peak_tflops, &spec.fp32_tflops, &spec.bf16_tflops, &spec.fp8_tflops})
    *tflops *= scale;
  if (!device.HasFp8()) spec.fp8_tflops = 0;
  spec.name = device.name();
  spec.compute_capability = device.target().compute_capability;
  spec.host_copy_gb_s *=
      static_cast<double>(ranks_per_node) / static_cast<double>(spec.ranks_per_node);
  spec.host_memory_gib = static_cast<double>(cpu::AvailableMemory()) / kGib;
  spec.ranks_per_node = ranks_per_node;
  const int sharers = device.kind() == DeviceKind::kCpu ? ranks_per_node : 1;
  spec.memory_gib = static_cast<double>(device.FreeBytes()) / sharers / kGib;
  return spec;
}

StatusOr<ClusterSpec> FindCluster(const std::string& name) {
  if (Presets().contains(name)) return Parse(Presets().at(name), name);
  const std::string path = name == "local" ? LocalClusterPath() : ExpandHome(name);
  if (Exists(path)) {
    LS_ASSIGN(const std::string text, ReadText(path, kMaxTomlBytes));
    if (text.find_first_not_of(" \t\r\n") != std::string::npos) return Parse(text, path);
    return BadInput(path, " is empty; `lockstep bench machine --out` writes a cluster's file");
  }
  if (name == "local") return absl::NotFoundError("`local` has not been measured");
  return BadInput("plan.cluster=", name, " is neither a file nor one of ",
                  Join(std::views::keys(Presets())), ", local");
}

StatusOr<ClusterSpec> ClusterOf(const Settings& s) {
  const bool on_cpu = s.run.device == DeviceChoice::kCpu;
  std::string name = s.plan.cluster;
  if (name.empty()) name = on_cpu ? "local" : kDefault;
  StatusOr<ClusterSpec> spec = FindCluster(name);
  if (!absl::IsNotFound(spec.status())) return spec;
  const int gpus = on_cpu ? 0 : VisibleGpus();
  spec = gpus > 0
             ? NominalCluster(*OpenGpu(0), gpus)
             : NominalCluster(*OpenCpu(1), static_cast<int>(std::max<int64_t>(s.plan.gpus, 1)));
  spec->name += " (a guess; lockstep bench machine measures it)";
  return spec;
}

}  // namespace lockstep
