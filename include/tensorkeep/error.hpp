#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep {

enum class ErrorCode : std::uint8_t {
  invalid_argument = 1,
  not_found,
  corrupt,
  unsupported,
  limit_exceeded,
  unsafe_content,
  io,
  unavailable,
  cancelled,
};

/// What the library throws, `std::bad_alloc` aside. Context is added on the way up, and the
/// innermost file and tensor win. Messages are safe to print on a terminal.
class Error : public std::exception {
 public:
  Error(ErrorCode code, std::string cause);

  /// A failed system call: "cannot `action`: No space left on device".
  static Error from_errno(int number, std::string_view action);

  Error& in_file(std::string_view file);
  Error& in_tensor(std::string_view tensor);
  /// `phrase` is what `safetensors` says of the same fault. Programs match on it.
  Error& known_as(std::string phrase);

  ErrorCode code() const noexcept { return code_; }
  /// The `errno` behind the error, or 0.
  int system_error() const noexcept { return system_error_; }
  const std::string& cause() const noexcept { return cause_; }
  const std::string& file() const noexcept { return file_; }
  const std::optional<std::string>& tensor() const noexcept { return tensor_; }
  const std::string& phrase() const noexcept { return phrase_; }

  /// File, tensor and cause.
  std::string message() const;
  /// `message()`, then the phrase.
  const char* what() const noexcept override { return what_.c_str(); }

 private:
  Error& compose();

  ErrorCode code_;
  int system_error_ = 0;
  std::string cause_;
  std::string file_;
  std::optional<std::string> tensor_;
  std::string phrase_;
  std::string what_;
};

}  // namespace tensorkeep
