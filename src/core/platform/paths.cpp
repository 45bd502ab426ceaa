// What every system does alike, through its table of calls.
#include "core/platform/paths.hpp"

#include <algorithm>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

bool is_kind(const std::filesystem::path& path, FileKind kind) {
  const auto status = status_of(path);
  return status && status->kind == kind;
}

bool add_name(const std::filesystem::path& from, const std::filesystem::path& to) {
  return retry_interrupted([&] { return sys().link(from.c_str(), to.c_str()); }) == 0;
}

bool rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  return retry_interrupted([&] { return sys().rename(from.c_str(), to.c_str()); }) == 0;
}

bool remove_file(const std::filesystem::path& path) {
  return retry_interrupted([&] { return sys().unlink(path.c_str()); }) == 0;
}

bool is_unsupported(int number) {
  // The last two are one number on Linux, and two on macOS.
  const auto numbers = {ENOSYS, EINVAL, EOPNOTSUPP, ENOTSUP};
  return std::ranges::count(numbers, number) > 0;
}

bool is_out_of_space(int number) {
#ifdef EDQUOT
  if (number == EDQUOT) return true;
#endif
  return number == ENOSPC;
}

}  // namespace tensorkeep::platform
