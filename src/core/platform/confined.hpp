#pragma once

#include <cstddef>
#include <cstdint>

// For the program that a `Child` runs, and not part of the library. Any failure ends the process.
namespace tensorkeep::platform {

void receive_from_parent(void* out, std::size_t size);
void send_to_parent(const void* bytes, std::size_t size);

/// Closes every file but the way to the parent, and gives up opening others, starting processes
/// and dumping core.
void confine(std::uint64_t most_memory_bytes, std::uint64_t most_cpu_seconds);
/// The process is killed if it computes for that long without calling this again.
void allow_computing(int seconds);

}  // namespace tensorkeep::platform
