#include "core/base/resource_calls.hpp"

#include <sys/mman.h>

namespace tensorkeep {

ResourceCalls& resources() {
  static constinit ResourceCalls calls{
      .map_pages =
          [](std::size_t size) {
            return ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                          0);
          },
      .start_thread = [](const std::function<void()>& work) { return std::jthread(work); },
  };
  return calls;
}

}  // namespace tensorkeep
