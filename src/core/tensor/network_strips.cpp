#include "core/tensor/network_strips.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/base/memory.hpp"
#include "core/tensor/network_needs.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t window_bytes = 96 * mib;
// Half of a load's longest, or too few would be in flight to fill a window quickly.
constexpr std::uint64_t longest_window_request = network_request_bytes / 2;

/// Whether the group is stored, with one of its tensors where a long request needs no memory.
bool can_stream(const StripGroup& group, const NetworkNeeds& needs) {
  return needs.is_complete && needs.wanted.size() == 1 &&
         needs.wanted.front().extent.source->hints().scans_in_one_request &&
         std::ranges::all_of(group.tensors,
                             [](const Tensor& each) { return each.extent().has_value(); });
}

/// Shows strips as their bytes arrive, so a request of any length holds only one.
class StripStreamer {
 public:
  StripStreamer(const StripReader& reader, std::span<const NetworkNeeds> all)
      : reader_(reader), groups_(reader.work().groups), remote_sides_(groups_.size()) {
    for (const NetworkNeeds& needs : all) {
      const auto& source = needs.wanted.front().extent.source;
      const bool is_first = groups_[needs.part.group].tensors[0].extent()->source == source;
      remote_sides_[needs.part.group] = is_first ? 0 : 1;
      parts_.push_back(needs.part);
    }
  }

  void run(const Pace& pace) const {
    PartQueue queue(reader_.work(), parts_, pace.task_bytes);
    reader_.job().run(pace.threads, queue,
                      [&](const std::vector<GroupPart>& task) { stream_task(task); });
  }

 private:
  struct PlacedStrip {
    GroupPart part;
    /// In the source.
    Range range;
  };

  /// Parts that lie close together, in order, take one request.
  void stream_task(std::span<const GroupPart> task) const {
    std::shared_ptr<const Source> source;
    std::vector<PlacedStrip> strips;
    for (const GroupPart& part : task) {
      const StripGroup& group = groups_[part.group];
      const Tensor& tensor = group.tensors[remote_sides_[part.group]];
      const Extent extent = *tensor.extent();
      const std::uint64_t start = extent.range.offset + byte_range(tensor, part.elements).offset;
      const std::uint64_t end = strips.empty() ? 0 : strips.back().range.exclusive_end();
      if (extent.source != source || start < end || start - end > source->hints().merge_gap) {
        if (source) stream(*source, std::exchange(strips, {}));
        source = extent.source;
      }
      const std::uint64_t step = elements_within(group, cached_strip_bytes);
      for (std::uint64_t done = 0; done < part.elements.size; done += step) {
        const std::uint64_t count = std::min(step, part.elements.size - done);
        const Range bytes = byte_range(tensor, {done, count});
        strips.push_back({{part.group, {part.elements.offset + done, count}},
                          {start + bytes.offset, bytes.size}});
      }
    }
    stream(*source, strips);
  }

  void stream(const Source& source, const std::vector<PlacedStrip>& strips) const {
    const auto size_of = [](const PlacedStrip& each) { return each.range.size; };
    const Scratch scratch(size_of(std::ranges::max(strips, {}, size_of)));
    auto next = strips.begin();
    std::uint64_t position = next->range.offset;
    const auto take = [&](std::span<const std::byte> piece) {
      const std::uint64_t start = std::exchange(position, position + piece.size());
      for (; next != strips.end() && next->range.offset < position; ++next) {
        const std::uint64_t from = std::max(start, next->range.offset);
        const std::uint64_t to = std::min(position, next->range.exclusive_end());
        std::ranges::copy(piece.subspan(from - start, to - from),
                          scratch.data() + (from - next->range.offset));
        if (to < next->range.exclusive_end()) return;
        StripReader::Given given;
        given[remote_sides_[next->part.group]] = scratch.span().first(next->range.size);
        reader_.show(next->part, next->part.elements.size, reader_.work().rounds, given);
      }
    };
    try {
      source.scan({position, strips.back().range.exclusive_end() - position}, take);
    } catch (const Error&) {
      // The fault is in the tensor whose bytes were due.
      const PlacedStrip& due = next != strips.end() ? *next : strips.back();
      as_group(groups_[due.part.group], [] { throw; });
    }
  }

