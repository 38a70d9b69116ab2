#pragma once

#include "core/json.h"
#include "launch/process.h"

// Runs cli/tokenize/text, which is built into the program, with $LOCKSTEP_PYTHON or else python3.
namespace lockstep {

// Replaces this process, and so returns only on failure.
Status BecomeTextTool(const Words& arguments);

// Runs `encode` on a text, or `decode` on ids. The tokenizer is a name on the Hugging Face Hub, a
// folder or a tokenizer.json.
StatusOr<Json> AskTextTool(const char* command, const std::string& tokenizer, Words words);

}  // namespace lockstep
