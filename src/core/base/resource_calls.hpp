#pragma once

#include <cstddef>
#include <functional>
#include <thread>

namespace tensorkeep {

/// The seam that memory and threads come through, so that tests can refuse them.
struct ResourceCalls {
  /// Anonymous pages, as `mmap` gives them.
  void* (*map_pages)(std::size_t size);
  std::jthread (*start_thread)(const std::function<void()>& work);
};

/// Only tests change it, and only while no call is under way.
ResourceCalls& resources();

}  // namespace tensorkeep
