#include "formats/state/from_pickle_layouts.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/base/arithmetic.hpp"

namespace tensorkeep::state::unpickling {
namespace {

constexpr std::uint64_t small_bytes = std::uint64_t{1} << 20U;

/// A leaf with elements, all of which were checked to lie in its storage.
struct Placed {
  std::size_t index;
  const Leaf* leaf;
  const Placement* place;
  std::uint64_t end;
  /// Its elements fill one stretch of memory, each once, in any order.
  bool is_dense;
  bool is_contiguous;

  bool is_storage() const { return !leaf->storage_dtype.empty(); }
  auto outermost_first() const {
    return std::tuple(place->start, ~end, !is_storage(), !is_dense, !is_contiguous);
  }
  auto identity() const {
    return std::tuple(place->start, place->shape, place->strides, leaf->values.dtype(),
                      place->is_negated, place->is_conjugated);
  }
};

/// `axes` has a stride and a size for each, the innermost first.
bool leaves_no_gap(const std::vector<std::pair<std::uint64_t, std::uint64_t>>& axes) {
  std::uint64_t expected = 1;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride != expected) return false;
    expected *= size;
  }
  return true;
}

Placed placed(std::size_t index, const Leaf& leaf, const Placement& place) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> axes;
  std::uint64_t last = 0;
  for (std::size_t d = place.shape.size(); d-- > 0;) {
    axes.emplace_back(place.strides[d], place.shape[d]);
    last += (place.shape[d] - 1) * place.strides[d];
  }
  const bool is_contiguous = leaves_no_gap(axes);
  std::ranges::sort(axes);
  const std::uint64_t end = place.start + (last + 1) * place.element_bytes;
  return {index, &leaf, &place, end, leaves_no_gap(axes), is_contiguous};
}

LeafLayout own_layout(const Placed& tensor) {
  // Not `is_contiguous`: the strides of dimensions of size 1 tell torch the memory format.
  const Placement& place = *tensor.place;
  bool is_row_major = true;
  std::uint64_t expected = 1;
  for (std::size_t d = place.shape.size(); d-- > 0; expected *= place.shape[d])
    is_row_major = is_row_major && place.strides[d] == expected;
  if (is_row_major || !tensor.is_dense) return {tensor.index};
  return {tensor.index, fmt::format(R"(,"strides":[{}])", fmt::join(place.strides, ","))};
}

/// `base` is dense, and starts no later than `tensor`. Empty if the tensor is no view into it.
std::string view_field(const Placed& base, const Placed& tensor) {
  const Placement& place = *tensor.place;
  const std::uint64_t distance = place.start - base.place->start;
  if (distance % place.element_bytes != 0 || tensor.end > base.end) return {};
  return fmt::format(R"(,"view":{{"dtype":"{}","shape":[{}],"strides":[{}],"offset":{}}})",
                     dtype_name(tensor.leaf->values.dtype()), fmt::join(place.shape, ","),
                     fmt::join(place.strides, ","), distance / place.element_bytes);
}

void describe_one_storage(std::vector<Placed>& tensors, std::vector<LeafLayout>& layouts) {
  std::ranges::stable_sort(tensors, {}, &Placed::outermost_first);
  std::map<decltype(tensors.front().identity()), std::size_t> firsts;
  const Placed* base = nullptr;
  for (const Placed& tensor : tensors) {
    LeafLayout& layout = layouts[tensor.index];
    const auto [first, is_new] = firsts.emplace(tensor.identity(), tensor.index);
    if (!is_new) {
      layout = layouts[first->second];
      continue;
    }
    const bool is_plain = !tensor.place->is_negated && !tensor.place->is_conjugated;
    const bool may_be_view = base != nullptr && is_plain && !tensor.is_storage();
    if (const std::string view = may_be_view ? view_field(*base, tensor) : ""; !view.empty()) {
      layout = {base->index, layouts[base->index].fields + view};
      continue;
    }
    layout = own_layout(tensor);
    if (base != nullptr && tensor.place->start < base->end) layout.parted_from = base->index;
    if (is_plain && tensor.is_dense && (base == nullptr || tensor.end > base->end)) base = &tensor;
  }
}

/// The stretch that a storage's tensors lie in, if their own values would be far more, as those of
/// sliding windows are. Each tensor is then a view of it. `tensors` start with the lowest.
std::optional<Tensor> replace_by_span(const std::vector<Placed>& tensors, std::size_t index,
                                      std::vector<LeafLayout>& layouts) {
  const Placement& first = *tensors.front().place;
  Placed span = tensors.front();
  std::uint64_t stored_bytes = 0;
  for (const Placed& each : tensors) {
    const Placement& place = *each.place;
    if (each.is_storage() || place.dtype != first.dtype || place.is_negated ||
        place.is_conjugated || place.within.source != first.within.source)
      return std::nullopt;
    span.end = std::max(span.end, each.end);
    if (layouts[each.index].stored == each.index)
      stored_bytes = checked_add(stored_bytes, each.leaf->values.bytes());
  }
  const std::uint64_t size = span.end - first.start;
  if (stored_bytes <= size + std::max(size, small_bytes)) return std::nullopt;
  for (const Placed& each : tensors) layouts[each.index] = {index, view_field(span, each)};
  const std::uint64_t offset = (first.start - first.within.start) / first.element_bytes;
  return view_of(first.within, first.dtype, {offset, {size / first.element_bytes}, {1}});
}

}  // namespace

std::vector<LeafLayout> describe_layouts(
    std::vector<NamedLeaf>& leaves, const std::function<std::string(std::string)>& unique_name) {
  std::vector<LeafLayout> layouts(leaves.size());
  std::map<const Source*, std::size_t> positions;
  std::vector<std::vector<Placed>> by_storage;
  for (std::size_t index = 0; index < leaves.size(); ++index) {
    const Leaf& leaf = leaves[index].leaf;
    layouts[index].stored = index;
    if (!leaf.placement || leaf.values.bytes() == 0) continue;
    const auto [found, is_new] = positions.emplace(leaf.placement->storage, by_storage.size());
    if (is_new) by_storage.emplace_back();
    by_storage[found->second].push_back(placed(index, leaf, *leaf.placement));
  }
  std::vector<NamedLeaf> spans;
  for (std::vector<Placed>& tensors : by_storage) {
    const std::size_t first = tensors.front().index;
    if (tensors.size() > 1) {
      describe_one_storage(tensors, layouts);
    } else {
      layouts[first] = own_layout(tensors.front());
    }
    if (auto span = replace_by_span(tensors, layouts.size(), layouts)) {
      layouts.push_back({layouts.size()});
      spans.push_back({unique_name(leaves[first].name + "#storage"), {std::move(*span)}});
    }
  }
  std::ranges::move(spans, std::back_inserter(leaves));
  return layouts;
}

}  // namespace tensorkeep::state::unpickling
