#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <utility>

#include "tensorkeep/source.hpp"

namespace tensorkeep::test {

/// Bytes behind a device of some depth, which counts a request for each run of adjacent reads.
class CountingSource final : public Source {
 public:
  /// With `streams`, a scan is one request, as over HTTP.
  explicit CountingSource(std::string bytes, unsigned depth = 0, bool streams = false)
      : bytes_(std::move(bytes)), depth_(depth), streams_(streams) {}

  std::string name() const override { return {}; }
  std::uint64_t size() const override { return bytes_.size(); }
  unsigned depth(Range /*range*/) const override { return depth_; }
  ReadHints hints() const override { return {.scans_in_one_request = streams_}; }

  void read(std::span<const ReadRequest> reads) const override {
    std::uint64_t end = UINT64_MAX;
    for (const auto& [offset, out] : reads) {
      if (std::exchange(end, offset + out.size()) != offset) ++requests;
      std::ranges::copy(send({offset, out.size()}), out.begin());
    }
  }

  void scan(Range range, const Visitor& visit) const override {
    if (!streams_) return Source::scan(range, visit);
    ++requests;
    // Pieces end inside elements and strips.
    constexpr std::uint64_t step = std::uint64_t{64} * 1001;
    for (std::uint64_t done = 0; done < range.size; done += step)
      visit(send({range.offset + done, std::min(step, range.size - done)}));
  }

  mutable std::atomic<std::uint64_t> requests{0};
  mutable std::atomic<std::uint64_t> bytes_sent{0};
  /// Sees each range first, and may throw or wait.
  std::function<void(Range)> on_read;

 private:
  std::span<const std::byte> send(Range range) const {
    check_range(range);
    if (on_read) on_read(range);
    bytes_sent += range.size;
    return std::as_bytes(std::span(bytes_)).subspan(range.offset, range.size);
  }

  std::string bytes_;
  unsigned depth_;
  bool streams_;
};

}  // namespace tensorkeep::test
