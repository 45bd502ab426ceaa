#include "snapshot.hpp"

#include <optional>
#include <utility>
#include <vector>

#include "borrowed.hpp"
#include "devices/pinned_snapshot.hpp"
#include "errors.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {
namespace {

/// A copy for each tensor that is on a device, or none at all.
std::vector<std::optional<Bytes>> copy_from_devices(const nb::dict& views,
                                                    const TensorMap& tensors) {
  std::vector<DeviceMemory> sources;
  std::vector<std::size_t> indices;
  std::size_t index = 0;
  for (const auto [name, view] : views) {
    if (const auto stream = device_stream_of(view.attr("device"))) {
      const auto address = nb::cast<std::uint64_t>(view.attr("address"));
      sources.push_back({*stream, {address, tensors[index].tensor.bytes()}});
      indices.push_back(index);
    }
    ++index;
  }
  std::vector<std::optional<Bytes>> copies(tensors.size());
  if (auto pinned = without_gil([&] { return pinned_snapshot(sources); })) {
    for (std::size_t at = 0; at < indices.size(); ++at)
      copies[indices[at]] = std::move((*pinned)[at]);
  }
  return copies;
}

}  // namespace

Checkpoint snapshot_of(const nb::dict& views, nb::handle metadata) {
  const Checkpoint borrowed =
      in_stage("serialize", [&] { return borrowed_checkpoint(views, metadata); });
  std::vector<std::optional<Bytes>> pinned = copy_from_devices(views, borrowed.tensors);
  Checkpoint rest;
  for (std::size_t index = 0; index < pinned.size(); ++index) {
    if (!pinned[index])
      rest.tensors.add(borrowed.tensors[index].name, borrowed.tensors[index].tensor);
  }
  std::vector<Buffer> copies = without_gil([&] { return load(rest, interruptible()); });

  Checkpoint owned{.metadata = borrowed.metadata};
  auto next_copy = copies.begin();
  for (std::size_t index = 0; index < pinned.size(); ++index) {
    const auto& [name, tensor] = borrowed.tensors[index];
    std::optional<Bytes>& copy = pinned[index];
    owned.tensors.add(
        name,
        memory_tensor(tensor.type(), copy ? std::move(*copy) : Bytes::of(std::move(*next_copy++))));
  }
  return owned;
}

}  // namespace tensorkeep::python
