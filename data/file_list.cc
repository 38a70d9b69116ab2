#include "data/file_list.h"

#include <glob.h>

#include <algorithm>

#include "core/file.h"

namespace lockstep {

StatusOr<std::vector<std::string>> ListTokenFiles(const std::string& source) {
  if (Exists(source) || source.find_first_of("*?[") == std::string::npos) {
    return std::vector{source};
  }
  glob_t found{};
  glob(source.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::erase_if(paths, [](const std::string& path) { return path.ends_with(".mask"); });
  if (paths.empty()) return BadInput("no file matches ", source);

  // A pattern may match both files of a Megatron pair.
  for (std::string& path : paths) {
    if (path.ends_with(".idx")) path.replace(path.size() - 3, 3, "bin");
  }
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  return paths;
}

Status CheckOneKind(const std::vector<TokenFile>& files) {
  const auto is_text = [](const TokenFile& file) { return file.format() == DataFormat::kText; };
  const auto text = std::ranges::find_if(files, is_text);
  const auto tokens = std::ranges::find_if_not(files, is_text);
  if (text == files.end() || tokens == files.end()) return OkStatus();
  return BadInput(text->path(), " is text, whose bytes would be joined to the token ids of ",
                  tokens->path(),
                  "; name only the token files, as a glob that ends with their suffix does, or "
                  "turn the text into tokens with `lockstep tokenize`");
}

}  // namespace lockstep
