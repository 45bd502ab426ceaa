#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

// Memory by the page. Every span here starts at a page.
namespace tensorkeep::platform {

std::uint64_t page_size();
/// Whether mappings count against a limit, as under `ulimit -v`.
bool is_address_space_limited();
/// How far the process is from that limit. Huge if there is none.
std::uint64_t address_space_left();
std::uint64_t physical_memory();
/// The machine's memory, or a container's limit if that is less. `root` is "/" outside tests.
std::uint64_t memory_limit(const std::filesystem::path& root);

/// Zeroed, writable pages. Empty if the system refuses.
std::span<std::byte> map_pages(std::uint64_t size);
/// Gives back any whole pages of `map_pages`, or all of one `File::map`.
void unmap_pages(std::span<std::byte> pages);

/// Only advice: a system without huge pages keeps small ones.
void prefer_huge_pages(std::span<std::byte> pages);
/// A forked child gets zeros in their place, so they are never copied on write.
void keep_from_children(std::span<std::byte> pages);
/// Whether a page of a mapped file is in the page cache. True where it cannot be known.
bool is_resident(std::byte* page);

/// Faults in a mapped file read nothing around their page.
void expect_random_access(std::span<std::byte> pages);
/// As reading them would, but false in the place of a signal, and on systems that cannot.
bool populate(std::span<std::byte> pages);
/// The pages of a shared mapping stay cached, and stop counting as this process's.
void let_go_of(std::span<std::byte> pages);
/// How many of this thread's page faults have had to read a file.
std::uint64_t major_faults();

}  // namespace tensorkeep::platform
