#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>

#include "core/json.h"
#include "data/formats/formats.h"

// Files that people give for tokens, and whose bytes must never be trained on.
namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

struct Foreign {
  std::vector<std::string_view> magics;  // long enough that no ids start so by chance
  std::vector<std::string_view> suffixes;
  std::string_view verdict;
};

constexpr std::string_view kRecords =
    " holds records, whose markup is not to be trained on; make a token file of their text with "
    "`lockstep tokenize`";

const std::vector<Foreign>& ForeignKinds() {
  static const std::vector<Foreign> kinds = {
      {{"\x1F\x8B\x08\x00"sv, "\x1F\x8B\x08\x08", "\x28\xB5\x2F\xFD", "\x50\x2A\x4D\x18",
        "\xFD\x37zXZ", "BZh91AY", "\x04\x22\x4D\x18"},
       {".gz", ".tgz", ".zst", ".zstd", ".xz", ".bz2", ".lz4", ".br"},
       " is compressed; unpack it, or if it holds text, make a token file with `lockstep "
       "tokenize`"},
      {{"PK\3\4", "7z\xBC\xAF"},
       {".zip", ".7z", ".tar", ".npz", ".pt", ".pth", ".pkl", ".pickle", ".h5", ".hdf5",
        ".safetensors", ".tfrecord", ".mds"},
       " is an archive or a container, and not text; unpack it, or save its ids as a .npy file"},
      {{"PAR1\x15", "ARROW1"},
       {".parquet", ".arrow", ".feather", ".jsonl", ".ndjson", ".json", ".csv", ".tsv"},
       kRecords},
      {{"LITPKDS"},
       {},
       " is a PackedDataset of early LitGPT, whose padding would be trained on; write the tokens "
       "with litData or `lockstep tokenize`"},
      {{"MMIDIDX\0\0"sv, "TNTIDX\0\0"sv},
       {},
       " is an index, which holds no ids; name the .bin, with its index beside it as an .idx"},
      {{"version https://git-lfs"},
       {},
       " is a Git LFS pointer in place of the data; run `git lfs pull`"}};
  return kinds;
}

bool IsNumber(const std::string& word) {
  double value = 0;
  return absl::SimpleAtod(word, &value) && !absl::ascii_isalpha(word[0]);
}

// The words of a list, without comments, options, quotes and the shell's line continuations.
std::vector<std::string> ListedWords(std::string_view text) {
  std::vector<std::string> words;
  for (const auto line : absl::StrSplit(std::string(text), '\n')) {
    const auto code = line.substr(0, line.find('#'));
    for (const auto word :
         absl::StrSplit(code, absl::ByAnyChar(" \t\r,\"'[]{}=:\\"), absl::SkipEmpty())) {
      if (!absl::StartsWith(word, "--") && word != "-") words.emplace_back(word);
    }
  }
  return words;
}

// Whether the file is a blend, as for Megatron's --data-args-path, or a script or config with one:
// hardly anything but weights and paths, or else weights and names in turn.
bool IsBlendList(const MappedFile& file, std::string_view head) {
  std::vector<std::string> words = ListedWords(head);
  words.resize(std::min<size_t>(words.size(), 32));
  const auto is_path = [&](const std::string& word) {
    const auto is_plain = [](char c) {
      return absl::ascii_isalnum(c) || "/._-~$"sv.find(c) != std::string_view::npos;
    };
    if (!std::ranges::all_of(word, is_plain) || std::ranges::none_of(word, absl::ascii_isalpha))
      return false;
    const std::string beside = fs::path(file.path()).parent_path() / word;
    return word.find('/') != std::string::npos || word.ends_with(".bin") ||
           word.ends_with("_document") || Exists(word + ".bin") || Exists(beside + ".bin");
  };
  const int64_t paths = std::ranges::count_if(words, is_path);
  const int64_t listed = paths + std::ranges::count_if(words, IsNumber);
  if (paths > 0 && 4 * listed >= 3 * std::ssize(words)) return true;
  bool in_turn = words.size() >= 4 && !(words[0] == "1" && words[2] == "2");  // no numbered lines
  for (size_t i = 0; i < words.size(); ++i) in_turn = in_turn && IsNumber(words[i]) == (i % 2 == 0);
  return in_turn;
}

