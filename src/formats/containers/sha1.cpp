#include "formats/containers/sha1.hpp"

#include <mutex>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/digests/sha.hpp"

namespace tensorkeep {
namespace {

std::string sha1_of(const Source& source) {
  Sha sha(Sha::Kind::sha1);
  source.scan({0, source.size()}, [&](std::span<const std::byte> piece) { sha.add(piece); });
  return sha.finish();
}

class CheckedSource final : public Source {
 public:
  CheckedSource(std::shared_ptr<const Source> source, std::string digest)
      : source_(std::move(source)), promised_(std::move(digest)) {}

  std::string name() const override { return source_->name(); }
  std::uint64_t size() const override { return source_->size(); }
  void read(std::span<const ReadRequest> requests) const override { checked().read(requests); }
  void scan(Range range, const Visitor& visit) const override { checked().scan(range, visit); }
  ReadHints hints() const override { return source_->hints(); }
  unsigned depth(Range range) const override { return source_->depth(range); }

 private:
  const Source& checked() const {
    const std::scoped_lock lock(mutex_);
    if (found_.empty()) found_ = sha1_of(*source_);
    if (found_ == promised_) return *source_;
    throw make_error(ErrorCode::corrupt, "its SHA-1 is {}, and should be {}. Download it again",
                     quote(found_), quote(promised_))
        .in_file(name());
  }

  std::shared_ptr<const Source> source_;
  std::string promised_;
  mutable std::mutex mutex_;
  mutable std::string found_;
};

}  // namespace

std::shared_ptr<const Source> with_sha1(std::shared_ptr<const Source> source, std::string digest) {
  return std::make_shared<CheckedSource>(std::move(source), std::move(digest));
}

}  // namespace tensorkeep
