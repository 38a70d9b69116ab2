#include "optim/optimizer.h"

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

}  // namespace lockstep
