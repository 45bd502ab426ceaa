#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/memory.hpp"
#include "core/base/pending_checks.hpp"
#include "core/base/workers.hpp"
#include "core/digests/sha.hpp"
#include "tensorkeep/measure.hpp"

namespace tensorkeep {
namespace {

std::string hash_of_values(const Tensor& tensor, std::atomic<std::uint64_t>& done) {
  Sha sha(Sha::Kind::sha256);
  const Scratch scratch(std::min(tile_bytes, tensor.bytes()));
  for (std::uint64_t offset = 0; offset < tensor.bytes(); offset += tile_bytes) {
    InterruptionScope::poll();
    const auto piece = scratch.span().first(std::min(tile_bytes, tensor.bytes() - offset));
    tensor.read_bytes(offset, piece);
    sha.add(piece);
    done += piece.size();
  }
  return sha.finish();
}

/// In the checkpoint's order, which is the fastest to read.
std::vector<std::string> hashes_of_values(const TensorMap& tensors,
                                          const TransferOptions& options) {
  std::uint64_t total = 0;
  for (const NamedTensor& entry : tensors) total += entry.tensor.bytes();
  std::atomic<std::uint64_t> done{0};
  const InterruptionScope scope([&] {
    if (options.progress) options.progress(done, total);
  });
  const unsigned depth = tensors.empty() ? 0 : tensors[0].tensor.depth();
  std::vector<std::string> hashes(tensors.size());
  PendingChecks checks;
  for_each_index(
      tensors.size(), depth == 1 ? 1 : worker_count(options.threads, depth), [&](std::size_t at) {
        const PendingChecks::Scope checks_wait(checks);
        hashes[at] =
            with_tensor(tensors[at].name, [&] { return hash_of_values(tensors[at].tensor, done); });
      });
  checks.run(options.threads);
  InterruptionScope::poll();
  return hashes;
}

}  // namespace

std::string hash(const Checkpoint& checkpoint, const TransferOptions& options) {
  const TensorMap& tensors = checkpoint.tensors;
  const std::vector<std::string> hashes = hashes_of_values(tensors, options);
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t at) { return std::string_view(tensors[at].name); });
  Sha sha(Sha::Kind::sha256);
  for (const std::size_t at : order) {
    const auto& [name, tensor] = tensors[at];
    const std::string line =
        fmt::format("{}:{} {} [{}] {}\n", name.size(), name, dtype_name(tensor.dtype()),
                    fmt::join(tensor.shape(), ","), hashes[at]);
    sha.add(std::as_bytes(std::span(line)));
  }
  return sha.finish();
}

}  // namespace tensorkeep
