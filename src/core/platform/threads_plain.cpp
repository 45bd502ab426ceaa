// For systems without Linux's affinity masks and quotas.
#include <algorithm>
#include <thread>

#include "core/platform/threads.hpp"

namespace tensorkeep::platform {

unsigned allowed_cpus() { return std::max(1U, std::thread::hardware_concurrency()); }

std::optional<unsigned> cpu_quota(const std::filesystem::path& /*root*/) { return std::nullopt; }

}  // namespace tensorkeep::platform
