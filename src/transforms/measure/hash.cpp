#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "core/digests/sha.hpp"
#include "core/tensor/strips.hpp"
#include "tensorkeep/measure.hpp"

namespace tensorkeep {
namespace {

std::vector<std::string> hashes_of_values(const TensorMap& tensors,
                                          const TransferOptions& options) {
  const std::vector<StripGroup> groups = groups_of(tensors);
  // An empty tensor has no strip.
  std::vector<std::string> hashes(groups.size(), Sha(Sha::Kind::sha256).finish());
  std::vector<std::unique_ptr<Sha>> unfinished(groups.size());
  const auto add = [&](const Strip& strip) {
    std::unique_ptr<Sha>& sha = unfinished[strip.group];
    if (!sha) sha = std::make_unique<Sha>(Sha::Kind::sha256);
    sha->add(strip.bytes[0]);
    if (strip.elements.exclusive_end() < groups[strip.group].tensors[0].type().elements()) return;
    hashes[strip.group] = sha->finish();
    sha.reset();
  };
  visit_strips({.groups = groups, .rounds = {add}, .keeps_order = true}, options);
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
