#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

struct MpiComm;

// A set of processes, and the small exchanges between their hosts that steer a run. Every method
// but the accessors, Send and Receive is collective.
class World {
 public:
  // Starts MPI, once a process. It ends with the last World.
  static World Start();
  // Whether two threads may be inside MPI at once.
  static bool AllowsThreads();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // The same number on the ranks of one node, and on no others.
  int node() const { return node_; }
  bool is_root() const { return rank_ == 0; }
  const MpiComm& comm() const { return *comm_; }
  // How many collectives this rank has entered, and whether it is in one. Any thread may ask.
  std::pair<int64_t, bool> exchanges() const;

  // The ranks that give the same colour, in their order here.
  World Split(int colour) const;
  // The same ranks in the order of their keys, with this one on node `node`.
  World Rearranged(int key, int node) const;
  // The ranks that share this host's memory, whatever node() says.
  World Host() const;

  int64_t Sum(int64_t value) const;
  uint64_t WrappingSum(uint64_t value) const;
  std::vector<double> SumEach(std::vector<double> values) const;
  int64_t Max(int64_t value) const;
  int64_t Min(int64_t value) const { return -Max(-value); }
  bool Any(bool value) const { return Max(value ? 1 : 0) > 0; }
  double Longest(double seconds) const {
    return static_cast<double>(Max(std::llround(seconds * 1e9))) / 1e9;
  }
  std::vector<int64_t> AllGather(int64_t value) const;
  std::string Broadcast(std::string text, int root = 0) const;
  // Every rank's text, on the root; nothing on the others.
  std::vector<std::string> Gather(const std::string& text) const;
  // The ranks' texts joined end to end, on the root, which receives log2(size) messages.
  std::string Concatenate(std::string text) const;
  // Sends bytes to the rank `distance` ahead in a ring, and returns those of the rank as far
  // behind.
  std::string Shift(std::string_view bytes, int distance) const;
  void Send(std::string_view bytes, int to) const;
  std::string Receive(int from) const;

  // If any rank failed, all get the first such rank's error, so that all stop together.
  Status Agree(const Status& status) const;
  template <class T>
  StatusOr<T> Agree(StatusOr<T> result) const {
    LS_TRY(Agree(result.status()));
    return result;
  }

  // What `work` returns on the root, which alone runs it.
  StatusOr<std::string> FromRoot(const std::function<StatusOr<std::string>()>& work) const;
  Status OnRoot(const std::function<Status()>& work) const;

 private:
  World(std::shared_ptr<const MpiComm> comm, int node);

  std::shared_ptr<const MpiComm> comm_;
  mutable std::shared_ptr<const MpiComm> host_;  // made by the first call of Host
  int rank_ = 0;
  int size_ = 0;
  int node_ = 0;
};

// Such as "rank 3" or "ranks 0-2, 5", of ranks in order.
std::string NameRanks(const std::vector<int>& ranks);

}  // namespace lockstep
