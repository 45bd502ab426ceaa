#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

inline constexpr std::uint64_t max_header_bytes = 100'000'000;

struct HeaderTables;

/// The validated header of a safetensors file. Cheap to copy, and safe to share among threads.
class Header {
 public:
  /// Views into the header, valid while any copy of it lives.
  struct Entry {
    std::string_view name;
    DType dtype;
    std::span<const std::uint64_t> shape;
    /// Counted from the start of the file.
    Range range;

    TensorType type() const { return {dtype, Shape(shape.begin(), shape.end())}; }
  };

  std::size_t size() const;
  /// Entries are in the order of their data.
  Entry operator[](std::size_t index) const;
  std::optional<std::size_t> find(std::string_view name) const;
  /// Every index, sorted by name.
  std::span<const std::uint32_t> by_name() const;

  std::optional<Metadata> metadata() const;
  /// Where the first tensor starts.
  std::uint64_t data_offset() const;

 private:
  friend Header read_header(const Source& source);
  explicit Header(std::shared_ptr<const HeaderTables> tables) : tables_(std::move(tables)) {}

  std::shared_ptr<const HeaderTables> tables_;
};

/// Reads and validates the header; docs/format.md lists the rules.
Header read_header(const Source& source);
/// The same with no I/O. `start` is the beginning of a file of `file_size` bytes, up to the end
/// of its header at least.
Header parse_header(std::span<const std::byte> start, std::uint64_t file_size);

}  // namespace tensorkeep
