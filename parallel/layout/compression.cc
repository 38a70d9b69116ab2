#include "parallel/layout/compression.h"

namespace lockstep {

std::string CompressingSetting(const Settings& s) {
  if (s.parallel.compression == Compression::kPowerSgd) return "parallel.compression=powersgd";
  return s.optimizer.name == "demo" ? "optimizer.name=demo" : "";
}

Status CheckCompressedLayout(const Settings& s, const Outline& model) {
  const std::string setting = CompressingSetting(s);
  if (setting.empty()) return OkStatus();
  const ParallelSettings& p = s.parallel;
  if (p.pipeline > 1) {
    return BadInput(setting, " does not work with parallel.pipeline=", p.pipeline,
                    ", whose activations would cross the slow network");
  }
  // Ranks with copies of a matrix must cut it into the same rects, or the copies would part.
  for (const Axis::Kind kind : {Axis::kFfn, Axis::kExpertFfn}) {
    const int64_t ranks = kind == Axis::kFfn ? p.tensor : p.expert_tensor;
    for (const int64_t width : model.Sizes(kind)) {
      if (width % ranks == 0) continue;
      return BadInput(setting, " needs ",
                      kind == Axis::kFfn ? "parallel.tensor=" : "parallel.expert_tensor=", ranks,
                      " to divide the MLP's width of ", width);
    }
  }
  return OkStatus();
}

Status CheckCompression(const Settings& s) {
  const std::string setting = CompressingSetting(s);
  if (!setting.empty() && s.run.reproducible) {
    return BadInput("run.reproducible=true cannot be kept with ", setting,
                    ", whose training depends on the nodes");
  }
  if (s.parallel.compression == Compression::kNone || s.optimizer.name == "adamw")
    return OkStatus();
  return BadInput(setting, " needs optimizer.name=adamw, as ", s.optimizer.name,
                  " has traffic of its own between nodes");
}

}  // namespace lockstep
