#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "support/faults.hpp"

namespace tensorkeep::test {

enum class Fault : std::uint8_t {
  open,
  read,
  write,
  flush,
  close,
  link,
  rename,
  allocation,
  pages,
  thread,
};

/// While one lives, the call of its kind that has `n` others before it fails, with `EIO` if it is
/// a system call.
class NthFailure {
 public:
  NthFailure(Fault fault, std::int64_t n, std::optional<MountKind> mount);
  NthFailure(const NthFailure&) = delete;
  NthFailure& operator=(const NthFailure&) = delete;
  ~NthFailure();

  /// Whether the latest one got that far.
  static bool has_happened();

 private:
  Faults faults_;
};

}  // namespace tensorkeep::test
