#include "core/io/shared_reads.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "core/base/environment.hpp"

namespace tensorkeep {
namespace {

thread_local bool is_sharing_reads = false;
std::atomic<int> process_wide_sharers{0};

// How many ranks run on this machine, from torchrun and DeepSpeed, Open MPI, MPICH and Slurm.
constexpr std::array local_rank_counts{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                       "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"};

}  // namespace

SharedReads::SharedReads() : was_in_scope_(std::exchange(is_sharing_reads, true)) {}

SharedReads::~SharedReads() { is_sharing_reads = was_in_scope_; }

void SharedReads::on_every_thread(bool begins) { process_wide_sharers += begins ? 1 : -1; }

bool SharedReads::are_wanted() {
  const std::string_view direct = environment_variable("TENSORKEEP_DIRECT_IO");
  if (direct == "0" || direct == "1") return direct == "0";
  return is_sharing_reads || process_wide_sharers > 0 ||
         std::ranges::any_of(local_rank_counts, [](const char* name) {
           const std::string_view count = environment_variable(name);
           return !count.empty() && count != "1";
         });
}

}  // namespace tensorkeep
