// How a catalog's values reach a framework: mapped, read, or through a GPU's ring.

#include <utility>

#include "catalog.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "formats/containers/window.hpp"
#include "interpreter.hpp"
#include "pending_upload.hpp"
#include "selection.hpp"

namespace tensorkeep::python {
namespace {

/// Whether `part`, which was sliced from a stored tensor, is all of it as it is stored.
bool is_all_of(const Tensor& part, const Header::Entry& stored) {
  return part.bytes() == stored.range.size && part.dtype() == stored.dtype && part.extent();
}

/// Where a tensor's bytes are in `file`, if they lie there just as they are read.
std::optional<Range> plain_range_in(const Source& file, const Tensor& tensor) {
  std::pair<const Source*, std::uint64_t> start;
  if (const auto extent = tensor.extent()) {
    start = in_outermost(*extent->source, extent->range.offset);
  } else if (const auto layout = tensor.layout()) {
    // A part of a zip member has no extent, as reading it checks the member.
    const auto dense = dense_strides(tensor.shape(), dtype_bits(tensor.dtype()) / 8);
    for (std::size_t d = 0; d < dense.size(); ++d) {
      if (tensor.shape()[d] > 1 && layout->strides[d] != dense[d]) return std::nullopt;
    }
    if (layout->byte_order != std::endian::little) return std::nullopt;
    start = in_outermost(*layout->source, layout->offset);
  }
  if (start.first != &file) return std::nullopt;
  return Range{start.second, tensor.bytes()};
}

void fill_device(const Checkpoint& wanted, std::span<const std::span<std::byte>> memory,
                 const DeviceStream& stream) {
  std::vector<std::uint64_t> addresses;
  addresses.reserve(memory.size());
  for (const auto span : memory) {
    const auto& [name, tensor] = wanted.tensors[addresses.size()];
    if (span.size() != tensor.bytes()) {
      throw make_error(ErrorCode::invalid_argument, "it needs {} bytes, not {}", tensor.bytes(),
                       span.size())
          .in_tensor(name);
    }
    addresses.push_back(reinterpret_cast<std::uintptr_t>(span.data()));
  }
  load_to_device(wanted, addresses, stream, interruptible());
}

}  // namespace

std::optional<Buffer> Catalog::try_view(std::size_t index, Range range, const Adapter& adapter) {
  if (!mappings_ || !adapter.can_map(entry(index).dtype, range.offset)) return std::nullopt;
  return mappings_->view(index, range);
}

std::optional<Buffer> Catalog::try_pickled_view(std::size_t index, const Adapter& adapter) {
  // Enough for a view of any dtype into the tensor.
  constexpr std::uint64_t alignment = 16;
  if (!pickle_mappings_) return std::nullopt;
  const Tensor& tensor = listed()[index].tensor;
  const auto range = plain_range_in(*local_, tensor);
  if (!range || range->offset % alignment != 0 || !adapter.can_map(tensor.dtype(), range->offset))
    return std::nullopt;
  return pickle_mappings_->view(index, *range);
}

std::optional<Buffer> Catalog::try_watched_view(std::size_t index, Range range,
                                                const Adapter& adapter) {
  auto view = try_view(index, range, adapter);
  return view ? lookahead().watch(index, range, std::move(*view)) : std::nullopt;
}

Lookahead& Catalog::lookahead() {
  if (!lookahead_)
    lookahead_ = std::make_shared<Lookahead>(file_.value(), local_,
                                             mappings_ ? mappings_->whole() : std::nullopt);
  return *lookahead_;
}

void Catalog::stop_reading_ahead() {
  if (lookahead_) lookahead_->stop();
}

nb::dict Catalog::tensors(Adapter& adapter, nb::handle cast_to,
                          const std::optional<std::vector<std::string>>& names) {
  const TensorMap* casted =
      cast_to.is_none() ? nullptr : &cast_model(dtype_named(cast_to))->checkpoint.tensors;
  nb::dict result;
  if (!file_ && !is_pickle_ && !names) {
    with_file(name_, [&] { adapter.load_all(casted != nullptr ? *casted : listed(), result); });
    return result;
  }
  TensorMap unmapped;
  {
    const CollectorPause pause;
    const std::size_t count = names ? names->size() : size();
    for (std::size_t position = 0; position < count; ++position) {
      const std::size_t index = names ? index_of((*names)[position]) : position;
      const Header::Entry stored = entry(index);
      const Tensor* changed = casted != nullptr ? &casted->at(stored.name) : nullptr;
      if (changed != nullptr && changed->dtype() == stored.dtype) changed = nullptr;
      const auto try_map = [&]() -> std::optional<nb::object> {
        adapter.check(stored.dtype, stored.shape);
        auto view =
            file_ ? try_view(index, stored.range, adapter) : try_pickled_view(index, adapter);
        if (!view) return std::nullopt;
        if (file_ && !local_->is_local())
          view = lookahead().watch_with_all(stored.range, std::move(*view));
        return adapter.wrap(std::move(*view), stored.dtype, stored.shape);
      };
      std::optional<nb::object> mapped = changed == nullptr ? about(index, try_map) : std::nullopt;
      if (!mapped)
        unmapped.add(std::string(stored.name), changed != nullptr ? *changed : tensor_at(index));
      // None holds the place, so that the dict keeps its order.
      result[to_str(stored.name)] = mapped ? std::move(*mapped) : nb::none();
      if (position % 4096 == 0) check_signals();
    }
  }
  with_file(name_, [&] { adapter.load_all(unmapped, result); });
  if (leave_position_) leave_position_();
  return result;
}

nb::object Catalog::give(std::size_t index, const Tensor& part, const TensorType& type,
                         Adapter& adapter) {
  const Header::Entry stored = entry(index);
  // A mapped file is read ahead into the page cache, and a file object not at all.
  const bool may_be_queued = !location_.empty() && !mappings_ && is_all_of(part, stored);
  Prefetcher* prefetcher = may_be_queued ? lookahead().before_read(index) : nullptr;
  if (prefetcher == nullptr) return adapter.load(stored.name, part, type);
  Buffer buffer =
      without_gil([&] { return prefetcher->take({index, std::string(stored.name), part}); });
  return adapter.wrap(std::move(buffer), type.dtype, type.shape);
}

nb::object Catalog::tensor(std::size_t index, Adapter& adapter) {
  const Header::Entry stored = entry(index);
  return about(index, [&] {
    adapter.check(stored.dtype, stored.shape);
    if (auto view = try_watched_view(index, stored.range, adapter))
      return adapter.wrap(std::move(*view), stored.dtype, stored.shape);
    return give(index, adapter.prepare(tensor_at(index)), stored.type(), adapter);
  });
}

nb::object Catalog::slice(std::size_t index, nb::handle key, Adapter& adapter) {
  const Header::Entry stored = entry(index);
  return about(index, [&]() -> nb::object {
    adapter.check(stored.dtype, stored.shape);
    auto selection = parse_selection(key, stored.shape);
    if (!selection) return nb::none();
    const TensorType type{stored.dtype, std::move(selection->shape)};
    adapter.check(type.dtype, type.shape);

    const Tensor whole = adapter.prepare(
        mappings_ ? stored_tensor(stored.type(), mappings_->pristine(), stored.range.offset)
                  : tensor_at(index));
    const Tensor part = tensorkeep::slice(whole, selection->slices);
    if (const auto extent = mappings_ ? part.extent() : std::nullopt) {
      if (auto view = try_watched_view(index, extent->range, adapter))
        return adapter.wrap(std::move(*view), type.dtype, type.shape);
    }
    return give(index, part, type, adapter);
  });
}

nb::object Catalog::slice_shape(std::size_t index, nb::handle key, Adapter& adapter) const {
  const Header::Entry stored = entry(index);
  return about(index, [&]() -> nb::object {
    adapter.check(stored.dtype, stored.shape);
    const auto selection = parse_selection(key, stored.shape);
    if (!selection) return nb::none();
    adapter.check(stored.dtype, selection->shape);
    return to_list(selection->shape);
  });
}

void Catalog::upload(std::size_t index, nb::handle key, nb::handle dtype, nb::handle target) {
  const Header::Entry stored = entry(index);
  about(index, [&] {
    const DeviceStream stream = device_stream_of(target[2]).value();
    const DType wanted = dtype_named(dtype);
    const Tensor part =
        tensorkeep::slice(tensor_at(index), parse_selection(key, stored.shape).value().slices);
    Prefetcher::Entry request{std::nullopt, std::string(stored.name),
                              tensorkeep::cast(part, wanted)};
    if (is_all_of(part, stored)) request.key = index;
    Prefetcher& prefetcher = request.key ? lookahead().before_upload(index, wanted, stream)
                                         : lookahead().staging(stream);
    PendingUpload(prefetcher, request, target).finish();
  });
}

nb::bytearray Catalog::raw(std::size_t index) const {
  const Header::Entry stored = entry(index);
  nb::bytearray bytes;
  bytes.resize(stored.range.size);
  const std::span out(static_cast<std::byte*>(bytes.data()), stored.range.size);
  without_gil([&] {
    if (file_ && out.size() <= tile_bytes)
      return file_->source()->read_at(stored.range.offset, out);
    advise_huge_pages(out);
    Checkpoint single;
    single.tensors.add(std::string(stored.name), tensor_at(index));
    load_into(single, {&out, 1}, interruptible());
  });
  check_signals();
  return bytes;
}

void Catalog::fill(const std::vector<Destination>& destinations, nb::handle device) const {
  const std::optional<DeviceStream> stream = device_stream_of(device);
  with_file(name_, [&] {
    Checkpoint wanted;
    std::vector<std::span<std::byte>> memory;
    memory.reserve(destinations.size());
    for (const auto& [name, dtype, address, size] : destinations) {
      wanted.tensors.add(name, tensorkeep::cast(tensor_named(name), dtype_named(dtype)));
      // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as integers
      memory.emplace_back(reinterpret_cast<std::byte*>(address), size);
    }
    without_gil([&] {
      if (stream) return fill_device(wanted, memory, *stream);
      // A model made without initialising it has no pages yet.
      for (const auto span : memory) advise_huge_pages(span);
      load_into(wanted, memory, interruptible());
    });
  });
}

}  // namespace tensorkeep::python
