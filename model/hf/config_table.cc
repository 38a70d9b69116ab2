#include "model/hf/config_table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/json.h"

namespace lockstep {

ConfigTable::ConfigTable(const Json& object, Status* status)
    : object_(std::make_shared<Json>(object)), status_(status) {}

ConfigTable ConfigTable::Reading(const Json& object, Status& status) { return {object, &status}; }
ConfigTable ConfigTable::Writing() { return {Json::object(), nullptr}; }

std::string ConfigTable::NameInFile(const std::string& name) {
  const bool usual = !renamed_.contains(name) || !object_->value(name, Json()).is_null();
  return *bound_.insert(usual ? name : renamed_[name]).first;
}

Json ConfigTable::Get(const std::string& name) {
  return reading() ? object_->value(NameInFile(name), Json()) : Json();
}

bool ConfigTable::Has(const std::string& name) { return !Get(name).is_null(); }

void ConfigTable::Set(const std::string& name, const Json& value) {
  if (!reading()) (*object_)[NameInFile(name)] = value;
}

void ConfigTable::Refuse(const std::string& name, const std::string& why) {
  status_->Update(
      BadInput(NameInFile(name), " is ", Get(name).dump(-1, ' ', true).substr(0, 80), "; ", why));
}

ConfigTable ConfigTable::Object(const std::string& name) {
  if (Has(name) && !Get(name).is_object()) Refuse(name, "it must be an object");
  return {Get(name).is_object() ? Get(name) : Json::object(), status_};
}

void ConfigTable::Defaults(const std::string& object) {
  const Json defaults = Json::parse(object);
  if (reading()) object_->insert(defaults.begin(), defaults.end());
}

void ConfigTable::Number(const std::string& name, double& member, double otherwise, double min,
                         double max) {
  if (!reading()) return Set(name, member);
  const Json value = Get(name);
  const bool fits = value.is_number() && value >= min && value <= max;
  member = fits ? value.get<double>() : value.is_null() ? otherwise : min;
  if (!fits && !value.is_null()) Refuse(name, Cat("it must be a number from ", min, " to ", max));
}

void ConfigTable::Count(const std::string& name, int64_t& member, int64_t otherwise, double max) {
  if (!reading()) return Set(name, member);
  double value = 0;
  Number(name, value, static_cast<double>(otherwise), 0, max);
  if (value != std::floor(value)) Refuse(name, "it must be a whole number");
  member = static_cast<int64_t>(value);
}

void ConfigTable::Size(const std::string& name, int64_t& member, int64_t otherwise, double max) {
  double checked = 0;
  if (reading()) Number(name, checked, 1, 1, max);
  Count(name, member, otherwise, max);
  if (reading() && Has(name)) member = std::max<int64_t>(member, 1);  // after an error
}

void ConfigTable::SizeOrNull(const std::string& name, int64_t& member, int64_t otherwise,
                             double max) {
  if (!reading() && member == 0) return Set(name, nullptr);
  Size(name, member, object_->contains(name) ? 0 : otherwise, max);
}

void ConfigTable::List(const std::string& name, std::vector<int64_t>& member) {
  Set(name, member);
  const Json list = Get(name);
  if (list.is_null()) return;
  if (!list.is_array() || list.size() < member.size() ||
      !std::ranges::all_of(list, &Json::is_number_integer))
    return Refuse(name, Cat("it must be a list of ", member.size(), " whole numbers"));
  list.get_to(member);
}

void ConfigTable::Fraction(const std::string& name, float& member, double otherwise) {
  Number(name, member, otherwise, 0, 0.999999);
}

void ConfigTable::Number(const std::string& name, float& member, double otherwise, double min,
                         double max) {
  // A file should get 1e-05, and not the 9.99999974e-06 that the float holds.
  std::array<char, 32> shortest{};
  std::to_chars(shortest.begin(), shortest.end(), member);
  double value = Json::parse(shortest.data());
  Number(name, value, otherwise, min, max);
  member = static_cast<float>(value);
}

void ConfigTable::Flag(const std::string& name, bool& member, bool otherwise) {
  if (!reading()) return Set(name, member);
  if (Has(name) && !Get(name).is_boolean()) Refuse(name, "it must be true or false");
  member = Get(name).is_boolean() ? Get(name).get<bool>() : otherwise;
}

void ConfigTable::Text(const std::string& name, std::string& member, const std::string& otherwise) {
  if (!reading()) return Set(name, member);
  if (Has(name) && !Get(name).is_string()) Refuse(name, "it must be text");
  member = Get(name).is_string() ? Get(name).get<std::string>() : otherwise;
}

void ConfigTable::Rest(const std::string& defaults, std::string& member) {
  if (!reading()) return object_->update(Json::parse(member.empty() ? "{}" : member));
  Json own = Json::object();
  const Json declared = Json::parse(defaults);
  for (const auto& [name, otherwise] : declared.items()) {
    if (!bound_.contains(name) && !name.ends_with("_token_id"))
      own[name] = object_->value(name, otherwise);
  }
  member = own.dump();
}

void ConfigTable::Expect(const std::string& name, const std::vector<Literal>& allowed) {
  std::vector<Json> values(allowed.size());
  std::ranges::transform(allowed, values.begin(),
                         [](const Literal& v) { return Json::parse(v.json); });
  if (!Has(name) || std::ranges::count(values, Get(name)) > 0) return;
  Refuse(name, values.empty() ? "that is not supported" : "Lockstep supports only " + Join(values));
}

void ConfigTable::Constant(const std::string& name, const std::vector<Literal>& allowed) {
  Expect(name, allowed);
  Note(name, allowed[0]);
}

bool ConfigTable::Enables(const std::string& name, bool on) {
  if (reading() || on) Flag(name, on, false);
  return on;
}

int64_t ConfigTable::Given(const std::string& name, int64_t otherwise) {
  if (reading()) Count(name, otherwise, otherwise);
  return otherwise;
}

void ConfigTable::Note(const std::string& name, const Literal& value) {
  Set(name, Json::parse(value.json));
}

}  // namespace lockstep
