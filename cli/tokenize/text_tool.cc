#include "cli/tokenize/text_tool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "core/check.h"

namespace lockstep {
namespace {

constexpr double kSecondsToAnswer = 600;  // it may have to download
constexpr unsigned char kArchive[] = {
#include "text_tool.inc"
};

// The command that runs the tool from an inherited in-memory zip file, so no file is left behind.
Words CommandOf(const Words& arguments) {
  const int archive = memfd_create("text_tool.zip", 0);
  LS_CHECK(archive >= 0 && write(archive, kArchive, sizeof kArchive) == sizeof kArchive);
  const char* python = std::getenv("LOCKSTEP_PYTHON");
  Words command = {python != nullptr ? python : "python3", Cat("/proc/self/fd/", archive)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace

Status BecomeTextTool(const Words& arguments) {
  const Words command = CommandOf(arguments);
  Become(command);
  return BadInput("cannot run ", command[0], ": ", std::strerror(errno),
                  "; install Python 3.9 or later, or name one in LOCKSTEP_PYTHON");
}

// The tool's last line is its refusal. Libraries may write others.
Status RunTextTool(const Words& arguments) {
  const StatusOr<std::string> output = OutputOf(CommandOf(arguments), kSecondsToAnswer);
  if (output.ok()) return OkStatus();
  constexpr std::string_view kRefusal = "lockstep: ";
  const std::string message(output.status().message());
  const size_t at = message.rfind(kRefusal);
  return at == std::string::npos ? output.status() : BadInput(message.substr(at + kRefusal.size()));
}

}  // namespace lockstep
