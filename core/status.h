#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <utility>

#include "core/text.h"

namespace lockstep {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

// Bad settings or input, which exits with 2. The message names the key or file, and the remedy.
template <class... Parts>
Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}

// Stored data that is not as it was written. It exits with 2 as well.
template <class... Parts>
Status Damaged(const Parts&... parts) {
  return absl::DataLossError(Cat(parts...));
}

// Any other failure, which exits with 1.
template <class... Parts>
Status Failure(const Parts&... parts) {
  return absl::InternalError(Cat(parts...));
}

// `status` with `place` before its message.
inline Status Within(std::string_view place, const Status& status) {
  return status.ok() ? status : Status(status.code(), Cat(place, ": ", status.message()));
}
template <class T>
StatusOr<T> Within(std::string_view place, StatusOr<T> result) {
  if (!result.ok()) return Within(place, result.status());
  return result;
}

}  // namespace lockstep

#define LS_TRY(expression)                                                          \
  do {                                                                              \
    if (::absl::Status ls_status = (expression); !ls_status.ok()) return ls_status; \
  } while (false)

// LS_ASSIGN(auto file, Open(path)) declares or assigns `file`, or returns the error.
#define LS_ASSIGN(target, expression) LS_ASSIGN_AS(LS_PASTE(result_, __LINE__), target, expression)
#define LS_PASTE(a, b) LS_PASTE_NOW(a, b)
#define LS_PASTE_NOW(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration
#define LS_ASSIGN_AS(result, target, expression) \
  auto result = (expression);                    \
  if (!result.ok()) return result.status();      \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
