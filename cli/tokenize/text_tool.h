#pragma once

#include "launch/process.h"

// Runs cli/tokenize/text, which is built into the program, with $LOCKSTEP_PYTHON or else python3.
namespace lockstep {

// Replaces this process, and so returns only on failure.
Status BecomeTextTool(const Words& arguments);

// The tokenizer is a name on the Hugging Face Hub, a folder or a tokenizer.json.
StatusOr<std::vector<int32_t>> Encode(const std::string& tokenizer, const std::string& text);
StatusOr<std::string> Decode(const std::string& tokenizer, const std::vector<int32_t>& ids);

}  // namespace lockstep
