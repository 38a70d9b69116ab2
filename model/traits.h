#pragma once

#include <string>
#include <vector>

#include "core/text.h"

namespace lockstep {

// A model's description as names and values, by which two models are compared.
class Traits {
 public:
  enum Effect {
    kFixed,       // decides the function that given weights compute
    kBranchMay,   // does too, but trained weights can adapt to a change
    kOnTraining,  // such as a dropout rate
  };
  struct Difference {
    std::string name;
    std::string value;
    std::string other;
    Effect effect;
  };

  // The name is the key or the field of config.json that a user would change. Where a model's parts
  // differ, it gets each of their values.
  template <class T>
  void Add(const std::string& name, const T& value, Effect effect = kFixed) {
    AddText(name, Cat(std::boolalpha, value), effect);
  }

  // All but those of kOnTraining. A trait that a model lacks has the value "none".
  std::vector<Difference> DifferencesFrom(const Traits& other) const;
  std::string Text() const;
  bool Has(const std::string& name) const { return ValueOf(name) != "none"; }

 private:
  struct Trait {
    std::string name;
    std::vector<std::string> values;
    Effect effect;
  };

  void AddText(const std::string& name, const std::string& value, Effect effect);
  std::string ValueOf(const std::string& name) const;

  std::vector<Trait> traits_;
};

}  // namespace lockstep