// Whether the text starts like a JSON object with a key, or a list of such objects.
bool IsJson(std::string_view head) {
  std::string start(head.substr(0, 256));
  std::erase_if(start, absl::ascii_isspace);
  return start.starts_with("{\"") || start.starts_with("[{\"");
}

bool IsBinary(std::string_view head) {
  const auto controls = std::ranges::count_if(
      head, [](unsigned char c) { return c < '\a' || (c > '\r' && c < 0x1A); });
  return head.find('\0') != std::string_view::npos || 100 * controls > std::ssize(head);
}

}  // namespace

Status CheckNoForeignMagic(const MappedFile& file) {
  for (const Foreign& kind : ForeignKinds()) {
    for (const std::string_view magic : kind.magics) {
      if (file.bytes().starts_with(magic)) return BadInput(file.path(), kind.verdict);
    }
  }
  return OkStatus();
}

Status CheckNotText(const MappedFile& file) {
  constexpr size_t kEnough = 64;  // bytes, for ids not to spell text by chance
  const std::string head(file.bytes().substr(0, kHeadBytes));
  const auto is_control = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  // The last character may be cut.
  if (head.size() < kEnough || std::ranges::any_of(head, is_control) ||
      !AsUtf8(head).starts_with(head.substr(0, head.size() - 3)))
    return OkStatus();
  return BadInput(file.path(),
                  " holds text, and not token ids; make a token file of it with `lockstep "
                  "tokenize`, or set data.format=text for its bytes");
}

Status CheckPlainText(const MappedFile& file) {
  constexpr std::string_view kOverride = " (data.format=text takes its bytes as they are)";
  const std::string& path = file.path();
  if (IsCompanion(path))
    return BadInput(path, " only goes with token files, and holds no ids; name the file that does");
  const std::string suffix = absl::AsciiStrToLower(fs::path(path).extension().string());
  for (const Foreign& kind : ForeignKinds()) {
    if (std::ranges::count(kind.suffixes, suffix) > 0) return BadInput(path, kind.verdict);
  }
  const std::string_view head = WithoutBom(file.bytes().substr(0, kHeadBytes));
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF"))
    return BadInput(path, " is UTF-16 text; save it as UTF-8", kOverride);
  if (suffix != ".txt" && IsBinary(head)) {
    return BadInput(path,
                    " is not text, and no magic number, index or suffix tells its format; set "
                    "data.format to uint16 or uint32 for bare ids of that width, to npy, datatrove "
                    "or litdata, or to text for its bytes");
  }
  if (IsJson(head)) return BadInput(path, kRecords, kOverride);
  if (IsBlendList(file, head)) {
    return BadInput(
        path,
        " lists a blend, and holds no tokens itself; give its weights and paths as a list, as in "
        R"('data.train=[0.7,"tokens/web",0.3,"tokens/code"]')",
        kOverride);
  }
  return OkStatus();
}

bool IsCompanion(const std::string& path) {
  for (const char* suffix : {".mask", ".sums", ".tokenizer", ".partial", ".ds.index",
                             ".ds.metadata", ".ds.loss", ".index.json"}) {
    if (path.ends_with(suffix)) return true;
  }
  const fs::path name = fs::path(path).filename();
  for (const char* whole :
       {"index.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"}) {
    if (name == whole) return true;
  }
  constexpr std::string_view kDolmaTable = ".csv.gz";
  return path.ends_with(kDolmaTable) &&
         Exists(path.substr(0, path.size() - kDolmaTable.size()) + ".npy");
}

}  // namespace lockstep
