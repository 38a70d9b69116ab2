#include "dist/topology/topology.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "core/io/file.h"
#include "core/json.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxFileBytes = 16 << 20;

std::string ShortName(const std::string& host) { return host.substr(0, host.find('.')); }

StatusOr<std::string> SwitchesFromFile(const std::string& host, const std::string& path) {
  LS_ASSIGN(const std::string text, ReadText(ExpandHome(path), kMaxFileBytes));
  std::map<std::string, std::string> by_host;  // host names know no case
  std::map<std::string, std::string> by_short_name;
  int number = 0;
  const std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  for (const auto line : absl::StrSplit(lines, '\n')) {
    ++number;
    const std::vector<std::string> words = absl::StrSplit(
        line.substr(0, line.find('#')), absl::ByAnyChar(" \t,;\"'"), absl::SkipEmpty());
    if (words.empty()) continue;
    const auto odd = [](char c) { return !absl::ascii_isgraph(c); };
    if (std::ranges::any_of(Join(words, ""), odd))
      return BadInput(path, ":", number, " has a character that is not printable ASCII");
    if (words.size() != 2) return BadInput(path, ":", number, " is not `HOST TOP.MIDDLE.LEAF`");
    const std::string name = absl::AsciiStrToLower(words[0]);
    if (by_host.try_emplace(name, words[1]).first->second != words[1])
      return BadInput(path, ":", number, " puts ", name,
                      " under other switches than an earlier line");
    by_short_name.try_emplace(ShortName(name), words[1]);
  }
  by_host.merge(by_short_name);
  const std::string own = absl::AsciiStrToLower(host);
  for (const std::string& name : {own, ShortName(own)}) {
    if (by_host.contains(name)) return by_host[name];
  }
  return BadInput(path, " has no line for host ", host);
}

// The names of all that a place lies in, outermost first.
std::vector<std::string> Enclosures(const Place& place) {
  std::vector<std::string> names;
  std::istringstream path(place.switches);
  for (std::string name; std::getline(path, name, '.');) names.push_back("switch " + name);
  for (const int id :
       {place.node, place.nvlink, place.near.socket, place.near.numa, place.launched_as}) {
    names.push_back(Cat(id));
  }
  return names;
}

}  // namespace

std::string ToJson(const Place& p) {
  const nlohmann::ordered_json json = {{"launched_as", p.launched_as},
                                       {"node", p.node},
                                       {"host", p.host},
                                       {"switches", p.switches},
                                       {"socket", p.near.socket},
                                       {"numa", p.near.numa},
                                       {"gpu", p.gpu},
                                       {"nvlink", p.nvlink},
                                       {"nic", p.near.nic}};
  return Dump(json);
}

Place PlaceFromJson(const std::string& text) {
  const Json j = Json::parse(text);
  return {j["launched_as"],
          j["node"],
          j["host"],
          j["switches"],
          j["gpu"],
          j["nvlink"],
          {j["socket"], j["numa"], j["nic"]}};
}

StatusOr<std::string> SwitchesAbove(const std::string& host, const std::string& file) {
  if (!file.empty()) return SwitchesFromFile(host, file);
  // Slurm's address ends with the node's own name.
  const char* address = std::getenv("SLURM_TOPOLOGY_ADDR");
  const std::string_view path = address == nullptr ? "" : address;
  const size_t last_dot = path.rfind('.');
  return std::string(path.substr(0, last_dot == std::string::npos ? 0 : last_dot));
}

void Arrange(std::vector<Place>& places, int64_t ranks_per_node) {
  // Each enclosure is ranked by when it first appears.
  std::map<std::pair<int, std::string>, int> ranks;  // by the enclosure around it, and its name
  std::map<std::vector<int>, Place> sorted;
  for (const Place& place : places) {
    std::vector<int> key;
    for (const std::string& name : Enclosures(place)) {
      const auto next = static_cast<int>(ranks.size());
      key.push_back(ranks.try_emplace({key.empty() ? -1 : key.back(), name}, next).first->second);
    }
    sorted[key] = place;
  }
  places.clear();
  std::map<int64_t, int> nodes;
  for (auto& [key, place] : sorted) {
    const int64_t id = ranks_per_node > 0 ? std::ssize(places) / ranks_per_node : place.node;
    place.node = nodes.try_emplace(id, static_cast<int>(nodes.size())).first->second;
    places.push_back(place);
  }
}

}  // namespace lockstep
