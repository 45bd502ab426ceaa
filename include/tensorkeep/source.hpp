#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tensorkeep/bytes.hpp"

namespace tensorkeep {

struct ReadRequest {
  std::uint64_t offset = 0;
  std::span<std::byte> out;
};

struct ReadHints {
  /// The size of one read when streaming; a multiple of 64.
  std::uint64_t request_bytes = std::uint64_t{256} << 10;
  /// A gap up to this size is cheaper to read than to skip.
  std::uint64_t merge_gap = 2048;
  /// Whether a `scan` of any length costs one request, as over HTTP.
  bool scans_in_one_request = false;
};

/// Immutable bytes with no cursor. Every method is safe to call from many threads at once.
class Source {
 public:
  using Visitor = std::function<void(std::span<const std::byte>)>;

  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// What messages call it; empty for memory.
  virtual std::string name() const = 0;
  virtual std::uint64_t size() const = 0;
  /// Fills every request, or throws. Adjacent requests are cheaper in one call than in two.
  virtual void read(std::span<const ReadRequest> requests) const = 0;

  /// Shows `range` to `visit` piece by piece, in order, with as few copies as the source allows.
  /// Every piece but the last is a multiple of 64 bytes, and is valid during that call only.
  virtual void scan(Range range, const Visitor& visit) const;
  /// The bytes with no copy, if they are in memory.
  virtual std::optional<Bytes> view(Range /*range*/) const { return std::nullopt; }
  virtual ReadHints hints() const { return {}; }
  /// How many reads of `range` are worth keeping in flight; 0 if only the CPU limits them, and 1
  /// if they should come from one thread, in order.
  virtual unsigned depth(Range /*range*/) const { return 0; }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const;

 protected:
  /// Throws unless `range` lies inside the source.
  void check_range(Range range) const;
};

/// Reads a regular file with `pread`. Replacing or removing the path afterwards has no effect.
std::shared_ptr<const Source> open_file(const std::filesystem::path& path);
/// Maps a regular file, so `view` works. If the file is then cut short, reads raise SIGBUS.
std::shared_ptr<const Source> map_file(const std::filesystem::path& path);
std::shared_ptr<const Source> memory_source(Bytes bytes, std::string name = {});

}  // namespace tensorkeep
