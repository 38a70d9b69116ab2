#include "model/family.h"

namespace lockstep {

#define LS_ENTRY(type)       \
  namespace families::type { \
  Family Define();           \
  }
#include "families.inc"
#undef LS_ENTRY

std::map<std::string, Family>& Families() {
  static std::map<std::string, Family> all = [] {
    std::map<std::string, Family> built_in;
#define LS_ENTRY(type) (built_in[#type] = families::type::Define()).model_type = #type;
#include "families.inc"
#undef LS_ENTRY
    return built_in;
  }();
  return all;
}

std::map<std::string, decltype(Family::build)>& RegisteredArchitectures() {
  static std::map<std::string, decltype(Family::build)> all;
  return all;
}

}  // namespace lockstep
