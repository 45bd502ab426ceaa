#include "capi/status.hpp"

#include <new>
#include <string>

#include "core/base/text.hpp"
#include "core/platform/threads.hpp"

namespace tensorkeep::capi {
namespace {

struct Failure {
  /// `text`, or a literal when there is no memory for that.
  const char* message = "";
  std::string text;
  int system_error = 0;
};

Failure& latest() { return platform::of_this_thread<Failure>(); }

/// A switch, so that the compiler points here when a code is added.
tensorkeep_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return TENSORKEEP_INVALID_ARGUMENT;
    case ErrorCode::not_found:
      return TENSORKEEP_NOT_FOUND;
    case ErrorCode::corrupt:
      return TENSORKEEP_CORRUPT;
    case ErrorCode::unsupported:
      return TENSORKEEP_UNSUPPORTED;
    case ErrorCode::limit_exceeded:
      return TENSORKEEP_LIMIT_EXCEEDED;
    case ErrorCode::unsafe_content:
      return TENSORKEEP_UNSAFE_CONTENT;
    case ErrorCode::io:
      return TENSORKEEP_IO;
    case ErrorCode::unavailable:
      return TENSORKEEP_UNAVAILABLE;
    case ErrorCode::cancelled:
      return TENSORKEEP_CANCELLED;
  }
  return TENSORKEEP_INTERNAL;
}

tensorkeep_status record(tensorkeep_status status, std::string text, int system_error = 0) {
  latest().text = std::move(text);
  latest().message = latest().text.c_str();
  latest().system_error = system_error;
  return status;
}

/// Lets only `std::bad_alloc` through.
tensorkeep_status record_with_message() {
  try {
    throw;
  } catch (const Error& error) {
    return record(status_of(error.code()), error.message(), error.system_error());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return record(TENSORKEEP_INTERNAL, "unexpected exception: " + printable(error.what()));
  } catch (...) {
    return record(TENSORKEEP_INTERNAL, "unexpected exception");
  }
}

}  // namespace

tensorkeep_status record_failure() noexcept {
  try {
    return record_with_message();
  } catch (const std::bad_alloc&) {
    latest().message = "out of memory";
    latest().system_error = 0;
    return TENSORKEEP_OUT_OF_MEMORY;
  }
}

}  // namespace tensorkeep::capi

const char* tensorkeep_error_message() { return tensorkeep::capi::latest().message; }

int tensorkeep_error_errno() { return tensorkeep::capi::latest().system_error; }
