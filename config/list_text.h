#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Lists as people type them, without TOML's brackets and quotes.
namespace lockstep {

// The items of `a,b`, `[a, b]` or `(a, b)`; without a comma, those of `a b`.
std::vector<std::string> SplitList(std::string_view text);

// The finite number that all of `text` spells, such as 1_000 or .5.
std::optional<double> ParseNumber(std::string text);

// Whether the first item is a number, as in a blend with weights.
bool StartsWithNumber(std::string_view text);

}  // namespace lockstep
