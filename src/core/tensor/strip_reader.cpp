#include "core/tensor/strip_reader.hpp"

#include <algorithm>
#include <bit>

#include "core/base/memory.hpp"

namespace tensorkeep {
namespace {

unsigned widest_bits(const StripGroup& group) {
  unsigned bits = 0;
  for (const Tensor& tensor : group.tensors) bits = std::max(bits, dtype_bits(tensor.dtype()));
  return bits;
}

bool fits_in_a_tile(const StripGroup& group) {
  return group.tensors.front().type().elements() <= elements_within(group, tile_bytes);
}

void read_strip_bytes(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out) {
  const auto extent = tensor.extent();
  if (!extent) return tensor.read_bytes(offset, out);
  read_stored(*extent->source, extent->range.offset + offset, out);
}

}  // namespace

std::uint64_t elements_within(const StripGroup& group, std::uint64_t bytes) {
  return std::max(group.unit, round_down(bytes * 8 / widest_bits(group), group.unit));
}

Range byte_range(const Tensor& tensor, Range elements) {
  const unsigned bits = dtype_bits(tensor.dtype());
  return {elements.offset * bits / 8, elements.size * bits / 8};
}

std::optional<std::vector<GroupPart>> PartQueue::next() {
  const std::scoped_lock lock(mutex_);
  if (rest_.empty()) return std::nullopt;
  std::vector<GroupPart> task;
  for (std::uint64_t bytes = 0; !rest_.empty();) {
    const GroupPart& part = rest_.front();
    const StripGroup& group = work_.groups[part.group];
    const std::uint64_t left = part.elements.size - taken_;
    const std::uint64_t most = work_.keeps_order ? left : elements_within(group, task_bytes_);
    const std::uint64_t count = std::min(left, most);
    task.push_back({part.group, {part.elements.offset + taken_, count}});
    taken_ = count < left ? taken_ + count : 0;
    if (count < left) break;
    rest_ = rest_.subspan(1);
    bytes += count * widest_bits(group) / 8;
    if (bytes >= task_bytes_) break;
  }
  return task;
}

void StripReader::read(std::span<const GroupPart> parts, Rounds rounds, const ReadProfile& profile,
                       const HeldBytes* held) const {
  std::vector<GroupPart> large;
  Demand demand{.thread_memory = tile_bytes * work_.groups.front().tensors.size(),
                .most_threads = job_.options().threads};
  for (const GroupPart& part : parts) {
    const StripGroup& group = work_.groups[part.group];
    demand.bytes += byte_range(group.tensors.front(), part.elements).size;
    if (rounds.size() > 1 && !fits_in_a_tile(group)) large.push_back(part);
  }
  const Pace pace = choose_pace(profile, demand);
  // The first round's read of a small group serves every round, and only the large are read again.
  for (std::size_t round = 0; round < rounds.size() && !parts.empty(); ++round, parts = large) {
    PartQueue queue(work_, parts, pace.task_bytes);
    job_.run(pace.threads, queue, [&](const std::vector<GroupPart>& task) {
      InterruptionScope::poll();
      const HeldBytes::Scope scope(held);
      for (const GroupPart& part : task) {
        const bool is_small = fits_in_a_tile(work_.groups[part.group]);
        read_in_strips(part, is_small ? rounds : rounds.subspan(round, 1));
      }
    });
  }
}

void StripReader::read_in_strips(const GroupPart& part, Rounds rounds) const {
  const StripGroup& group = work_.groups[part.group];
  // Transforms are read best a tile at a time. So is what one thread reads alone, as only long
  // reads then keep a disk busy.
  const bool is_stored = std::ranges::all_of(
      group.tensors, [](const Tensor& each) { return each.extent().has_value(); });
  const std::uint64_t step =
      elements_within(group, is_stored && !work_.keeps_order ? cached_strip_bytes : tile_bytes);
  if (rounds.size() > 1) return show(part, step, rounds);
  for (std::uint64_t done = 0; done < part.elements.size; done += step) {
    if (done > 0 && work_.keeps_order) InterruptionScope::poll();
    const Range strip{part.elements.offset + done, std::min(step, part.elements.size - done)};
    show({part.group, strip}, step, rounds);
  }
}

void StripReader::show(const GroupPart& part, std::uint64_t step, Rounds rounds,
                       Given given) const {
  const StripGroup& group = work_.groups[part.group];
  std::array<std::optional<Scratch>, std::tuple_size_v<Given>> memory;
  for (std::size_t side = 0; side < group.tensors.size(); ++side) {
    if (!given[side].empty()) continue;
    const Range range = byte_range(group.tensors[side], part.elements);
    // In few sizes, so that the thread's blocks are reused.
    const auto out = memory[side].emplace(std::bit_ceil(range.size)).span().first(range.size);
    as_group(group, [&] { read_strip_bytes(group.tensors[side], range.offset, out); });
    given[side] = out;
  }
  for (const StripVisitor& visit : rounds) {
    for (std::uint64_t done = 0; done < part.elements.size; done += step) {
      const std::uint64_t count = std::min(step, part.elements.size - done);
      Strip strip{part.group, {part.elements.offset + done, count}};
      for (std::size_t side = 0; side < group.tensors.size(); ++side) {
        const Range range = byte_range(group.tensors[side], {done, count});
        strip.bytes[side] = given[side].subspan(range.offset, range.size);
      }
      visit(strip);
    }
  }
  job_.advance(given[0].size() * rounds.size());
}

}  // namespace tensorkeep
