#pragma once

namespace lockstep {

// Runs the command that the words name, and returns its exit status.
int RunCommandLine(int argc, char** argv);

}  // namespace lockstep
