#pragma once

#include <algorithm>
#include <vector>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Walks a list of requests as one stream of bytes.
class RequestCursor {
 public:
  explicit RequestCursor(std::span<const ReadRequest> requests) : rest_(requests) { advance(0); }

  bool done() const { return rest_.empty(); }
  std::uint64_t offset() const { return rest_.front().offset + used_; }

  void advance(std::uint64_t bytes) {
    used_ += bytes;
    while (!rest_.empty() && used_ >= rest_.front().out.size()) {
      used_ -= rest_.front().out.size();
      rest_ = rest_.subspan(1);
    }
  }

  void fill(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto out = rest_.front().out.subspan(used_);
      const std::size_t count = std::min(out.size(), bytes.size());
      std::ranges::copy(bytes.first(count), out.begin());
      bytes = bytes.subspan(count);
      advance(count);
    }
  }

  /// Moves on by `bytes`, and returns the requests for those.
  std::vector<ReadRequest> take(std::uint64_t bytes) {
    std::vector<ReadRequest> taken;
    while (bytes > 0) {
      const auto out = rest_.front().out.subspan(used_);
      const std::uint64_t count = std::min<std::uint64_t>(out.size(), bytes);
      taken.push_back({offset(), out.first(count)});
      bytes -= count;
      advance(count);
    }
    return taken;
  }

  /// Lists the buffers of the next requests in `parts`, and returns those that it used.
  std::span<const std::span<std::byte>> describe(std::span<std::span<std::byte>> parts) const {
    const std::size_t count = std::min(parts.size(), rest_.size());
    for (std::size_t index = 0; index < count; ++index)
      parts[index] = rest_[index].out.subspan(index == 0 ? used_ : 0);
    return parts.first(count);
  }

 private:
  std::span<const ReadRequest> rest_;
  std::uint64_t used_ = 0;
};

}  // namespace tensorkeep
