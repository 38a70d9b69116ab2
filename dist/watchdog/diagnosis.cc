#include "dist/watchdog/diagnosis.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/text.h"
#include "dist/world.h"

namespace lockstep {
namespace {

constexpr size_t kMostSentences = 4;
constexpr size_t kMostPositions = 32;

using Records = std::vector<const FlightRecord*>;

// Such as "ranks 4-5 on host2 and rank 6 on host3".
std::string NameWithHosts(const Records& records) {
  std::map<std::string, std::vector<int>> by_host;
  for (const FlightRecord* record : records) by_host[record->host].push_back(record->rank);
  std::vector<std::string> names;
  names.reserve(by_host.size());
  for (const auto& [host, ranks] : by_host) names.push_back(Cat(NameRanks(ranks), " on ", host));
  if (names.size() > 2 * kMostSentences) {
    names[2 * kMostSentences] = Cat("ranks on ", names.size() - 2 * kMostSentences, " more hosts");
    names.resize(2 * kMostSentences + 1);
  }
  return Join(names, " and ");
}

// A communication in which ranks wait.
struct Meeting {
  std::string name;
  std::vector<int> waiting;
  Records absent;
  bool of_hosts = false;
};

using Attendance = std::vector<std::pair<const FlightRecord*, const GroupProgress*>>;

// Adds the group's earliest collective in which a member waits.
void AddCollective(const Attendance& members, std::vector<Meeting>& meetings) {
  const GroupProgress* first = nullptr;
  for (const auto& [record, at] : members) {
    if (at->Entered() > at->done && (first == nullptr || at->done < first->done)) first = at;
  }
  if (first == nullptr) return;
  Meeting meeting = {.name = Cat(first->waits_in, ", number ", first->Entered(), " of that group"),
                     .of_hosts = first->group == kHostsGroup};
  for (const auto& [record, at] : members) {
    if (at->Entered() < first->Entered()) meeting.absent.push_back(record);
    if (at->Entered() == first->Entered() && at->done == first->done)
      meeting.waiting.push_back(record->rank);
  }
  meetings.push_back(std::move(meeting));
}

void AddTransfers(const Attendance& members, std::vector<Meeting>& meetings) {
  std::map<int, const Attendance::value_type*> by_index;
  for (const auto& member : members) by_index[member.second->index] = &member;
  for (const auto& [record, at] : members) {
    if (at->peers.empty()) continue;
    Meeting meeting = {at->waits_in, {record->rank}};
    for (const int peer : at->peers) {
      const auto found = by_index.find(peer);
      if (found == by_index.end()) continue;
      const auto [other, there] = *found->second;
      if (std::ranges::count(there->peers, at->index) == 0) meeting.absent.push_back(other);
    }
    meetings.push_back(std::move(meeting));
  }
}

std::vector<Meeting> MeetingsOf(const std::vector<FlightRecord>& records) {
  std::map<std::pair<std::string, int>, Attendance> groups;
  for (const FlightRecord& record : records) {
    for (const GroupProgress& at : record.groups)
      groups[{at.group, at.leader}].emplace_back(&record, &at);
  }
  std::vector<Meeting> meetings;
  for (const auto& [key, members] : groups) {
    AddCollective(members, meetings);
    AddTransfers(members, meetings);
  }
  return meetings;
}

bool Waits(const FlightRecord* record) {
  return std::ranges::any_of(record->groups,
                             [](const GroupProgress& at) { return !at.waits_in.empty(); });
}

// Says who did not arrive where. A rank that waits elsewhere only passes a hang on, so it is named
// only if all do. A host is at fault if it alone holds up the device's communication.
std::string FindCause(const std::vector<FlightRecord>& records, std::vector<std::string>& hosts) {
  const std::vector<Meeting> all = MeetingsOf(records);
  std::vector<Meeting> causes = all;
  for (Meeting& meeting : causes) std::erase_if(meeting.absent, Waits);
  const auto all_came = [](const Meeting& meeting) { return meeting.absent.empty(); };
  std::erase_if(causes, all_came);
  std::set<std::string> suspects;
  for (const Meeting& meeting : causes) {
    if (meeting.of_hosts) continue;
    for (const FlightRecord* record : meeting.absent) suspects.insert(record->host);
  }
  if (suspects.size() == 1) hosts = {*suspects.begin()};
  if (causes.empty()) std::ranges::copy_if(all, std::back_inserter(causes), all_came);
  if (causes.empty()) causes = all;

  causes.resize(std::min(causes.size(), kMostSentences));
  std::string text;
  for (const auto& [name, waiting, absent, of_hosts] : causes) {
    const std::string who = Cat(NameRanks(waiting), waiting.size() == 1 ? " waits" : " wait");
    text += absent.empty()
                ? Cat(" At ", name, ", ", who, " though all have arrived; suspect the network.")
                : Cat(" At ", name, ", ", who, ", but ", NameWithHosts(absent), " did not arrive.");
  }
  return text;
}

std::string ListPositions(const std::vector<FlightRecord>& records, const std::vector<int>& ranks) {
  std::map<int, std::string> positions;
  for (const int rank : ranks) positions[rank] = "no word; a lost rank may have been their relay";
  for (const FlightRecord& record : records) positions[record.rank] = record.position;
  std::map<std::string, std::vector<int>> by_position;
  for (const auto& [rank, position] : positions) by_position[position].push_back(rank);
  std::string text;
  size_t lines = 0;
  for (const auto& [rank, position] : positions) {
    const std::vector<int>& there = by_position[position];
    if (there[0] == rank && ++lines <= kMostPositions)
      text += Cat("\n  ", NameRanks(there), ": ", position);
  }
  return lines > kMostPositions ? Cat(text, "\n  and ", lines - kMostPositions, " more places")
                                : text;
}

std::string ListCollectives(const std::vector<FlightRecord>& records) {
  constexpr std::array kStates = {"", " (silent)", " (dead)"};
  std::string text;
  for (const FlightRecord& record : records) {
    text += Cat("rank ", record.rank, " on ", record.host, kStates[record.state], ": ",
                record.position, "\n");
    for (const GroupProgress& at : record.groups) {
      if (at.done == 0 && at.last.empty() && at.waits_in.empty()) continue;
      text += Cat("  ", at.group, " group of rank ", at.leader, ": ", at.done, " collectives done",
                  at.last.empty() ? "" : "; last left ", at.last,
                  at.waits_in.empty() ? "" : "; waits in ", at.waits_in,
                  at.peers.empty() ? "" : " with members ", Join(at.peers), "\n");
    }
  }
  return text;
}

}  // namespace

Diagnosis Diagnosis::Of(std::vector<FlightRecord> records, const std::vector<int>& ranks,
                        std::optional<int> first_lost, const std::string& stall) {
  std::ranges::sort(records, {}, &FlightRecord::rank);
  const auto first = std::ranges::find(records, first_lost.value_or(-1), &FlightRecord::rank);
  Records dead;
  Records silent;
  Records cut_off;
  for (const FlightRecord& record : records) {
    if (record.state == FlightRecord::kDead && first != records.end() &&
        (record.host == first->host || !first->fault.empty()))
      dead.push_back(&record);
    if (record.state == FlightRecord::kSilent) silent.push_back(&record);
    if (!record.fault.empty()) cut_off.push_back(&record);
  }
  const Records& lost = dead.empty() ? silent : dead;
  std::set<std::string> hosts;
  for (const FlightRecord* record : lost) hosts.insert(record->host);

  Diagnosis diagnosis = {.hosts = {hosts.begin(), hosts.end()},
                         .collectives = ListCollectives(records)};
  const char* how = dead.empty() ? " fell silent (stopped, or cut off) for run.timeout_s" : " died";
  if (!lost.empty()) {
    diagnosis.report = Cat(NameWithHosts(lost), how, ", so the job ends.");
  } else if (!cut_off.empty()) {  // either end of the link may be at fault, so no host is blamed
    diagnosis.report = Cat(NameWithHosts(cut_off), " lost a connection, so the job ends. On rank ",
                           cut_off[0]->rank, ", ", cut_off[0]->fault, ".");
  } else {
    diagnosis.report = Cat(stall, ", so the job ends.", FindCause(records, diagnosis.hosts));
  }
  diagnosis.report += " The ranks were last here:" + ListPositions(records, ranks);
  return diagnosis;
}

}  // namespace lockstep
