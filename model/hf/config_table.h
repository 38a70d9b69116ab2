#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// The fields of a config.json, in one of two directions. A family binds each field to a member of
// its description once: reading sets the member, and writing takes it. A field that is null or
// absent reads as `otherwise`, as in transformers.
class ConfigTable {
 public:
  // A JSON value that is no list or object.
  struct Literal {
    Literal(std::nullptr_t) : json("null") {}
    Literal(bool value) : json(value ? "true" : "false") {}
    Literal(int value) : json(std::to_string(value)) {}
    Literal(const char* text) : json(Cat('"', text, '"')) {}

    std::string json;
  };

  // The first error of a reading goes to `status`.
  static ConfigTable Reading(const nlohmann::json& object, Status& status);
  static ConfigTable Writing();

  bool reading() const { return status_ != nullptr; }
  const nlohmann::json& json() const { return *object_; }

  // A whole number from 1 to `max`.
  void Size(const std::string& name, int64_t& member, int64_t otherwise, double max = 1 << 24);
  // A Size for which null, unlike an absent field, means 0.
  void SizeOrNull(const std::string& name, int64_t& member, int64_t otherwise,
                  double max = 1 << 24);
  // A whole number from 0 to `max`.
  void Count(const std::string& name, int64_t& member, int64_t otherwise, double max = 1e9);
  void Number(const std::string& name, double& member, double otherwise, double min, double max);
  void Number(const std::string& name, float& member, double otherwise, double min, double max);
  // From 0 to below 1.
  void Fraction(const std::string& name, float& member, double otherwise);
  void Flag(const std::string& name, bool& member, bool otherwise);
  void Text(const std::string& name, std::string& member, const std::string& otherwise);
  // Whole numbers, at least as many as `member` has. Where the field is absent, those stay.
  void List(const std::string& name, std::vector<int64_t>& member);
  // Binds the family's own fields, those of `defaults` that nothing above has bound, to their JSON.
  void Rest(const std::string& defaults, std::string& member);

  // Refuses a value other than these. Constant also writes the first.
  void Expect(const std::string& name, const std::vector<Literal>& allowed);
  void Constant(const std::string& name, const std::vector<Literal>& allowed);
  // Returns a flag that is written only if it is `on`.
  bool Enables(const std::string& name, bool on);
  // Returns a count that is never written.
  int64_t Given(const std::string& name, int64_t otherwise);
  // Writes a field that is never read.
  void Note(const std::string& name, const Literal& value);

  // For later bindings: other defaults, as a JSON object; and this family's name for a usual field.
  // As in transformers, the usual name wins where a file has both.
  void Defaults(const std::string& object);
  void Rename(const std::string& usual, const std::string& own) { renamed_[usual] = own; }

  // For a field with a form of its own. A writing has nothing to Get, and a reading nothing to Set.
  bool Has(const std::string& name);
  nlohmann::json Get(const std::string& name);
  void Set(const std::string& name, const nlohmann::json& value);
  // A reading of a field that holds an object.
  ConfigTable Object(const std::string& name);
  void Refuse(const std::string& name, const std::string& why);

 private:
  ConfigTable(const nlohmann::json& object, Status* status);
  std::string NameInFile(const std::string& name);

  std::shared_ptr<nlohmann::json> object_;
  Status* status_;
  std::map<std::string, std::string> renamed_;
  std::set<std::string> bound_;
};

}  // namespace lockstep
