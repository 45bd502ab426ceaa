#include "core/io/lazy_file.hpp"

#include <sys/stat.h>

#include <tuple>
#include <utility>

#include "core/io/file_source.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

using Identity = std::tuple<dev_t, ino_t, off_t, time_t, long>;

Identity identity_of(const FileSource& file) {
  struct stat info{};
  if (::fstat(file.descriptor().get(), &info) != 0)
    throw Error::from_errno(errno, "open").in_file(file.name());
  return {info.st_dev, info.st_ino, info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
}

class LazyFile final : public Source {
 public:
  explicit LazyFile(const FileSource& file)
      : name_(file.name()),
        path_(std::filesystem::absolute(name_)),
        size_(file.size()),
        identity_(identity_of(file)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return size_; }
  void read(std::span<const ReadRequest> requests) const override { open()->read(requests); }
  void scan(Range range, const Visitor& visit) const override { open()->scan(range, visit); }
  unsigned depth(Range range) const override { return open()->depth(range); }

 private:
  std::unique_ptr<FileSource> open() const {
    auto file = std::make_unique<FileSource>(path_);
    if (identity_of(*file) == identity_) return file;
    throw Error(ErrorCode::unavailable, "it changed after the model was opened. Open that again")
        .in_file(name_);
  }

  std::string name_;
  std::filesystem::path path_;
  std::uint64_t size_;
  Identity identity_;
};

}  // namespace

std::shared_ptr<const Source> sparing_descriptors(std::shared_ptr<const Source> file,
                                                  bool one_too_many) {
  const auto* local = dynamic_cast<const FileSource*>(file.get());
  if (local == nullptr || !(one_too_many || local->descriptor().is_scarce())) return file;
  return std::make_shared<LazyFile>(*local);
}

}  // namespace tensorkeep
