#include "io/lazy_file.hpp"

#include <utility>

#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

class LazyFile final : public Source {
 public:
  LazyFile(std::shared_ptr<const Folder> folder, std::string name, std::uint64_t size)
      : folder_(std::move(folder)), name_(std::move(name)), size_(size) {}

  std::string name() const override { return folder_->path_of(name_); }
  std::uint64_t size() const override { return size_; }

  void read(std::span<const ReadRequest> requests) const override {
    const auto file = folder_->open(name_);
    if (file->size() != size_) {
      throw Error(ErrorCode::unavailable, "it changed after the model was opened. Open that again")
          .in_file(name());
    }
    file->read(requests);
  }

 private:
  std::shared_ptr<const Folder> folder_;
  std::string name_;
  std::uint64_t size_;
};

}  // namespace

std::shared_ptr<const Source> lazy_file(std::shared_ptr<const Folder> folder, std::string name,
                                        std::uint64_t size) {
  return std::make_shared<LazyFile>(std::move(folder), std::move(name), size);
}

}  // namespace tensorkeep
