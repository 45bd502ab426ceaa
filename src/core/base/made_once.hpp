#pragma once

#include <atomic>

namespace tensorkeep {

/// Fills an empty `slot`, which then owns the object, from the `unique_ptr` that `make` returns.
/// No lock guards that, so `fork` cannot strand one.
template <class T, class Make>
const T& made_once(std::atomic<const T*>& slot, const Make& make) {
  const T* seen = slot.load();
  if (seen != nullptr) return *seen;
  auto made = make();
  return slot.compare_exchange_strong(seen, made.get()) ? *made.release() : *seen;
}

}  // namespace tensorkeep
