// A library for LD_PRELOAD that makes file calls go wrong, as FAULT says:
//
//   FAULT="CALLS PATHS ACTION [FIRST]"     FAULT="fsync|close */shard-00001.h5 full 2"
//
// CALLS and PATHS are glob patterns. From the FIRST call that matches both, the ACTION is taken:
// full (ENOSPC), unsupported (ENOSYS), kill, slow, or trace, which prints the call.
#include <dlfcn.h>
#include <fnmatch.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <thread>

namespace {

struct Fault {
  Fault() {
    const char* words = std::getenv("FAULT");
    std::istringstream(words == nullptr ? "" : words) >> calls >> paths >> action >> first;
    calls = "@(" + calls + ")";
  }

  std::string calls;
  std::string paths;
  std::string action;
  int first = 1;
  std::atomic<int> seen = 0;
};

std::string PathOf(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

bool Fails(const char* call, const std::string& path) {
  static Fault& fault = *new Fault;  // files are closed after static objects end
  if (fnmatch(fault.calls.c_str(), call, FNM_EXTMATCH) != 0 ||
      fnmatch(fault.paths.c_str(), path.c_str(), 0) != 0 || ++fault.seen < fault.first) {
    return false;
  }
  if (fault.action == "kill") std::raise(SIGKILL);
  if (fault.action == "slow") std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (fault.action == "trace") std::fprintf(stderr, "%s %s\n", call, path.c_str());
  errno = fault.action == "full" ? ENOSPC : ENOSYS;
  return fault.action == "full" || fault.action == "unsupported";
}

template <class Result, class... Arguments>
Result Call(const char* name, const std::string& path, Arguments... arguments) {
  return Fails(name, path)
             ? -1
             : reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
ssize_t pwrite(int file, const void* from, size_t bytes, off_t at) {
  return Call<ssize_t>("pwrite", PathOf(file), file, from, bytes, at);
}
ssize_t pwrite64(int file, const void* from, size_t bytes, off_t at) {
  return pwrite(file, from, bytes, at);
}
int fsync(int file) { return Call<int>("fsync", PathOf(file), file); }
int close(int file) { return Call<int>("close", PathOf(file), file); }
int flock(int file, int how) { return Call<int>("flock", PathOf(file), file, how); }
int rename(const char* from, const char* to) noexcept {
  return Call<int>("rename", from, from, to);
}
int unlinkat(int folder, const char* name, int flags) noexcept {
  return Call<int>("unlinkat", PathOf(folder) + "/" + name, folder, name, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
