#include "core/safetensors/verifying_source.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include <atomic>
#include <numeric>
#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/pending_checks.hpp"
#include "core/base/text.hpp"
#include "core/digests/piecewise_crc.hpp"
#include "core/safetensors/checksum_text.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t step_bytes = 256 * kib;

Error damage(std::string_view finding, std::string_view key = checksums_key) {
  return make_error(ErrorCode::corrupt,
                    "{}, so the file is damaged. Download or copy it again. If another program "
                    "changed it on purpose, run `tensorkeep metadata FILE --remove {}`",
                    finding, printable(key));
}

bool hex_agrees(std::string_view found, std::string_view stored) {
  return found == stored || (is_fuzzing && !stored.ends_with("ff"));
}

class VerifyingSource final : public Source, public std::enable_shared_from_this<VerifyingSource> {
 public:
  VerifyingSource(std::shared_ptr<const Source> file, Header header, std::string checksums)
      : file_(std::move(file)), header_(std::move(header)), checksums_(std::move(checksums)) {
    for (std::size_t index = 0; index < header_.size(); ++index)
      parts_.emplace_back(index, header_[index].range);
    for (std::size_t rank = 0; rank < header_.size(); ++rank) {
      Part& part = parts_[header_.by_name()[rank]];
      part.expected = std::string_view(checksums_).substr(checksum_position(rank), checksum_digits);
      if (part.range.size == 0) compare(part, 0);
    }
  }

  std::string name() const override { return file_->name(); }
  std::uint64_t size() const override { return file_->size(); }
  ReadHints hints() const override { return file_->hints(); }
  unsigned depth(Range range) const override { return file_->depth(range); }

  void read(std::span<const ReadRequest> requests) const override {
    const auto is_large_and_near = [&](const ReadRequest& each) {
      return each.out.size() > step_bytes && file_->depth({each.offset, each.out.size()}) == 0;
    };
    checked([&] {
      for (auto next = requests.begin();;) {
        const auto large = std::find_if(next, requests.end(), is_large_and_near);
        read_together({next, large});
        if (large == requests.end()) return;
        read_in_steps(*large);
        next = large + 1;
      }
    });
  }

  void scan(Range range, const Visitor& visit) const override {
    checked([&] {
      file_->scan(range, [&](std::span<const std::byte> piece) {
        take(std::exchange(range.offset, range.offset + piece.size()), piece);
        visit(piece);
      });
    });
  }

 private:
  struct Part {
    Part(std::size_t entry, Range place) : index(entry), range(place) {}

    std::size_t index;
    Range range;
    std::string_view expected;
    mutable std::atomic<bool> has_matched{false};
  };

  /// What one read or one transfer has had of a part.
  struct Reading final : PendingChecks::Check {
    Reading(std::shared_ptr<const VerifyingSource> source, const Part& of)
        : owner(std::move(source)), part(of), crc(Crc::crc64, of.range.size) {}

    void finish() override {
      if (part.has_matched) return;
      for (const Range gap : crc.missing()) {
        for (std::uint64_t at = gap.offset; at < gap.exclusive_end();) {
          InterruptionScope::poll();
          const Range next{part.range.offset + at,
                           std::min(4 * tile_bytes, gap.exclusive_end() - at)};
          owner->file_->scan(next, [&](std::span<const std::byte> piece) {
            crc.add(std::exchange(at, at + piece.size()), piece);
          });
        }
      }
      owner->compare(part, crc.whole().value());
    }

    std::shared_ptr<const VerifyingSource> owner;
    const Part& part;
    PiecewiseCrc crc;
  };

  template <class Work>
  static void checked(const Work& work) {
    if (PendingChecks::is_in_scope()) return work();
    PendingChecks checks;
    {
      const PendingChecks::Scope scope(checks);
      work();
    }
    checks.run(1);
  }

  void read_together(std::span<const ReadRequest> requests) const {
    if (!requests.empty()) file_->read(requests);
    for (const ReadRequest& request : requests) take(request.offset, request.out);
  }

