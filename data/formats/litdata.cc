#include <filesystem>
#include <map>
#include <mutex>
#include <stdexcept>

#include "core/json.h"
#include "data/formats/formats.h"

// A chunk has the number N of its items (u32), N + 1 byte offsets (u32), and the items, which are
// taken for documents. The folder's index.json lists the chunks and gives the ids' type.
namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIndexName = "index.json";

// What an index.json says. One that litData did not write has no chunks.
struct Catalog {
  std::vector<std::string> names;
  std::map<std::string, int64_t> tokens;  // by name; -1 for a chunk that is no run of ids
  std::string type;
  bool is_packed = false;  // compressed or encrypted
};

// Reads index.json. Each chunk's entry is dropped once noted, to keep the parser's time linear.
StatusOr<Catalog> ReadCatalog(const std::string& path) {
  LS_ASSIGN(const std::string text, ReadText(path, kMaxJsonBytes));
  Catalog catalog;
  const auto note_chunk = [&](int depth, Json::parse_event_t event, Json& entry) {
    if (depth > 32) throw std::length_error("it is nested more than 32 deep");
    if (depth != 2 || event != Json::parse_event_t::object_end || !entry.contains("chunk_bytes"))
      return true;
    catalog.names.push_back(TextAt(entry, "filename"));
    catalog.tokens[catalog.names.back()] =
        entry["dim"].is_number_integer() ? entry["dim"].get<int64_t>() : -1;
    return false;
  };
  try {
    Json index = Json::parse(text, note_chunk);
    if (catalog.names.empty()) return catalog;
    Json& config = index.at("config");
    if (const Json& types = config["data_format"]; types.size() == 1) catalog.type = types.at(0);
    catalog.is_packed = !config["compression"].is_null() || !config["encryption"].is_null();
    return catalog;
  } catch (const std::exception& error) {
    return BadInput(
        path, " is not a valid litData index: ", std::string_view(error.what()).substr(0, 200));
  }
}

// Thousands of chunks share one index, so it is parsed again only once it has changed.
StatusOr<std::shared_ptr<const Catalog>> CatalogIn(const fs::path& folder) {
  using Stamp = std::pair<uintmax_t, fs::file_time_type>;
  static std::mutex mutex;
  static std::map<std::string, std::pair<Stamp, StatusOr<std::shared_ptr<const Catalog>>>> parsed;

  const std::string path = folder / kIndexName;
  std::error_code missing;
  const Stamp stamp = {fs::file_size(path, missing), fs::last_write_time(path, missing)};
  if (missing) return std::make_shared<const Catalog>();
  const std::scoped_lock lock(mutex);
  auto& [parsed_at, result] = parsed[path];
  if (parsed_at != stamp || !result.ok()) {
    LS_ASSIGN(Catalog catalog, ReadCatalog(path));
    result = std::make_shared<const Catalog>(std::move(catalog));
    parsed_at = stamp;
  }
  return result;
}

// litData numbers the types of numpy and of torch in tables of its own.
StatusOr<TokenLayout> IdsOfType(const std::string& path, const std::string& type) {
  static const std::map<std::string, std::pair<int64_t, bool>> types = {
      {"no_header_numpy:0", {1, true}},    {"no_header_numpy:1", {2, true}},
      {"no_header_numpy:2", {4, true}},    {"no_header_numpy:3", {8, true}},
      {"no_header_numpy:4", {1, false}},   {"no_header_numpy:5", {2, false}},
      {"no_header_numpy:6", {4, false}},   {"no_header_numpy:7", {8, false}},
      {"no_header_tensor:11", {1, false}}, {"no_header_tensor:12", {1, true}},
      {"no_header_tensor:13", {2, true}},  {"no_header_tensor:14", {2, true}},
      {"no_header_tensor:15", {4, true}},  {"no_header_tensor:16", {4, true}},
      {"no_header_tensor:17", {8, true}},  {"no_header_tensor:18", {8, true}},
      {"no_header_tensor:20", {2, false}}};
  if (const auto known = types.find(type); known != types.end())
    return TokenLayout{.width = known->second.first, .is_signed = known->second.second};
  return BadInput(path,
                  " is a litData chunk whose items are not arrays of integers; write one flat "
                  "array of ids for each document, with item_loader=TokensLoader()");
}

// Where the items start, or 0 if the file starts with no table of offsets.
int64_t EndOfTable(const MappedFile& file) {
  if (file.size() < 8) return 0;
  const int64_t end = 8 + 4 * int64_t{file.At<uint32_t>(0)};
  return end <= file.size() && std::cmp_equal(file.At<uint32_t>(4), end) ? end : 0;
}

}  // namespace

bool IsLitDataChunk(const MappedFile& file) {
  if (const int64_t end = EndOfTable(file); end > 8 && file.At<uint32_t>(end - 4) == file.size())
    return true;
  // A chunk that is compressed or cut short shows only in the index.
  const fs::path path = file.path();
  if (!path.filename().string().starts_with("chunk-")) return false;
  const auto catalog = CatalogIn(path.parent_path());
  return !catalog.ok() || (*catalog)->tokens.contains(path.filename());
}

StatusOr<TokenLayout> LitDataLayout(const MappedFile& file) {
  const fs::path path = file.path();
  LS_ASSIGN(const auto catalog, CatalogIn(path.parent_path()));
  const auto entry = catalog->tokens.find(path.filename());
  if (entry == catalog->tokens.end()) {
    return BadInput(file.path(),
                    " is not listed in an index.json beside it, which tells the type of a litData "
                    "chunk's ids; copy that too");
  }
  if (catalog->is_packed) {
    return BadInput(file.path(),
                    " is a compressed or encrypted litData chunk, which cannot be read in place; "
                    "write the chunks without");
  }
  LS_ASSIGN(TokenLayout ids, IdsOfType(file.path(), catalog->type));
  ids.count = entry->second;
  if (ids.count < 0) {
    return BadInput(file.path(),
                    " is a litData chunk with a header before each item; write the chunks with "
                    "item_loader=TokensLoader()");
  }
  ids.start = EndOfTable(file);
  if (ids.start == 0)
    return BadInput(file.path(), " is damaged: it lacks litData's table of offsets");
  const int64_t bytes = file.size() - ids.start;
  const std::string promise =
      Cat("index.json counts ", ids.count, " tokens of ", ids.width, " bytes");
  if (ids.count > bytes / ids.width) return file.CutShort(promise);
  if (ids.count * ids.width != bytes)
    return BadInput(file.path(), " has ", bytes, " bytes of ids, but litData's ", promise,
                    "; copy both again");
  ids.index = {file.path(), file.At<uint32_t>(0)};
  return ids;
}

StatusOr<int64_t> LitDataStart(const TokenLayout& ids, OpenFiles& files, int64_t document) {
  uint32_t offset = 0;
  LS_TRY(files.Read(ids.index.path, 4 + 4 * document, &offset, sizeof offset));
  return std::cmp_less(offset, ids.start) ? -1 : (offset - ids.start) / ids.width;
}

StatusOr<std::vector<std::string>> LitDataChunks(const std::string& folder) {
  LS_ASSIGN(const auto catalog, CatalogIn(folder));
  std::vector<std::string> paths;
  for (const std::string& name : catalog->names) paths.push_back(fs::path(folder) / name);
  return paths;
}

}  // namespace lockstep
