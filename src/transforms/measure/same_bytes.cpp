#include "transforms/measure/same_bytes.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/tensor/read_profile.hpp"
#include "core/tensor/strips.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t probe_bytes = 256 * kib;

/// Thrown to stop every thread.
struct BytesDiffer {};

bool have_same_start(const Tensor& left, const Tensor& right) {
  const std::uint64_t size = std::min(probe_bytes, left.bytes());
  const Scratch scratch(2 * size);
  left.read_bytes(0, scratch.span().first(size));
  right.read_bytes(0, scratch.span().last(size));
  return std::memcmp(scratch.data(), scratch.data() + size, size) == 0;
}

}  // namespace

bool have_same_bytes(const Tensor& left, const Tensor& right) {
  if (left.is_same_as(right)) return true;
  if (left.type() != right.type()) return false;
  if (left.bytes() <= probe_bytes) return have_same_start(left, right);
  // Weights that differ nearly always do so at once, and a network is read far ahead.
  const bool is_remote = profile_of(left).is_network || profile_of(right).is_network;
  if (is_remote && !have_same_start(left, right)) return false;

  const std::array pair{StripGroup{.tensors = {left, right}}};
  const auto compare = [](const Strip& strip) {
    if (std::memcmp(strip.bytes[0].data(), strip.bytes[1].data(), strip.bytes[0].size()) != 0)
      throw BytesDiffer();
  };
  try {
    visit_strips({pair, {compare}}, {});
  } catch (const BytesDiffer&) {
    return false;
  }
  return true;
}

}  // namespace tensorkeep
