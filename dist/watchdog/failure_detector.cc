#include "dist/watchdog/failure_detector.h"

#include <numeric>
#include <sstream>

#include "core/hash.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

// The first letter of a line tells its kind. These go up the tree:
constexpr char kBeat = 'b';    // POSITIONS SLOW QUIET of the subtree, and the sender's own position
constexpr char kAlarm = 'a';   // the rank that is lost, or whose connection has failed
constexpr char kRecord = 'r';  // a FlightRecord
// These go down, and the last both ways.
constexpr const char* kMonitorLives = ".";
constexpr const char* kRollCall = "?";
constexpr const char* kEnd = "end";

// A launcher soon kills the ranks that are left, so a roll call ends after this long with no
// answer.
constexpr double kSecondsToAnswer = 0.3;

}  // namespace

FailureDetector::FailureDetector(HeartbeatTree tree, double patience, bool is_deputy,
                                 std::function<Self()> self)
    : tree_(std::move(tree)),
      patience_(patience),
      is_deputy_(is_deputy),
      self_(std::move(self)),
      watches_(tree_.children.size()) {}

std::vector<int> FailureDetector::descriptors() const {
  std::vector<int> all;
  if (tree_.parent) all.push_back(tree_.parent->descriptor());
  for (const HeartbeatTree::Child& child : tree_.children) all.push_back(child.link.descriptor());
  return all;
}

void FailureDetector::Listen(bool leaving) {
  if (tree_.parent) {
    for (const std::string& line : tree_.parent->Receive()) FromParent(line);
  }
  for (size_t i = 0; i < watches_.size(); ++i) {
    auto& [subtree, host, link] = tree_.children[i];
    Watch& watch = watches_[i];
    for (const std::string& line : link.Receive()) FromChild(line, watch);
    watch.dead = watch.dead || (!link.open() && !leaving);
    if (told_to_end_ || (!watch.dead && watch.silent < patience_)) continue;
    if (!std::exchange(watch.alarmed, true)) ToMonitor(Cat(kAlarm, subtree.first));
  }
}

void FailureDetector::FromParent(const std::string& line) {
  unheard_ = 0;
  told_to_end_ = told_to_end_ || line == kEnd;
  for (HeartbeatTree::Child& child : tree_.children) child.link.Send(line);
  if (line == kRollCall) AnswerRollCall();
}

void FailureDetector::FromChild(const std::string& line, Watch& watch) {
  watch.silent = 0;
  told_to_end_ = told_to_end_ || line == kEnd;
  if (!line.starts_with(kBeat)) return ToMonitor(line);
  std::istringstream words(line.substr(1));
  words >> watch.digest.positions >> watch.digest.slow >> watch.digest.quiet >> std::ws;
  std::getline(words, watch.position);
}

void FailureDetector::ToMonitor(const std::string& line) {
  if (tree_.parent) return tree_.parent->Send(line);
  if (line.starts_with(kAlarm) && !first_lost_) {
    const int rank = std::stoi(line.substr(1));
    if (!is_deputy_ || rank == 0) first_lost_ = rank;
  }
  if (!line.starts_with(kRecord)) return;
  roll_.push_back(FlightRecord::FromLine(line.substr(1)));
  accounted_for_ += 1 + roll_.back().hidden;
}

void FailureDetector::AnswerRollCall() {
  ToMonitor(kRecord + self_().record.ToLine());
  for (size_t i = 0; i < watches_.size(); ++i) {
    const auto& [subtree, host, link] = tree_.children[i];
    const Watch& watch = watches_[i];
    if (!watch.dead && watch.silent < patience_ / 2) continue;
    const FlightRecord lost = {.position = watch.position,
                               .rank = subtree.first,
                               .host = host,
                               .state = watch.dead ? FlightRecord::kDead : FlightRecord::kSilent,
                               .hidden = subtree.ranks - 1};
    ToMonitor(kRecord + lost.ToLine());
  }
}

void FailureDetector::Beat(double seconds_passed) {
  const auto [record, slow] = self_();
  if (!record.fault.empty() && !is_deputy_) ToMonitor(Cat(kAlarm, record.rank));
  Digest digest = {Hash(record.position), slow};
  for (Watch& watch : watches_) {
    watch.silent += seconds_passed;
    digest = {Hash(Cat(watch.digest.positions), digest.positions), digest.slow || watch.digest.slow,
              digest.quiet || watch.digest.quiet || watch.silent >= patience_ / 2};
  }
  still_ = digest.positions == digest_.positions ? still_ + seconds_passed : 0;
  digest_ = digest;
  unheard_ += seconds_passed;
  if (!tree_.parent) return FromParent(kMonitorLives);
  tree_.parent->Send(
      Cat(kBeat, digest.positions, " ", digest.slow, " ", digest.quiet, " ", record.position));
}

std::optional<Diagnosis> FailureDetector::Diagnose() {
  const bool stalled = !tree_.parent && !is_deputy_ && !digest_.quiet &&
                       still_ >= (digest_.slow ? 10 : 1) * patience_;
  if (!first_lost_ && !stalled) return std::nullopt;
  FromParent(kRollCall);
  for (Stopwatch idle; accounted_for_ < tree_.own.ranks && idle.seconds() < kSecondsToAnswer;) {
    const int before = accounted_for_;
    AwaitAny(descriptors(), kSecondsToAnswer - idle.seconds());
    Listen(/*leaving=*/true);
    if (accounted_for_ > before) idle = {};
  }
  std::vector<int> ranks(tree_.own.ranks);
  std::iota(ranks.begin(), ranks.end(), ranks.size() == 1 ? tree_.own.first : 0);
  return Diagnosis::Of(std::move(roll_), ranks, first_lost_,
                       first_lost_ ? "a rank was out of reach for run.timeout_s"
                                   : Cat("no rank has moved for ", digest_.slow ? "ten times " : "",
                                         "run.timeout_s"));
}

void FailureDetector::PassOnEnd() {
  if (tree_.parent) tree_.parent->Send(kEnd);
  for (HeartbeatTree::Child& child : tree_.children) child.link.Send(kEnd);
}

}  // namespace lockstep
