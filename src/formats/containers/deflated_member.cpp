#include <zlib.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "formats/containers/decompress.hpp"
#include "formats/containers/zip_member.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t step_bytes = 256 * kib;
/// One pass over a deflate stream.
class Inflater {
 public:
  explicit Inflater(const Source& data) : data_(data) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  std::uint64_t position() const { return stream_.total_out; }
  std::uint64_t crc() const { return crc_; }

  /// Fills `out`, which has at most `step_bytes`. False if the stream ends first.
  bool next(std::span<std::byte> out) {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) refill();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_STREAM_END) break;
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      if (status != Z_OK) {
        fail_damaged("its compressed data is damaged");
      }
    }
    crc_ = crc_of(Crc::crc32, out.first(out.size() - stream_.avail_out), crc_);
    return stream_.avail_out == 0;
  }

 private:
  void refill() {
    const std::uint64_t wanted = std::clamp<std::uint64_t>(stream_.total_in, 2 * kib, 64 * kib);
    input_.resize(std::min(wanted, data_.size() - stream_.total_in));
    data_.read_at(stream_.total_in, std::as_writable_bytes(std::span(input_)));
    stream_.next_in = input_.data();
    stream_.avail_in = static_cast<uInt>(input_.size());
  }

  const Source& data_;
  z_stream stream_{};
  std::vector<Bytef> input_;
  std::uint64_t crc_ = 0;
};

class DeflatedMember final : public ZipMember {
 public:
  DeflatedMember(std::shared_ptr<const Source> data, std::uint64_t size, std::uint32_t crc,
                 std::shared_ptr<SpillFile> spill)
      : data_(std::move(data)), size_(size), expected_(crc), spill_(std::move(spill)) {}

  std::string name() const override { return data_->name(); }
  std::uint64_t size() const override { return size_; }
  unsigned depth(Range /*range*/) const override { return 1; }

  void read(std::span<const ReadRequest> requests) const override {
    locked([&] {
      for (const ReadRequest& request : requests) read_one(request);
    });
  }

  void verify() const override {
    locked([&] {
      if (!verified_) skip_to(size_);
    });
  }

 private:
  template <class Work>
  void locked(const Work& work) const {
    const std::scoped_lock lock(mutex_);
    if (damaged_) fail_crc();
    try {
      with_file(name(), work);
    } catch (...) {
      pass_.reset();
      throw;
    }
    // An archive has thousands of members whose headers alone were read.
    if (pass_ && (pass_->position() <= 4 * kib || pass_->position() == size_)) pass_.reset();
  }

  void read_one(const ReadRequest& request) const {
    check_range({request.offset, request.out.size()});
    if (request.out.empty()) return;
    if (!spilled_at_ && skipped_ > 2 * size_ + mib) spill();
    if (spilled_at_) return spill_->read(*spilled_at_ + request.offset, request.out);
    skip_to(request.offset);
    for (auto rest = request.out; !rest.empty();) {
      const std::size_t count = std::min<std::uint64_t>(rest.size(), step_bytes);
      inflate_next(rest.first(count));
      rest = rest.subspan(count);
    }
  }

  void skip_to(std::uint64_t offset) const {
    if (!pass_ || pass_->position() > offset) pass_ = std::make_unique<Inflater>(*data_);
    if (pass_->position() == offset) return;
    skipped_ += offset - pass_->position();
    const Scratch scratch(step_bytes);
    while (pass_->position() < offset) {
      inflate_next(scratch.span().first(std::min(step_bytes, offset - pass_->position())));
    }
  }

  void inflate_next(std::span<std::byte> out) const {
    std::byte extra{};
    const bool is_last = pass_->position() + out.size() == size_;
    if (!pass_->next(out) || (is_last && pass_->next({&extra, 1}))) {
      fail_damaged("it does not inflate to the {} bytes that the archive lists",
                   with_commas(size_));
    }
    if (!is_last) return;
    damaged_ = expected_ != 0 && !sums_agree(pass_->crc(), expected_);
    if (damaged_) fail_crc();
    verified_ = true;
  }

  void spill() const {
    const std::uint64_t start = spill_->reserve(size_);
    const Scratch scratch(step_bytes);
    skip_to(0);
    for (std::uint64_t done = 0; done < size_; done += step_bytes) {
      const auto piece = scratch.span().first(std::min(step_bytes, size_ - done));
      inflate_next(piece);
      spill_->write(start + done, piece);
    }
    spilled_at_ = start;
  }

  std::shared_ptr<const Source> data_;
  std::uint64_t size_;
  std::uint32_t expected_;
  std::shared_ptr<SpillFile> spill_;

  mutable std::mutex mutex_;
  mutable std::unique_ptr<Inflater> pass_;
  /// Bytes that were inflated only to get past them.
  mutable std::uint64_t skipped_ = 0;
  mutable std::optional<std::uint64_t> spilled_at_;
  mutable bool verified_ = false;
  mutable bool damaged_ = false;
};

}  // namespace

std::shared_ptr<const ZipMember> deflated_member(std::shared_ptr<const Source> data,
                                                 std::uint64_t size, std::uint32_t crc,
                                                 std::shared_ptr<SpillFile> spill) {
  if (size / largest_ratio > data->size()) {
    throw make_error(ErrorCode::corrupt,
                     "{} compressed bytes cannot inflate to the {} that the archive lists. "
                     "Download or copy it again",
                     with_commas(data->size()), with_commas(size))
        .in_file(data->name());
  }
  return std::make_shared<DeflatedMember>(std::move(data), size, crc, std::move(spill));
}

}  // namespace tensorkeep
