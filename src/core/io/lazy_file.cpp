#include "core/io/lazy_file.hpp"

#include <cerrno>
#include <tuple>
#include <utility>

#include "core/io/file_source.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

/// The file, its size and when it was last written.
using Identity = std::tuple<platform::FileId, std::uint64_t, std::uint64_t>;

Identity identity_of(const FileSource& file) {
  const auto status = file.descriptor().status();
  if (!status) throw Error::from_errno(errno, "open").in_file(file.name());
  return {status->id, status->size, status->modified};
}

class LazyFile final : public Source {
 public:
  explicit LazyFile(const FileSource& file)
      : name_(file.name()),
        path_(platform::absolute_path(platform::path_of(name_)).value_or("")),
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
