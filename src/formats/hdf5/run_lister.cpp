#include "formats/hdf5/run_lister.hpp"

#include <algorithm>
#include <system_error>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/platform/child.hpp"
#include "formats/hdf5/protocol.hpp"

// The program itself. Its pages are not touched until an HDF5 file is opened.
asm(".pushsection .rodata\n"
    "tensorkeep_lister_start: .incbin \"" TENSORKEEP_LISTER
    "\"\n"
    "tensorkeep_lister_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char tensorkeep_lister_start[];
extern "C" [[gnu::visibility("hidden")]] const char tensorkeep_lister_end[];

namespace tensorkeep::hdf5 {
namespace {

constexpr std::uint64_t max_listing_bytes = 256 * mib;
constexpr int most_silent_seconds = 120;

platform::Child start_lister() {
  try {
    return {
        "tensorkeep-hdf5", {tensorkeep_lister_start, tensorkeep_lister_end}, most_silent_seconds};
  } catch (const std::system_error& error) {
    fail(ErrorCode::unavailable,
         "cannot start the process that lists HDF5 files: {}. It needs /proc, and permission to "
         "run a program from memory (vm.memfd_noexec below 2)",
         error.code().message());
  }
}

/// The running lister. If it falls silent, the file is taken to be damaged.
class Lister {
 public:
  void send(const void* bytes, std::size_t size) { check(child_.send(bytes, size)); }
  void receive(void* out, std::size_t size) { check(child_.receive(out, size)); }

 private:
  void check(bool has_moved) {
    if (has_moved) return;
    fail_damaged("libhdf5 {} while listing it in a separate process, so it is probably damaged",
                 child_.stop() ? "ran out of time" : "crashed");
  }

  platform::Child child_ = start_lister();
};

[[noreturn]] void fail_too_large() {
  fail(ErrorCode::limit_exceeded,
       "its list of groups and datasets takes too much memory. If it is not damaged, copy the "
       "weights into a file of their own");
}

[[noreturn]] void fail_cut_off(const Source& source, std::string_view detail) {
  const auto promised = parse_count(detail.substr(detail.rfind(' ') + 1));
  fail_damaged("it is truncated: it has {} bytes{}", with_commas(source.size()),
               promised ? " of " + with_commas(*promised) : "");
}

}  // namespace

std::string run_lister(const Source& source) {
  const std::uint64_t size = source.size();
  Lister child;
  child.send(&size, sizeof size);
  Message message;
  // Its cache is small, so it reads some pages many times.
  std::uint64_t allowance = 512 * std::min(size, std::uint64_t{1} << 53) + 1024 * mib;
  for (;;) {
    child.receive(&message, sizeof message);
    if (message.say != static_cast<std::uint64_t>(Say::read)) break;
    if (!fits(message.offset, message.size, size) || message.size > allowance)
      fail_damaged("its structure leads in circles");
    allowance -= message.size;
    for (std::uint64_t done = 0; done < message.size; done += mib) {
      const std::string bytes =
          peek(source, message.offset + done, std::min(mib, message.size - done));
      child.send(bytes.data(), bytes.size());
    }
  }
  if (message.size > max_listing_bytes) fail_too_large();
  std::string text(message.size, '\0');
  child.receive(text.data(), text.size());
  switch (static_cast<Say>(message.say)) {
    case Say::listing:
      return text;
    case Say::cut_off:
      fail_cut_off(source, text);
    case Say::out_of_memory:
      fail_too_large();
    default:
      fail_damaged("it is damaged at {}", abbreviate(text, 300));
  }
}

}  // namespace tensorkeep::hdf5
