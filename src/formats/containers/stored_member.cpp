#include <optional>
#include <utility>

#include "core/digests/piecewise_crc.hpp"
#include "formats/containers/zip_member.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

class StoredMember final : public ZipMember {
 public:
  StoredMember(std::shared_ptr<const Source> data, Crc kind, std::optional<std::uint32_t> crc)
      : data_(std::move(data)), expected_(crc), crc_(kind, data_->size()) {}

  std::string name() const override { return data_->name(); }
  std::uint64_t size() const override { return data_->size(); }
  ReadHints hints() const override { return data_->hints(); }
  unsigned depth(Range range) const override { return data_->depth(range); }

  void read(std::span<const ReadRequest> requests) const override {
    data_->read(requests);
    for (const ReadRequest& request : requests) check(request.offset, request.out);
  }

  void scan(Range range, const Visitor& visit) const override {
    std::uint64_t offset = range.offset;
    data_->scan(range, [&](std::span<const std::byte> piece) {
      check(std::exchange(offset, offset + piece.size()), piece);
      visit(piece);
    });
  }

  std::shared_ptr<const Source> unchecked() const override { return data_; }

  void verify() const override {
    if (!expected_) return;
    for (const Range gap : crc_.missing()) scan(gap, [](auto) {});
    check(0, {});
  }

 private:
  void check(std::uint64_t offset, std::span<const std::byte> bytes) const {
    if (!expected_) return;
    crc_.add(offset, bytes);
    if (const auto whole = crc_.whole(); whole && !sums_agree(*whole, *expected_)) fail_crc();
  }

  std::shared_ptr<const Source> data_;
  std::optional<std::uint32_t> expected_;
  mutable PiecewiseCrc crc_;
};

}  // namespace

void ZipMember::fail_crc() const {
  throw Error(ErrorCode::corrupt,
              "its bytes do not match their CRC, so the file is damaged. Download or copy it again")
      .in_file(name());
}

std::shared_ptr<const ZipMember> stored_member(std::shared_ptr<const Source> data,
                                               std::uint32_t crc) {
  return std::make_shared<StoredMember>(std::move(data), Crc::crc32,
                                        crc != 0 ? std::optional(crc) : std::nullopt);
}

std::shared_ptr<const ZipMember> crc32c_member(std::shared_ptr<const Source> data,
                                               std::uint32_t crc) {
  return std::make_shared<StoredMember>(std::move(data), Crc::crc32c, crc);
}

}  // namespace tensorkeep
