#include "formats/deepspeed/misplaced.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "core/base/arithmetic.hpp"
#include "core/base/workers.hpp"

namespace tensorkeep::deepspeed {
namespace {

constexpr std::uint64_t sample_bytes = 512;
constexpr std::size_t max_sampled_tensors = 16;
/// Ones, zeros and a few other constants have fewer different bytes.
constexpr std::size_t min_varied_bytes = 16;

using Sample = std::string;

std::vector<std::set<Fragment>> expected_fragments(
    const std::vector<std::vector<Parameter>>& groups, const std::vector<OptimizerState>& ranks) {
  std::vector<std::set<Fragment>> expected(ranks.size());
  const OptimizerState& first_rank = ranks.front();
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::uint64_t length = first_rank.groups[group].type().elements();
    std::uint64_t at = 0;
    for (std::size_t index = 0; length > 0 && index < groups[group].size(); ++index) {
      const Parameter& parameter = groups[group][index];
      const std::uint64_t end = at + element_count(parameter.shape);
      while (at < end && at / length < ranks.size()) {
        const std::uint64_t size = std::min(end - at, length - at % length);
        expected[at / length].insert({group, parameter.name, at % length, size});
        at += size;
      }
      if (!first_rank.gaps.empty()) at += first_rank.gaps[group][index];
    }
  }
  return expected;
}

void append_sample(const Tensor& tensor, std::uint64_t offset, Sample& sample) {
  const std::size_t size = std::min(sample_bytes, tensor.bytes() - offset);
  sample.resize(sample.size() + size);
  if (size > 0) tensor.read_bytes(offset, std::as_writable_bytes(std::span(sample).last(size)));
}

/// The start, the middle and the end of each of a few tensors.
Sample wide_sample(const std::vector<Tensor>& tensors) {
  Sample sample;
  const std::size_t stride = divide_up(tensors.size(), max_sampled_tensors);
  for (std::size_t at = 0; at < tensors.size(); at += stride) {
    const std::uint64_t last = tensors[at].bytes() - std::min(sample_bytes, tensors[at].bytes());
    for (const std::uint64_t offset : std::set<std::uint64_t>{0, last / 2, last})
      append_sample(tensors[at], round_down(offset, 16), sample);
  }
  return sample;
}

}  // namespace

std::optional<Misplaced> find_by_fragments(const std::vector<std::vector<Parameter>>& groups,
                                           const std::vector<OptimizerState>& ranks) {
  if (ranks.front().stage == 3) return std::nullopt;
  const std::vector<std::set<Fragment>> expected = expected_fragments(groups, ranks);
  std::map<std::set<Fragment>, std::size_t> owners;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) owners.emplace(expected[rank], rank);
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::set<Fragment>& listed = ranks[rank].fragments;
    if (listed.empty() || listed == expected[rank]) continue;
    // A list that fits no rank is of a layout that is not known, and says nothing.
    if (const auto owner = owners.find(listed); owner != owners.end())
      return Misplaced{rank, owner->second};
  }
  return std::nullopt;
}

std::optional<Misplaced> find_by_samples(const std::vector<std::vector<Tensor>>& ranks) {
  if (ranks.size() < 2 || ranks.front().empty()) return std::nullopt;
  // One small read of each rank tells nearly all of them apart.
  const auto largest = static_cast<std::size_t>(
      std::ranges::max_element(ranks.front(), {}, &Tensor::bytes) - ranks.front().begin());
  const unsigned threads = worker_count(0, ranks.front()[largest].depth());
  std::vector<Sample> samples(ranks.size());
  for_each_index(ranks.size(), threads,
                 [&](std::size_t rank) { append_sample(ranks[rank][largest], 0, samples[rank]); });
  std::map<Sample, std::size_t> uses;
  for (const Sample& sample : samples) ++uses[sample];
  for_each_index(ranks.size(), threads, [&](std::size_t rank) {
    samples[rank] = uses.at(samples[rank]) > 1 ? wide_sample(ranks[rank]) : Sample();
  });
  std::map<Sample, std::size_t> owners;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const Sample& sample = samples[rank];
    if (std::set(sample.begin(), sample.end()).size() < min_varied_bytes) continue;
    if (const auto [owner, is_new] = owners.emplace(sample, rank); !is_new)
      return Misplaced{rank, owner->second};
  }
  return std::nullopt;
}

}  // namespace tensorkeep::deepspeed
