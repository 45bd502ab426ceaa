// For systems without Linux's fast paths. Each answer sends the caller down its plain path.
#include <cerrno>

#include "core/platform/file.hpp"
#include "core/platform/pages.hpp"

namespace tensorkeep::platform {

// NOLINTBEGIN(readability-convert-member-functions-to-static): other systems need the file
File File::create_unnamed(const std::filesystem::path& /*folder*/, std::uint32_t /*permissions*/) {
  errno = ENOSYS;
  return {};
}

File File::reopen_for_direct_reads() const {
  errno = ENOSYS;
  return {};
}

std::filesystem::path File::own_path() const { return {}; }

DirectAlignment File::direct_alignment() const { return {page_size(), page_size()}; }

bool File::would_wait_for(std::uint64_t /*offset*/) const { return false; }

void File::turn_off_read_ahead() const {}

bool File::use_direct_io() const {
  errno = ENOSYS;
  return false;
}

void File::start_write_back(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {}
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace tensorkeep::platform
