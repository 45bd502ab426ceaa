#include "borrowed.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "core/base/fail.hpp"
#include "core/tensor/gather.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {
namespace {

Bytes memory_at(Range addresses, std::shared_ptr<const void> owner) {
  if (addresses.offset == 0 && addresses.size > 0) {
    fail(ErrorCode::invalid_argument, "it has no data: its address is null");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as integers
  return {{reinterpret_cast<const std::byte*>(addresses.offset), addresses.size}, std::move(owner)};
}

/// A stretch of a storage of torch's, whose `share_memory_` moves the bytes and frees the old ones.
class MovableMemory final : public Source {
 public:
  /// `owner` keeps `storage` alive. Needs the GIL.
  MovableMemory(Range addresses, nb::handle storage, std::shared_ptr<const void> owner)
      : storage_(storage),
        owner_(std::move(owner)),
        within_{addresses.offset - ask("data_ptr"), addresses.size} {}

  std::string name() const override { return {}; }
  std::uint64_t size() const override { return within_.size; }
  void read(std::span<const ReadRequest> requests) const override { now()->read(requests); }
  std::optional<Bytes> view(Range range) const override { return now()->view(range); }

 private:
  std::uint64_t ask(const char* method) const {
    return nb::cast<std::uint64_t>(call(nb::getattr(storage_, method)));
  }

  std::shared_ptr<const Source> now() const {
    const HeldGil held;
    if (ask("nbytes") < within_.offset + within_.size) {
      fail(ErrorCode::invalid_argument,
           "the storage of a torch tensor that it is made of was freed or shrunk. Give a clone");
    }
    return memory_source(memory_at({ask("data_ptr") + within_.offset, within_.size}, owner_));
  }

  nb::handle storage_;
  std::shared_ptr<const void> owner_;
  Range within_;
};

Tensor tensor_over(nb::handle view, std::shared_ptr<const void> owner, bool can_move = false) {
  const auto source_at = [&](Range addresses) -> std::shared_ptr<const Source> {
    if (!can_move) return memory_source(memory_at(addresses, std::move(owner)));
    return std::make_shared<MovableMemory>(addresses, nb::getattr(view, "owner"), std::move(owner));
  };
  TensorType type{dtype_named(view.attr("dtype")), nb::cast<Shape>(view.attr("shape"))};
  const auto address = nb::cast<std::uint64_t>(view.attr("address"));
  if (const auto stream = device_stream_of(view.attr("device")))
    return device_tensor(std::move(type), address, *stream);
  auto strides = nb::cast<std::optional<std::vector<std::int64_t>>>(view.attr("strides"));
  if (!strides || type.elements() == 0) {
    const auto size = nb::cast<std::uint64_t>(view.attr("nbytes"));
    if (can_move && size > 0) return stored_tensor(std::move(type), source_at({address, size}), 0);
    return memory_tensor(std::move(type), memory_at({address, size}, std::move(owner)));
  }
  // A pair of F4 values is one element to the framework's strides.
  TensorType unit = type;
  if (type.dtype == DType::f4) {
    unit.dtype = DType::u8;
    unit.shape.back() /= 2;
  }
  const Range addresses =
      footprint(plan_gather(unit.shape, *strides, dtype_bits(unit.dtype) / 8), address);
  const auto order =
      nb::cast<bool>(view.attr("big_endian")) ? std::endian::big : std::endian::little;
  return reinterpret(
      strided_tensor(std::move(unit), {source_at(addresses), address - addresses.offset,
                                       std::move(*strides), order}),
      std::move(type));
}

}  // namespace

Tensor borrowed_tensor(nb::handle view) {
  const Tensor* lazy = nullptr;
  return nb::try_cast(view, lazy, false) ? *lazy : tensor_over(view, nullptr);
}

Tensor held_tensor(nb::handle view, bool can_move) {
  const auto release = [](PyObject* object) {
    const HeldGil held;
    Py_DECREF(object);
  };
  return tensor_over(view, std::shared_ptr<PyObject>(view.inc_ref().ptr(), release), can_move);
}

Checkpoint borrowed_checkpoint(const nb::dict& views, nb::handle metadata) {
  Checkpoint checkpoint{.metadata = metadata_of(metadata)};
  for (const auto item : views) {
    const std::string_view name = text_of(item.first, "a tensor's name");
    checkpoint.tensors.add(std::string(name),
                           with_tensor(name, [&] { return borrowed_tensor(item.second); }));
  }
  return checkpoint;
}

}  // namespace tensorkeep::python
