#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/platform/file.hpp"

namespace tensorkeep::platform {

/// A program that runs from memory, with no environment, and talks only to this process. It does
/// not outlive this object. `confined.hpp` is its side of the conversation.
class Child {
 public:
  /// Throws `std::system_error` if it cannot start. `send` and `receive` fail after
  /// `patience_seconds` in which nothing moves.
  Child(const char* name, std::span<const char> program, int patience_seconds);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  /// Each moves all the bytes, or returns false.
  bool send(const void* bytes, std::size_t size) const;
  bool receive(void* out, std::size_t size) const;
  /// Ends the child. Returns whether it was still running, or had used up its time.
  bool stop();

 private:
  File socket_;
  int id_ = 0;
};

}  // namespace tensorkeep::platform
