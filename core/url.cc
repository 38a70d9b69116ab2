#include "core/url.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "core/io/file.h"

namespace lockstep {

Status CheckNotUrl(const std::string& path) {
  const size_t colon = path.find(":/");
  if (colon == std::string::npos) return OkStatus();
  // fsspec chains schemes with `::`, and scp puts a user and a host in their place.
  const std::string scheme = path.substr(0, colon);
  const bool is_scheme = std::ranges::all_of(scheme, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("+-._:@").find(c) != std::string::npos;
  });
  // Libraries that tidy paths leave one of the two slashes.
  const bool is_local = path[colon + 2] != '/' && IsFolder(scheme + ":");
  if (!is_scheme || is_local) return OkStatus();
  return BadInput(path.substr(0, 200), " is a URL, where a path is wanted; ",
                  scheme == "file" ? "leave out file://"
                                   : "give a path on a mounted file system, and download or upload "
                                     "the files with the store's own tool");
}

}  // namespace lockstep
