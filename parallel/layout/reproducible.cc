#include "parallel/layout/reproducible.h"

#include <algorithm>
#include <string>

namespace lockstep {
namespace {

Status BreaksPromise(const std::string& what, const char* why, const char* remedy) {
  return BadInput("run.reproducible=true cannot be kept with ", what, ", as ", why, "; ", remedy);
}

// Whether a GPU multiplies experts with Lockstep's own grouped GEMMs.
bool HasGroupedGemms(const Settings& s, const Outline& model) {
  const int64_t unit = s.run.precision == Precision::kFp8 ? 16 : 8;
  const auto fits = [&](int64_t width) { return width % unit == 0; };
  return s.run.precision != Precision::kFp32 && fits(model.hidden) &&
         std::ranges::all_of(model.Sizes(Axis::kExpertFfn), fits);
}

}  // namespace

Status CheckReproducible(const Settings& s, const Outline& model, const Target& target) {
  if (!s.run.reproducible) return OkStatus();
  const ParallelSettings& p = s.parallel;
  if (p.gradient_transport != Transport::kFp32) {
    return BreaksPromise("parallel.gradient_transport=bf16", "it rounds each rank's partial sum",
                         "set it to fp32");
  }
  if (p.tensor > 1 && p.tensor_pieces > 1) {
    return BreaksPromise(Cat("parallel.tensor_pieces=", p.tensor_pieces),
                         "pieces change the GEMMs and each rank's tokens", "set it to 0 or 1");
  }
  if (p.expert_tensor > 1) {
    return BreaksPromise(Cat("parallel.expert_tensor=", p.expert_tensor),
                         "it cuts the sums within an expert", "use parallel.expert alone");
  }
  if (target.cuda() && s.memory.update_on == UpdatePlace::kHost) {
    return BreaksPromise("memory.update_on=host on a GPU", "the host rounds otherwise",
                         "set it to device");
  }
  if (target.cuda() && p.expert > 1 && !HasGroupedGemms(s, model)) {
    return BreaksPromise(
        Cat("parallel.expert=", p.expert, " on a GPU for these experts"),
        "cuBLAS would multiply them, and chooses its algorithm by their addresses",
        "it takes run.precision=bf16 with widths that are multiples of 8, or fp8 with those of 16");
  }
  return OkStatus();
}

}  // namespace lockstep