  const StripReader& reader_;
  std::span<const StripGroup> groups_;
  /// For each group, which of its tensors is streamed.
  std::vector<std::uint8_t> remote_sides_;
  std::vector<GroupPart> parts_;
};

/// Fetches what some groups need, reads them from that, and goes on to the next.
class WindowReader {
 public:
  WindowReader(const StripReader& reader, NeedsFinder& finder, const ReadProfile& profile,
               const Pace& fetching)
      : reader_(reader), finder_(finder), profile_(profile), fetching_(fetching) {}

  void run(std::span<NetworkNeeds> rest) const {
    while (!rest.empty()) {
      std::size_t count = 0;
      for (std::uint64_t bytes = 0; count < rest.size(); ++count) {
        bytes += rest[count].bytes;
        if (bytes > window_bytes) break;
      }
      if (count > 0) {
        read_window(rest.first(count), reader_.work().rounds);
      } else {
        read_oversized(rest.front());
      }
      rest = rest.subspan(std::max<std::size_t>(count, 1));
    }
  }

 private:
  void read_window(std::span<NetworkNeeds> window, StripReader::Rounds rounds) const {
    std::vector<GroupPart> parts;
    std::vector<WantedBytes> wanted;
    for (NetworkNeeds& needs : window) {
      parts.push_back(needs.part);
      std::ranges::move(needs.wanted, std::back_inserter(wanted));
    }
    const HeldBytes held(std::move(wanted), reader_.job(), fetching_.threads,
                         std::min(fetching_.task_bytes, longest_window_request));
    const bool is_complete = std::ranges::all_of(window, &NetworkNeeds::is_complete);
    const ReadProfile from_memory{.in_order = profile_.in_order};
    reader_.read(parts, rounds, is_complete ? from_memory : profile_, &held);
  }

  /// A group that is larger than a window is fetched in shares, again for each round.
  void read_oversized(const NetworkNeeds& whole) const {
    const StripWork& work = reader_.work();
    const std::uint64_t count = whole.part.elements.size;
    const std::uint64_t tile = elements_within(work.groups[whole.part.group], tile_bytes);
    // A tile is left for the margins of the shares.
    const std::uint64_t shares = divide_up(whole.bytes, window_bytes - tile_bytes);
    const std::uint64_t step = round_up(divide_up(count, shares), tile);
    for (const StripVisitor& round : work.rounds) {
      for (std::uint64_t first = 0; first < count; first += step) {
        NetworkNeeds share =
            finder_.needs_of({whole.part.group, {first, std::min(step, count - first)}});
        // Where one tile needs more than a window, the memory comes first.
        if (share.bytes > window_bytes + window_bytes / 4) share = {share.part, {}, 0, false};
        read_window({&share, 1}, {&round, 1});
      }
    }
  }

  const StripReader& reader_;
  NeedsFinder& finder_;
  ReadProfile profile_;
  Pace fetching_;
};

}  // namespace

void read_from_network(const StripReader& reader, std::span<const GroupPart> parts,
                       const ReadProfile& profile) {
  const StripWork& work = reader.work();
  NeedsFinder finder(work.groups);
  std::vector<NetworkNeeds> all;
  all.reserve(parts.size());
  Demand demand{.most_threads = reader.job().options().threads};
  bool streams = work.rounds.size() == 1 && !profile.in_order;
  for (const GroupPart& part : parts) {
    demand.bytes += all.emplace_back(finder.needs_of(part)).bytes;
    streams = streams && can_stream(work.groups[part.group], all.back());
  }
  if (!profile.in_order) finder.sort_by_place(all);
  // What must be read in order is another source than those that are fetched.
  ReadProfile remote = profile;
  remote.in_order = false;
  const Pace pace = choose_pace(remote, demand);
  if (streams) {
    StripStreamer(reader, all).run(pace);
  } else {
    WindowReader(reader, finder, profile, pace).run(all);
  }
}

}  // namespace tensorkeep
