#include "data/file_list.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "core/io/file.h"
#include "data/formats/formats.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

// Whether a file is empty as its worker got no documents, and not because it lost its tokens.
bool IsRightlyEmpty(const std::string& path) {
  std::error_code error;
  if (fs::file_size(path, error) != 0) return false;
  if (path.ends_with(".bin"))
    return !MegatronIndexHasEntries(fs::path(path).replace_extension(".idx"));
  return fs::file_size(path + ".index", error) == 0 || error;
}

StatusOr<Paths> SortedWithoutEmpty(Paths paths, const std::string& source) {
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  std::erase_if(paths, IsRightlyEmpty);
  if (paths.empty()) return BadInput("every file of ", source, " is empty");
  return paths;
}

// Lists a folder that a tool filled with the shards of one corpus. Other folders are refused, as a
// folder of .bin files often holds the validation set too.
StatusOr<Paths> ListFolder(const std::string& folder) {
  LS_ASSIGN(Paths paths, LitDataChunks(folder));
  if (!paths.empty()) return paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.')) continue;
    if (name.ends_with(".ds") || (name.starts_with("part-") && name.ends_with(".npy")))
      paths.push_back(entry->path());
  }
  if (error) return BadInput(folder, ": ", error.message());
  if (!paths.empty()) return SortedWithoutEmpty(std::move(paths), folder);
  return BadInput(folder,
                  " is a folder, but holds no shards of litData, datatrove or Dolma; name its "
                  "token files, as in '",
                  (fs::path(folder) / "train*.bin").string(), "'");
}

// Adds the matches. `**/` stands for any number of folders, up to kDeepest.
void Glob(const std::string& pattern, Paths& matches) {
  constexpr int kDeepest = 16;
  const size_t at = pattern.find("**/");
  std::string folders;
  for (int depth = 0; depth <= (at == std::string::npos ? 0 : kDeepest); ++depth, folders += "*/") {
    const std::string plain =
        at == std::string::npos ? pattern : std::string(pattern).replace(at, 3, folders);
    glob_t found{};
    glob(plain.c_str(), GLOB_NOSORT, nullptr, &found);
    matches.insert(matches.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
}

StatusOr<Paths> ListGlob(const std::string& pattern) {
  Paths matches;
  Glob(pattern, matches);
  if (matches.empty()) return BadInput("no file matches ", pattern);
  std::erase_if(matches, IsCompanion);
  if (matches.empty())
    return BadInput(pattern, " matches only files that go with token files, and none with ids");

  // A pattern may match both files of a Megatron pair.
  for (std::string& path : matches) {
    if (path.ends_with(".idx")) path.replace(path.size() - 3, 3, "bin");
  }
  LS_ASSIGN(matches, SortedWithoutEmpty(std::move(matches), pattern));
  Paths paths;
  for (const std::string& match : matches) {
    LS_ASSIGN(const Paths own, IsFolder(match) ? ListFolder(match) : Paths{match});
    paths.insert(paths.end(), own.begin(), own.end());
  }
  return paths;
}

}  // namespace

StatusOr<Paths> ListTokenFiles(const std::string& source) {
  if (IsFolder(source))
    return Exists(source + ".idx") ? Paths{source + ".bin"} : ListFolder(source);
  if (!Exists(source))
    return source.find_first_of("*?[") == std::string::npos ? Paths{source} : ListGlob(source);
  if (const fs::path path = source; path.filename() == "index.json") {
    LS_ASSIGN(Paths chunks, LitDataChunks(path.parent_path()));
    if (!chunks.empty()) return chunks;
  }
  return Paths{source};
}

bool IsFolderOfTokens(const std::string& path) { return IsFolder(path) && ListFolder(path).ok(); }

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
