#include "formats/hdf5/lister/parent.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#include "core/platform/confined.hpp"

namespace tensorkeep::hdf5::lister {
namespace {

constexpr std::uint64_t mib = 1 << 20;
constexpr std::uint64_t page_bytes = 4096;
constexpr const char* file_name = "the file";

std::uint64_t file_size = 0;
/// While it is set, a read of values is only noted in it.
StoredChunk* wanted_chunk = nullptr;

void transmit(Say say, std::uint64_t offset, std::uint64_t size) {
  const Message message{static_cast<std::uint64_t>(say), offset, size};
  platform::send_to_parent(&message, sizeof message);
}

void ask_parent(std::uint64_t offset, std::size_t size, char* out) {
  transmit(Say::read, offset, size);
  platform::receive_from_parent(out, size);
}

/// libhdf5 reads a few hundred bytes at a time, and each request costs two context switches.
void read_through_pages(std::uint64_t offset, std::size_t size, char* out) {
  struct Page {
    std::uint64_t offset = no_address;
    std::vector<char> bytes;
  };
  static std::array<Page, 256> pages;
  while (size > 0) {
    const std::size_t skipped = offset % page_bytes;
    Page& page = pages[offset / page_bytes % pages.size()];
    if (page.offset != offset - skipped) {
      page.offset = offset - skipped;
      page.bytes.resize(std::min(page_bytes, file_size - page.offset));
      ask_parent(page.offset, page.bytes.size(), page.bytes.data());
    }
    const std::size_t taken = std::min(size, page.bytes.size() - skipped);
    out = std::copy_n(&page.bytes[skipped], taken, out);
    offset += taken;
    size -= taken;
  }
}

herr_t read_range(H5FD_t* /*file*/, H5FD_mem_t kind, hid_t /*transfer*/, haddr_t offset,
                  std::size_t size, void* out) {
  if (wanted_chunk != nullptr && kind == H5FD_MEM_DRAW) {
    wanted_chunk->offset = offset;
    wanted_chunk->size = size;
    return 0;
  }
  // libhdf5 reads ahead, and expects zeros past the end.
  const std::size_t there = offset < file_size ? std::min(size, file_size - offset) : 0;
  (there > page_bytes ? ask_parent : read_through_pages)(offset, there, static_cast<char*>(out));
  std::memset(static_cast<char*>(out) + there, 0, size - there);
  return 0;
}

H5FD_class_t driver() {
  static haddr_t end_of_addresses = 0;
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = H5_VFD_RESERVED;
#endif
  driver.name = "parent";
  driver.maxaddr = (haddr_t{1} << 63) - 1;
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = [](const char* name, unsigned, hid_t, haddr_t) {
    return std::strcmp(name, file_name) == 0 ? new H5FD_t{} : nullptr;
  };
  driver.close = [](H5FD_t* file) {
    delete file;
    return 0;
  };
  driver.get_eoa = [](const H5FD_t*, H5FD_mem_t) { return end_of_addresses; };
  driver.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t end) {
    end_of_addresses = end;
    return 0;
  };
  driver.get_eof = [](const H5FD_t*, H5FD_mem_t) -> haddr_t { return file_size; };
  driver.read = read_range;
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, std::size_t, const void*) { return -1; };
  return driver;
}

}  // namespace

void confine() {
  platform::receive_from_parent(&file_size, sizeof file_size);
  platform::confine(1024 * mib, std::min<std::uint64_t>(20 + file_size / mib, 600));
  std::set_new_handler([] { finish(Say::out_of_memory, {}); });
  note_progress();
}

void note_progress() { platform::allow_computing(3); }

void finish(Say say, std::string_view bytes) {
  transmit(say, 0, bytes.size());
  platform::send_to_parent(bytes.data(), bytes.size());
  // The parent ends this process, whose id must not pass to another before then.
  char nothing = 0;
  platform::receive_from_parent(&nothing, 1);
  std::_Exit(0);
}

hid_t open_parents_file() {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  H5Lunregister(H5L_TYPE_EXTERNAL);
  const H5FD_class_t functions = driver();
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  if (H5Pset_driver(access, H5FDregister(&functions), nullptr) < 0) return -1;
  return H5Fopen(file_name, H5F_ACC_RDONLY, access);
}

// H5Dget_chunk_info and its variant for coordinates walk the whole index for each chunk. A raw read
// looks the chunk up, and so tells the driver where it lies.
std::optional<StoredChunk> locate_chunk(hid_t dataset, const hsize_t* start) {
  StoredChunk chunk;
  char unused = 0;
  wanted_chunk = &chunk;
  const herr_t status = H5Dread_chunk(dataset, H5P_DEFAULT, start, &chunk.skipped_filters, &unused);
  wanted_chunk = nullptr;
  return status >= 0 && chunk.size > 0 ? std::optional(chunk) : std::nullopt;
}

}  // namespace tensorkeep::hdf5::lister
