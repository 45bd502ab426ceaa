#include "devices/pinned_snapshot.hpp"

#include <algorithm>
#include <list>

#include "core/base/arithmetic.hpp"
#include "devices/pinned_pool.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t snapshot_alignment = 256;

/// The copies on one stream. They have ended when it does, after a failure too.
class Downloads {
 public:
  explicit Downloads(const DeviceStream& source) : source_(source), context_(source) {}
  Downloads(const Downloads&) = delete;
  Downloads& operator=(const Downloads&) = delete;
  ~Downloads() { context_.use().unchecked().wait_for_stream(source_.stream); }

  const DeviceStream& source() const { return source_; }
  void start(std::uint64_t address, std::span<std::byte> out) const {
    check_driver(context_.use()->copy_to_host(out.data(), address, out.size(), source_.stream),
                 "copy from the device");
  }
  void finish() const {
    check_driver(context_.use()->wait_for_stream(source_.stream), "finish the copies");
  }

 private:
  DeviceStream source_;
  DeviceContext context_;
};

}  // namespace

std::optional<std::vector<Bytes>> pinned_snapshot(std::span<const DeviceMemory> sources) {
  std::uint64_t total = 0;
  for (const DeviceMemory& each : sources)
    total = checked_add(total, round_up(each.addresses.size, snapshot_alignment));
  if (total == 0) return std::vector<Bytes>(sources.size());
  const Buffer block = PinnedPool::of(sources.front().stream)->lend_block(total);
  if (!block.owner) return std::nullopt;

  std::vector<Bytes> copies;
  copies.reserve(sources.size());
  std::list<Downloads> streams;
  std::uint64_t used = 0;
  for (const auto& [stream, addresses] : sources) {
    auto downloads = std::ranges::find(streams, stream, &Downloads::source);
    if (downloads == streams.end()) downloads = streams.emplace(streams.end(), stream);
    const std::span out = block.span.subspan(used, addresses.size);
    if (!out.empty()) downloads->start(addresses.offset, out);
    copies.push_back({out, block.owner});
    used += round_up(out.size(), snapshot_alignment);
  }
  for (const Downloads& each : streams) each.finish();
  return copies;
}

}  // namespace tensorkeep
