#include "core/check.h"

#include <cstdlib>

#include "core/log.h"
#include "core/text.h"

namespace lockstep {

void Die(const char* file, int line, std::string_view what) {
  const char* rank = "0";
  for (const char* variable : {"SLURM_PROCID", "PMI_RANK", "PMIX_RANK"}) {
    if (const char* value = std::getenv(variable)) rank = value;
  }
  Log(Cat("rank ", rank, " failed at ", file, ":", line, ": ", what));
  std::abort();
}

}  // namespace lockstep
