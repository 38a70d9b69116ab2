#include "optim/optimizer.h"

#include "kernels/fp8_moments.h"

namespace lockstep {

#define LS_ENTRY(name)                                             \
  namespace optimizers::name {                                     \
  std::unique_ptr<Optimizer> New(const OptimizerSettings&, DType); \
  }
#include "optimizers.inc"
#undef LS_ENTRY

std::map<std::string, OptimizerFactory>& Optimizers() {
  static std::map<std::string, OptimizerFactory> all = {
#define LS_ENTRY(name) {#name, optimizers::name::New},
#include "optimizers.inc"
#undef LS_ENTRY
  };
  return all;
}

std::vector<Slot> MomentSlots(const OptimizerSettings& settings,
                              std::initializer_list<std::string> names) {
  constexpr std::array kTypes = {DType::kF32, DType::kBf16, DType::kE4M3};
  std::vector<Slot> slots;
  for (const std::string& name : names) {
    slots.push_back({name, kTypes[static_cast<int>(settings.moments)]});
    if (settings.moments == Moments::kFp8)
      slots.push_back({name + " ranges", DType::kI32, kernels::kMomentGroup});
  }
  return slots;
}

}  // namespace lockstep
