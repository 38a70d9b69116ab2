#include "cli/commands.h"

int main(int argc, char** argv) { return lockstep::RunCommandLine(argc, argv); }
