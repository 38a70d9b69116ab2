#include "cli/tokenize/text_tool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "core/check.h"
#include "core/json.h"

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

// The tool's last line is its answer, or its refusal. Libraries may write others.
StatusOr<Json> Ask(const Words& arguments) {
  const StatusOr<std::string> output = OutputOf(CommandOf(arguments), kSecondsToAnswer);
  if (output.ok())
    return ParseJsonObject(output->substr(output->rfind('\n') + 1), "the tokenizer's answer");
  constexpr std::string_view kRefusal = "lockstep: ";
  const std::string message(output.status().message());
  const size_t at = message.rfind(kRefusal);
  return at == std::string::npos ? output.status() : BadInput(message.substr(at + kRefusal.size()));
}

}  // namespace

Status BecomeTextTool(const Words& arguments) {
  const Words command = CommandOf(arguments);
  Become(command);
  return BadInput("cannot run ", command[0], ": ", std::strerror(errno),
                  "; install Python 3.9 or later, or name one in LOCKSTEP_PYTHON");
}

StatusOr<std::vector<int32_t>> Encode(const std::string& tokenizer, const std::string& text) {
  LS_ASSIGN(const Json answer, Ask({"encode", tokenizer, text}));
  return answer.at("ids").get<std::vector<int32_t>>();
}

StatusOr<std::string> Decode(const std::string& tokenizer, const std::vector<int32_t>& ids) {
  Words arguments = {"decode", tokenizer};
  for (const int32_t id : ids) arguments.push_back(Cat(id));
  LS_ASSIGN(const Json answer, Ask(arguments));
  return TextAt(answer, "text");
}

}  // namespace lockstep
