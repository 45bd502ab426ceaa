#include "core/tensor/scheduler.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"

namespace tensorkeep {
namespace {

/// What threads may hold in all, where they are more than the CPUs so as to wait for reads.
constexpr std::uint64_t waiting_memory = 16 * tile_bytes;

}  // namespace

Pace choose_pace(const ReadProfile& profile, const Demand& demand) {
  if (profile.in_order || demand.bytes <= tile_bytes) return {};
  std::uint64_t reads = profile.reads_in_flight;
  if (demand.thread_memory > 0) reads = std::min(reads, waiting_memory / demand.thread_memory);
  const unsigned depth = std::max(static_cast<unsigned>(reads), demand.writes_in_flight);
  Pace pace{static_cast<unsigned>(std::min<std::uint64_t>(worker_count(demand.most_threads, depth),
                                                          divide_up(demand.bytes, tile_bytes)))};
  if (demand.thread_memory > 0 || !profile.is_network) return pace;
  // Each request costs a round trip, so they are long, and as many for each connection.
  const std::uint64_t share = divide_up(demand.bytes, pace.threads);
  pace.task_bytes = round_up(divide_up(share, divide_up(share, profile.request_bytes)), 64 * kib);
  pace.is_by_request = true;
  return pace;
}

Job::Job(std::uint64_t total_bytes, const TransferOptions& options)
    : total_(total_bytes), options_(options), interruption_(std::in_place, [this] { report(); }) {}

void Job::report() const {
  if (options_.progress && total_ > 0)
    options_.progress(std::min(done_.load(), total_ - 1), total_);
}

Stats Job::finish() {
  checks_.run(options_.threads);
  interruption_.reset();
  if (options_.progress) options_.progress(total_, total_);
  return {total_, threads_};
}

}  // namespace tensorkeep
