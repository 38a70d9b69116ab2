#include "dist/watchdog/link.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>

#include "core/check.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr size_t kMaxLineBytes = 1 << 20;
constexpr size_t kMostLinesAtOnce = 4096;

// Accepted sockets inherit the option.
Link NewSocket() {
  Link link(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  const int on = 1;
  setsockopt(link.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return link;
}

sockaddr* AsAny(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

std::vector<size_t> Poll(const std::vector<int>& descriptors, int16_t events, double seconds) {
  std::vector<pollfd> polled(descriptors.size());
  for (size_t i = 0; i < polled.size(); ++i) polled[i] = {descriptors[i], events, 0};
  poll(polled.data(), polled.size(), static_cast<int>(std::ceil(1e3 * std::max(seconds, 0.0))));
  std::vector<size_t> ready;
  for (size_t i = 0; i < polled.size(); ++i) {
    if (polled[i].revents != 0) ready.push_back(i);
  }
  return ready;
}

}  // namespace

Link Link::Connect(const std::vector<std::string>& addresses, int port, double seconds) {
  std::vector<Link> tries;
  std::vector<int> pending;
  for (const std::string& text : addresses) {
    sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    inet_pton(AF_INET, text.c_str(), &address.sin_addr);
    Link link = NewSocket();
    if (connect(link.descriptor_, AsAny(address), sizeof address) != 0 && errno != EINPROGRESS)
      continue;
    pending.push_back(link.descriptor_);
    tries.push_back(std::move(link));
  }
  size_t refused = 0;
  for (const Stopwatch watch; refused < tries.size() && watch.seconds() < seconds;) {
    for (const size_t i : Poll(pending, POLLOUT, seconds - watch.seconds())) {
      int error = 0;
      socklen_t size = sizeof error;
      getsockopt(std::exchange(pending[i], -1), SOL_SOCKET, SO_ERROR, &error, &size);
      if (error == 0) return std::move(tries[i]);
      ++refused;
    }
  }
  return Link();
}

std::pair<Link, Link> Link::Pair() {
  std::array<int, 2> ends{};
  LS_CHECK(socketpair(AF_UNIX, SOCK_STREAM | kFlags, 0, ends.data()) == 0);
  return {Link(ends[0]), Link(ends[1])};
}

Link& Link::operator=(Link&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(unfinished_, other.unfinished_);
  return *this;
}

void Link::Close() {
  if (open()) close(std::exchange(descriptor_, -1));
}

void Link::Send(const std::string& line) {
  const std::string text = line + '\n';
  for (std::string_view left = text; open() && !left.empty();) {
    const ssize_t count = send(descriptor_, left.data(), left.size(), MSG_NOSIGNAL);
    // A broken link stays open, so that Receive gets what the other end said last.
    if (count < 0 && errno != EAGAIN) return;
    if (count < 0 && Poll({descriptor_}, POLLOUT, 1).empty()) Close();
    left.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::vector<std::string> Link::Receive() {
  std::vector<std::string> lines;
  std::array<char, 4096> bytes{};
  while (open()) {
    const ssize_t count = recv(descriptor_, bytes.data(), bytes.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count <= 0) Close();
    for (ssize_t i = 0; i < count; ++i) {
      if (bytes[i] == '\n') {
        lines.push_back(std::exchange(unfinished_, {}));
      } else if (unfinished_.size() < kMaxLineBytes) {
        unfinished_ += bytes[i];
      }
    }
    if (lines.size() > kMostLinesAtOnce) break;
  }
  return lines;
}

std::vector<size_t> AwaitAny(const std::vector<int>& descriptors, double seconds) {
  return Poll(descriptors, POLLIN, seconds);
}

Listener::Listener() : socket_(NewSocket()) {
  sockaddr_in address = {.sin_family = AF_INET};
  socklen_t size = sizeof address;
  if (bind(descriptor(), AsAny(address), size) == 0 && listen(descriptor(), SOMAXCONN) == 0 &&
      getsockname(descriptor(), AsAny(address), &size) == 0) {
    port_ = ntohs(address.sin_port);
  }
}

Link Listener::Accept() const { return Link(accept4(descriptor(), nullptr, nullptr, kFlags)); }

}  // namespace lockstep