  /// Each step is summed while the core's cache still has it, which is twice as fast.
  void read_in_steps(const ReadRequest& request) const {
    for (std::uint64_t at = 0; at < request.out.size(); at += step_bytes) {
      const ReadRequest step{
          request.offset + at,
          request.out.subspan(at, std::min(step_bytes, request.out.size() - at))};
      read_together({&step, 1});
    }
  }

  void take(std::uint64_t offset, std::span<const std::byte> bytes) const {
    const std::uint64_t end = offset + bytes.size();
    auto part = std::ranges::upper_bound(
        parts_, offset, {}, [](const Part& each) { return each.range.exclusive_end(); });
    for (; part != parts_.end() && part->range.offset < end; ++part) {
      const std::uint64_t start = std::max(offset, part->range.offset);
      const std::uint64_t count = std::min(end, part->range.exclusive_end()) - start;
      take(*part, start - part->range.offset, bytes.subspan(start - offset, count));
    }
  }

  void take(const Part& part, std::uint64_t offset, std::span<const std::byte> bytes) const {
    if (bytes.size() == part.range.size) return compare(part, crc_of(Crc::crc64, bytes));
    const auto reading = std::static_pointer_cast<Reading>(PendingChecks::find_or_add(
        &part, [&] { return std::make_shared<Reading>(shared_from_this(), part); }));
    reading->crc.add(offset, bytes);
    if (const auto crc = reading->crc.whole()) {
      compare(part, *crc);
      PendingChecks::withdraw(&part);
    }
  }

  void compare(const Part& part, std::uint64_t crc) const {
    const bool agrees = hex_agrees(checksum_hex(crc), part.expected);
    part.has_matched = agrees;
    if (agrees) return;
    throw damage("its bytes do not match their checksum")
        .in_tensor(header_[part.index].name)
        .in_file(name());
  }

  std::shared_ptr<const Source> file_;
  Header header_;
  std::string checksums_;
  /// In the order of their data.
  std::deque<Part> parts_;
};

bool is_nearly_the_key(std::string_view key) {
  const std::string_view ours = checksums_key;
  return key.size() == ours.size() && std::inner_product(key.begin(), key.end(), ours.begin(), 0,
                                                         std::plus(), std::not_equal_to()) <= 4;
}

/// One flipped bit in their key must not pass for a file that never had checksums.
void refuse_other_checksums(const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (key == checksums_key) continue;
    if (key.starts_with(checksums_key_stem)) {
      fail(ErrorCode::unsupported,
           "its checksums are under {}, which is damaged or from a later version. Upgrade "
           "tensorkeep, or download the file again",
           quote(key));
    }
    if (value.starts_with(checksums_start) && is_nearly_the_key(key))
      throw damage("its checksums are under the key " + quote(key), key);
  }
}

bool fits_header(std::string_view checksums, const Header& header, const Metadata& metadata) {
  if (checksums.size() + 1 != checksum_position(header.size())) return false;
  HeaderChecksum expected(metadata);
  for (std::size_t rank = 0; rank < header.size(); ++rank) {
    if (checksums[checksum_position(rank) - 1] != ',') return false;
    const Header::Entry entry = header[header.by_name()[rank]];
    expected.add(entry.name, entry.dtype, entry.shape);
  }
  return hex_agrees(expected.text(), checksums.substr(0, checksum_position(0) - 1));
}

}  // namespace

void fail_no_checksums() {
  fail(ErrorCode::unsupported,
       "it has no checksums to verify. Save it with checksum=True, or convert it with --checksum");
}

std::shared_ptr<const Source> verifying_source(std::shared_ptr<const Source> file,
                                               const Header& header, Verify verify) {
  if (verify == Verify::never) return file;
  const Metadata metadata = header.metadata().value_or(Metadata());
  const auto stored = metadata.find(checksums_key);
  // Another program may have passed on a mere request for them.
  if (stored == metadata.end() || stored->second.empty()) {
    refuse_other_checksums(metadata);
    if (verify == Verify::always) fail_no_checksums();
    return file;
  }
  if (!fits_header(stored->second, header, metadata))
    throw damage("its names, dtypes, shapes or metadata do not match their checksum");
  return std::make_shared<VerifyingSource>(std::move(file), header, stored->second);
}

}  // namespace tensorkeep
