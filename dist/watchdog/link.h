#pragma once

#include <string>
#include <utility>
#include <vector>

// Lines of text over TCP, apart from MPI and NCCL, so that they still pass when those hang.
namespace lockstep {

// One end of a connection. Nothing here blocks for more than a second, or the time that is given.
class Link {
 public:
  // Connects to whichever of a host's IPv4 addresses answers first. Closed if none does.
  static Link Connect(const std::vector<std::string>& addresses, int port, double seconds);
  // Two ends within this process.
  static std::pair<Link, Link> Pair();

  explicit Link(int descriptor = -1) : descriptor_(descriptor) {}
  Link(Link&& other) noexcept { *this = std::move(other); }
  Link& operator=(Link&& other) noexcept;
  ~Link() { Close(); }

  bool open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  // Closes the link if the other end has long stopped reading.
  void Send(const std::string& line);
  // The whole lines that have arrived. Closes the link if the other end has closed.
  std::vector<std::string> Receive();

 private:
  void Close();

  int descriptor_ = -1;
  std::string unfinished_;
};

// Returns when one of the descriptors can be read, with the indices of those that can.
std::vector<size_t> AwaitAny(const std::vector<int>& descriptors, double seconds);

// Listens on a free port of all interfaces.
class Listener {
 public:
  Listener();

  int port() const { return port_; }  // 0 if there is none
  int descriptor() const { return socket_.descriptor(); }
  // The next connection; a closed Link if nobody is waiting.
  Link Accept() const;

 private:
  Link socket_;
  int port_ = 0;
};

}  // namespace lockstep
