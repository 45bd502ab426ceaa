#include "core/io/spill_file.hpp"

#include <cerrno>
#include <filesystem>
#include <utility>

#include "core/base/fail.hpp"
#include "core/io/checked_calls.hpp"
#include "core/platform/paths.hpp"
#include "core/platform/random.hpp"

namespace tensorkeep {
namespace {

class SpilledSource final : public Source {
 public:
  SpilledSource(std::shared_ptr<const SpillFile> file, Range range, std::string name)
      : file_(std::move(file)), range_(range), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return range_.size; }
  void read(std::span<const ReadRequest> requests) const override {
    for (const ReadRequest& request : requests) {
      check_range({request.offset, request.out.size()});
      with_file(name_, [&] { file_->read(range_.offset + request.offset, request.out); });
    }
  }

 private:
  std::shared_ptr<const SpillFile> file_;
  Range range_;
  std::string name_;
};

}  // namespace

std::shared_ptr<const Source> spilled_source(std::shared_ptr<const SpillFile> file, Range range,
                                             std::string name) {
  return std::make_shared<SpilledSource>(std::move(file), range, std::move(name));
}

std::uint64_t SpillFile::reserve(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (!file_) {
    std::error_code ignored;
    const auto path =
        std::filesystem::temp_directory_path(ignored) /
        platform::path_of(fmt::format(".tensorkeep-{:016x}.tmp", platform::random_bits()));
    file_ = platform::File::create_scratch(path);
    if (!file_) throw Error::from_errno(errno, "create a temporary file in TMPDIR");
  }
  return std::exchange(used_, used_ + size);
}

void SpillFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  try {
    write_at(file_, offset, bytes);
  } catch (const Error& error) {
    if (error.system_error() == 0) throw;
    throw Error::from_errno(error.system_error(), "write what is inflated or downloaded")
        .in_file("a temporary file in TMPDIR");
  }
}

void SpillFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::int64_t got = file_.read_some(offset, {&out, 1});
    if (got <= 0) throw Error::from_errno(got < 0 ? errno : EIO, "read a temporary file");
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

}  // namespace tensorkeep
