#include "devices/driver.hpp"

#include <array>
#include <initializer_list>

#include "core/base/fail.hpp"
#include "core/base/made_once.hpp"
#include "core/platform/libraries.hpp"

namespace tensorkeep {
namespace {

void* open_library(std::initializer_list<const char*> names) {
  // First the copy that the framework uses, since its streams mean nothing to another.
  for (const auto find : {platform::find_loaded_library, platform::load_library}) {
    for (const char* name : names) {
      if (void* library = find(name)) return library;
    }
  }
  fail(ErrorCode::unavailable,
       "the GPU's driver, {}, cannot be loaded. Install it, or load through the framework",
       *names.begin());
}

template <class Function>
void bind(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(platform::find_symbol(library, symbol));
  if (function == nullptr)
    fail(ErrorCode::unavailable, "the GPU's driver lacks {}. Upgrade it", symbol);
}

Driver bind_driver(DeviceKind kind) {
  const bool is_cuda = kind == DeviceKind::cuda;
  void* library = is_cuda ? open_library({"libcuda.so.1"})
                          : open_library({"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                          "libamdhip64.so.5"});
  Driver driver;
#define TENSORKEEP_BIND(member, cuda, hip, ...) \
  bind(library, is_cuda ? #cuda : #hip, driver.member);
  TENSORKEEP_DRIVER_FUNCTIONS(TENSORKEEP_BIND)
#undef TENSORKEEP_BIND
  return driver;
}

}  // namespace

const Driver& load_driver(DeviceKind kind) {
  static constinit std::array<std::atomic<const Driver*>, 2> loaded{};
  return made_once(loaded[static_cast<std::size_t>(kind)],
                   [&] { return std::make_unique<Driver>(bind_driver(kind)); });
}

void check_driver(int status, const char* action) {
  constexpr int out_of_memory = 2;
  if (status == 0) return;
  fail(ErrorCode::io, "cannot {}: the GPU's driver reports error {}{}", action, status,
       status == out_of_memory ? ", out of memory" : "");
}

bool has_driver(DeviceKind kind) {
  try {
    load_driver(kind);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tensorkeep
