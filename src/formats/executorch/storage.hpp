#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/containers/flatbuffer.hpp"

// What programs (.pte) and files of data (.ptd) have in common.
namespace tensorkeep::executorch {

using flatbuffer::Slot;
using flatbuffer::Table;
using flatbuffer::Tables;

/// From program.fbs.
struct ProgramSlot {
  static constexpr Slot methods = 1, constant_buffers = 2, segments = 4, constant_segment = 5,
                        mutable_segments = 6, named_data = 7;
};

struct Layout {
  unsigned scalar_type = 0;
  Shape shape;
  /// The dimensions as they are stored, outermost first.
  std::vector<std::uint8_t> dim_order;

  bool operator==(const Layout&) const = default;
};

/// A FlatBuffer, and the segments that follow it.
struct File {
  SourcePtr source;
  Table root;
  std::vector<Range> segments;

  Range segment(std::uint64_t index) const;
};

/// Bytes under a key, which may say what tensor they are.
struct NamedData {
  std::string key;
  Extent bytes;
  std::optional<Layout> layout;
};

File open_program(const SourcePtr& source);
std::vector<NamedData> named_data_of_program(const File& program);
/// Reads a .ptd file.
std::vector<NamedData> read_data_file(const SourcePtr& source);

/// The tensor at the start of `bytes`, in its logical shape. With no layout, all of them as U8.
Tensor tensor_at(const Extent& bytes, const std::optional<Layout>& layout);

}  // namespace tensorkeep::executorch
