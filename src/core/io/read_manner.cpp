#include "core/io/read_manner.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "core/base/environment.hpp"

namespace tensorkeep {
namespace {

thread_local ReadManner manner_in_scope;
std::atomic<int> process_wide_sharers{0};

bool has_sibling_ranks() {
  // From torchrun and DeepSpeed, Open MPI, MPICH and Slurm.
  constexpr std::array counts{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                              "SLURM_NTASKS_PER_NODE"};
  return std::ranges::any_of(counts, [](const char* name) {
    const std::string_view count = environment_variable(name);
    return !count.empty() && count != "1";
  });
}

}  // namespace

ReadManner::Scope::Scope(ReadManner manner) : outer_(std::exchange(manner_in_scope, manner)) {}

ReadManner::Scope::~Scope() { manner_in_scope = outer_; }

void ReadManner::share_on_every_thread(bool begins) { process_wide_sharers += begins ? 1 : -1; }

ReadManner ReadManner::current() {
  ReadManner manner = manner_in_scope;
  if (process_wide_sharers > 0) manner.is_shared = manner.is_dense = true;
  const std::string_view direct = environment_variable("TENSORKEEP_DIRECT_IO");
  manner.is_shared = direct != "1" && (direct == "0" || manner.is_shared || has_sibling_ranks());
  return manner;
}

}  // namespace tensorkeep
