#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

namespace tensorkeep {

/// The depth of a source whose every read waits for a network.
inline constexpr unsigned network_depth = 32;

/// How many threads to run when devices want `depth` requests in flight. A number that the user
/// gave, here as `requested` or globally, is never exceeded.
unsigned worker_count(unsigned requested, unsigned depth);

using Work = std::function<void(unsigned worker, const std::atomic<bool>& stop)>;

/// Runs `work` on up to `count` threads, the caller being worker 0, and returns how many ran.
/// The first exception sets `stop`, and is rethrown once all have ended. No thread outlives the
/// call, which keeps `fork` safe.
unsigned run_workers(unsigned count, const Work& work);

/// Calls `each` with every index below `count`, on up to `threads` threads.
void for_each_index(std::size_t count, unsigned threads,
                    const std::function<void(std::size_t index)>& each);

}  // namespace tensorkeep
