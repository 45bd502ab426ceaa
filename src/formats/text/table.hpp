#pragma once

#include <cstdint>
#include <string>

#include "formats/collector.hpp"

namespace tensorkeep::text {

/// Adds the tables of one model, whose names and labels share the room in a safetensors header.
class TableImporter {
 public:
  explicit TableImporter(Collector& out) : out_(out) {}

  /// Passes once over `file` to find its rows. They are parsed, block by block, when they are read.
  void add(const SourcePtr& file, const std::string& name);

 private:
  Collector& out_;
  /// What is left for labels, of the 100 MB that a header can have.
  std::uint64_t metadata_room_ = 90'000'000;
};

}  // namespace tensorkeep::text
