#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "model/hf/config_table.h"
#include "model/spec.h"

namespace lockstep {

// The forward pass of every built-in family: an embedding, the blocks, a norm, and the loss.
void Decoder(const Builder& b, const ModelSpec& m);

// A published size: the fields of its config.json, as JSON.
struct Preset {
  std::string name;
  std::string fields;
};

// All that Lockstep knows of one model_type. Each file model/families/TYPE.cc defines
// families::TYPE::Define, and the build finds it there.
struct Family {
  std::string name;        // for people
  std::string class_name;  // in transformers
  // Binds the fields of config.json to a description, for reading and for writing. It also sets
  // what the family fixes, such as its tensors' names.
  std::function<void(ConfigTable&, ModelSpec&)> config;
  std::vector<Preset> presets;
  // Whether transformers has that class, and the class takes such a model.
  std::function<bool(const ModelSpec&)> loads_in_transformers = [](const ModelSpec&) {
    return true;
  };
  // Its published folders name code of their own, which computes what that class does.
  bool published_with_code = false;
  // What peft makes of its linear layers: a regular expression for the names of those that it loads
  // no adapter for, and the parts of names that the class spells otherwise than files.
  std::string beyond_peft;
  std::map<std::string, std::string> names_in_class;
  // Throws std::invalid_argument for a model that it cannot build.
  std::function<void(const Builder&, const ModelSpec&)> build = Decoder;
  std::string model_type;  // the file's name
};

// By model_type. A program may add its own before any command starts.
std::map<std::string, Family>& Families();

// The forward passes that programs have registered under the model_type kRegisteredType.
inline constexpr const char* kRegisteredType = "lockstep_registered";
std::map<std::string, decltype(Family::build)>& RegisteredArchitectures();

}  // namespace lockstep
