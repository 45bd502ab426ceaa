#include <mutex>
#include <optional>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "formats/containers/zip_member.hpp"

namespace tensorkeep {
namespace {

/// Reads that end before this cost too little to be worth a copy on the disk.
constexpr std::uint64_t head_bytes = 64 * kib;

class InflatedMember final : public ZipMember {
 public:
  InflatedMember(StreamCodec codec, std::shared_ptr<const Source> data, std::uint64_t size,
                 std::uint32_t crc, std::shared_ptr<SpillFile> spill)
      : codec_(codec), data_(std::move(data)), size_(size), crc_(crc), spill_(std::move(spill)) {
    if (codec == StreamCodec::deflate) head_ = deflated_member(data_, size, crc, spill_);
  }

  std::string name() const override { return data_->name(); }
  std::uint64_t size() const override { return size_; }

  void read(std::span<const ReadRequest> requests) const override {
    for (const ReadRequest& request : requests) {
      check_range({request.offset, request.out.size()});
      if (head_ && request.offset + request.out.size() <= head_bytes) {
        head_->read_at(request.offset, request.out);
      } else {
        spill_->read(start_in_spill() + request.offset, request.out);
      }
    }
  }

  void verify() const override { start_in_spill(); }

 private:
  std::uint64_t start_in_spill() const {
    const std::scoped_lock lock(mutex_);
    if (damage_) throw Error(*damage_);
    if (!start_) start_ = spill_->reserve(size_);
    try {
      if (!is_inflated_) with_file(name(), [&] { inflate_all(); });
    } catch (const Error& error) {
      if (error.code() == ErrorCode::corrupt) damage_ = error;
      throw;
    }
    is_inflated_ = true;
    return *start_;
  }

  void inflate_all() const {
    const auto fail_size = [&] {
      fail_damaged("it does not inflate to the {} bytes that the archive lists",
                   with_commas(size_));
    };
    std::uint64_t done = 0;
    std::uint64_t crc = 0;
    inflate_stream(codec_, *data_, [&](std::span<const std::byte> piece) {
      if (piece.size() > size_ - done) fail_size();
      crc = crc_of(Crc::crc32, piece, crc);
      spill_->write(*start_ + std::exchange(done, done + piece.size()), piece);
    });
    if (done != size_) fail_size();
    if (crc_ != 0 && !sums_agree(crc, crc_)) fail_crc();
  }

  StreamCodec codec_;
  std::shared_ptr<const Source> data_;
  std::uint64_t size_;
  std::uint32_t crc_;
  std::shared_ptr<SpillFile> spill_;
  std::shared_ptr<const Source> head_;

  mutable std::mutex mutex_;
  mutable std::optional<std::uint64_t> start_;
  mutable std::optional<Error> damage_;
  mutable bool is_inflated_ = false;
};

}  // namespace

std::shared_ptr<const ZipMember> inflated_member(StreamCodec codec,
                                                 std::shared_ptr<const Source> data,
                                                 std::uint64_t size, std::uint32_t crc,
                                                 std::shared_ptr<SpillFile> spill) {
  return std::make_shared<InflatedMember>(codec, std::move(data), size, crc, std::move(spill));
}

}  // namespace tensorkeep
