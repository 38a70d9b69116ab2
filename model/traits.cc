#include "model/traits.h"

#include <algorithm>

namespace lockstep {

void Traits::AddText(const std::string& name, const std::string& value, Effect effect) {
  auto trait = std::ranges::find(traits_, name, &Trait::name);
  if (trait == traits_.end()) trait = traits_.insert(trait, {name, {}, effect});
  if (std::ranges::count(trait->values, value) == 0) trait->values.push_back(value);
}

std::string Traits::ValueOf(const std::string& name) const {
  const auto trait = std::ranges::find(traits_, name, &Trait::name);
  return trait == traits_.end() ? "none" : Join(trait->values, "/");
}

std::vector<Traits::Difference> Traits::DifferencesFrom(const Traits& other) const {
  std::vector<Difference> differences;
  for (const Traits* side : {this, &other}) {
    for (const auto& [name, values, effect] : side->traits_) {
      if (effect != kOnTraining && ValueOf(name) != other.ValueOf(name) &&
          std::ranges::count(differences, name, &Difference::name) == 0)
        differences.push_back({name, ValueOf(name), other.ValueOf(name), effect});
    }
  }
  return differences;
}

std::string Traits::Text() const {
  std::string text;
  for (const Trait& trait : traits_) text += trait.name + "=" + ValueOf(trait.name) + " ";
  return text;
}

}  // namespace lockstep
