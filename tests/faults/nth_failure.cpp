#include "faults/nth_failure.hpp"

#include <atomic>
#include <cstdlib>
#include <new>
#include <system_error>

namespace tensorkeep::test {
namespace {

using platform::resources;

std::atomic<std::int64_t> calls_left{0};
std::atomic<bool> counts_allocations{false};
platform::ResourceCalls real_resources;

bool is_due() { return calls_left-- == 0; }

template <class Call>
auto failing(Call real) {
  return [real](auto... arguments) { return is_due() ? failure(EIO) : real(arguments...); };
}

}  // namespace

NthFailure::NthFailure(Fault fault, std::int64_t n, std::optional<MountKind> mount) {
  real_resources = resources();
  calls_left = n;
  const SystemCalls& real = faults_.real;
  if (mount) faults_.pretend_mount(*mount);
  if (fault == Fault::open) faults_.open = failing(real.open);
  if (fault == Fault::read) faults_.preadv = failing(real.preadv);
  if (fault == Fault::write) faults_.pwrite = failing(real.pwrite);
  if (fault == Fault::link) faults_.link = failing(real.link);
  if (fault == Fault::rename) faults_.rename = failing(real.rename);
  // No device is waited for, as no test cuts the power.
  faults_.fsync = [fault](int) { return fault == Fault::flush && is_due() ? failure(EIO) : 0; };
  if (fault == Fault::close) {
    faults_.close = [&real](int fd) { return real.close(fd) == 0 && !is_due() ? 0 : failure(EIO); };
  }
  if (fault == Fault::pages) {
    resources().map_pages = [](std::size_t size) {
      return is_due() ? nullptr : real_resources.map_pages(size);
    };
  }
  if (fault == Fault::thread) {
    resources().start_thread = [](const std::function<void()>& work) {
      if (is_due()) throw std::system_error(EAGAIN, std::generic_category());
      return real_resources.start_thread(work);
    };
  }
  counts_allocations = fault == Fault::allocation;
}

NthFailure::~NthFailure() {
  counts_allocations = false;
  resources() = real_resources;
}

bool NthFailure::has_happened() { return calls_left < 0; }

}  // namespace tensorkeep::test

// Every form is replaced, since a sanitizer's own would not pair with the others.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  using namespace tensorkeep::test;
  return counts_allocations && is_due() ? nullptr : std::malloc(size > 0 ? size : 1);
}
void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void* operator new[](std::size_t size) { return operator new(size); }
void* operator new[](std::size_t size, const std::nothrow_t& tag) noexcept {
  return operator new(size, tag);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
