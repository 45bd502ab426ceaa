#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "core/io/direct_reader.hpp"
#include "core/io/page_loader.hpp"
#include "core/platform/file.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// A regular file. Its path is looked up once; reads and mappings all use that one file.
class FileSource final : public Source {
 public:
  /// How many reads to keep in flight where they wait for a device.
  static constexpr unsigned read_depth = 16;

  explicit FileSource(const std::filesystem::path& path, bool read_ahead = true);
  ~FileSource() override;

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return size_; }
  void read(std::span<const ReadRequest> requests) const override;
  void scan(Range range, const Visitor& visit) const override;
  unsigned depth(Range range) const override;

  /// False on network and FUSE mounts, where page faults are slow.
  bool is_local() const { return local_; }
  /// False on a FUSE mount that reads past the page cache.
  bool shares_pages() const;
  /// Whether a large range of a local file is known to be mostly outside the page cache.
  bool is_cold(Range range) const;
  const PageLoader& page_loader() const;
  const platform::File& descriptor() const { return file_; }
  /// Whether `path` leads to this very file.
  bool is_still_at(const std::filesystem::path& path) const;
  /// A writable mapping whose changes reach nothing else; empty if the system refuses.
  std::optional<Buffer> map_private(Range range) const;
  /// The file as read-only memory; null if the system refuses.
  std::shared_ptr<const Source> map_shared() const;

 private:
  const DirectReader& direct_reader() const;
  /// The direct reader, if `range` is worth reading through it.
  const DirectReader* direct_reader_for(Range range) const;
  /// Where reads go through the page cache, fills it the quick way for `wanted` bytes of `span`.
  void load_if_shared(Range span, std::uint64_t wanted) const;
  std::optional<Buffer> map(Range range, platform::Mapping kind) const;
  void read_adjacent(std::span<const ReadRequest> requests, Range range) const;
  void read_buffered(std::span<const ReadRequest> requests, std::uint64_t skip) const;

  std::string name_;
  bool reads_ahead_;
  platform::File file_;
  std::uint64_t size_ = 0;
  bool local_ = true;
  // Owned, and made at first use.
  mutable std::atomic<const DirectReader*> direct_{nullptr};
  mutable std::atomic<const PageLoader*> page_loader_{nullptr};
};

}  // namespace tensorkeep
