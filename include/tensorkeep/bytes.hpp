#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tensorkeep {

struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t exclusive_end() const { return offset + size; }
  bool operator==(const Range&) const = default;
};

/// Writable memory. Copies share it, and the last one frees it.
struct Buffer {
  std::span<std::byte> span;
  std::shared_ptr<const void> owner;
};

/// Read-only memory. With no `owner`, the caller keeps it alive for as long as it is in use.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;

  static Bytes of(Buffer buffer) { return {buffer.span, std::move(buffer.owner)}; }
  static Bytes of(std::string text);
};

inline constexpr std::size_t buffer_alignment = 64;

/// Uninitialised memory aligned to `buffer_alignment`, on huge pages if it is large.
Buffer allocate(std::uint64_t size);
/// The same for many buffers, which share huge pages. Each is freed by itself.
std::vector<Buffer> allocate_each(std::span<const std::uint64_t> sizes);

}  // namespace tensorkeep
