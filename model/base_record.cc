#include "model/base_record.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "core/json.h"

namespace lockstep {
namespace {

constexpr int kBaseFormat = 1;

}  // namespace

StatusOr<BaseRecord> BaseRecord::Of(const ModelFiles& files, const std::string& source) {
  const std::string place = Cat(source, "'s ", kBaseFile);
  LS_ASSIGN(const Json json, ParseJsonObject(files.at(kBaseFile), place));
  if (NumberAt(json, "format") != kBaseFormat)
    return BadInput(place, " is not in format ", kBaseFormat, "; it needs a newer Lockstep");
  BaseRecord record = {TextAt(json, "folder")};
  if (!absl::SimpleHexAtoi(TextAt(json, "fingerprint"), &record.fingerprint))
    return BadInput(place, " has no fingerprint");
  return record;
}

std::string BaseRecord::ToJson() const {
  return Dump(Json{{"format", kBaseFormat},
                   {"folder", folder},
                   {"fingerprint", absl::StrFormat("%016x", fingerprint)}});
}

}  // namespace lockstep
