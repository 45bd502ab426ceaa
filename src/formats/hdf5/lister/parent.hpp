#pragma once

#include <hdf5.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/hdf5/protocol.hpp"

// The lister's only way to the file, and to anything else.
namespace tensorkeep::hdf5::lister {

/// Learns the file's size, and gives up what the process does not need.
void confine();
/// The process is killed if it computes for some seconds without calling this.
void note_progress();
/// Sends the last message.
[[noreturn]] void finish(Say say, std::string_view bytes);

/// Opens the file through a driver that asks the parent for bytes.
hid_t open_parents_file();

struct StoredChunk {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t skipped_filters = 0;
};
/// Empty if no chunk is found at `start`.
std::optional<StoredChunk> locate_chunk(hid_t dataset, const hsize_t* start);

}  // namespace tensorkeep::hdf5::lister
