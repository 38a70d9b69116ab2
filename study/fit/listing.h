#pragma once

#include <string>

#include "study/fit/answers.h"

// The answers of `lockstep fit`, for people and for scripts.
namespace lockstep {

std::string FitText(const FitAnswers& answers);
std::string FitJson(const FitAnswers& answers);

}  // namespace lockstep
