#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "formats/state/parsed.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/long_reads.hpp"

namespace tensorkeep::state {
namespace {

/// The row-major bytes of a tensor that is not stored as such.
class TensorBytes final : public Source {
 public:
  TensorBytes(Tensor tensor, std::string name)
      : tensor_(std::move(tensor)), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return tensor_.bytes(); }
  void read(std::span<const ReadRequest> requests) const override {
    for (const ReadRequest& request : requests) {
      poll_in_long_read();
      tensor_.read_bytes(request.offset, request.out);
    }
  }
  unsigned depth(Range /*range*/) const override { return tensor_.depth(); }
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
  std::string name_;
};

std::uint64_t unit_bytes(DType dtype) { return std::max(1U, dtype_bits(dtype) / 8); }

/// Torch counts F4 in pairs along the last dimension.
Shape shape_in_units(const TensorType& type) {
  Shape shape = type.shape;
  if (dtype_bits(type.dtype) >= 8) return shape;
  if (type.dtype != DType::f4 || shape.empty() || shape.back() % 2 != 0)
    fail_malformed("its values do not fill whole bytes");
  shape.back() /= 2;
  return shape;
}

Shape sizes_in(Json list, std::string_view what) {
  if (!list.is_array()) fail_malformed("its {} must be a list", what);
  check_limit(Limit::rank, list.get_array().size());
  Shape sizes;
  for (const Json size : list.get_array()) {
    if (!size.is_int64() || std::int64_t(size) < 0)
      fail_malformed("its {} must be whole numbers", what);
    sizes.push_back(size);
  }
  return sizes;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t d = shape.size(); d > 1; --d)
    strides[d - 2] = checked_mul(strides[d - 1], std::max<std::uint64_t>(1, shape[d - 1]));
  return strides;
}

std::vector<std::size_t> outermost_first(const Shape& strides) {
  std::vector<std::size_t> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t d) { return strides[d]; });
  return order;
}

void check_dense(const Shape& shape, const Shape& strides) {
  if (strides.size() != shape.size() || element_count(shape) == 0)
    fail_malformed("its strides do not fit its shape");
  std::uint64_t expected = element_count(shape);
  for (const std::size_t d : outermost_first(strides)) {
    expected /= shape[d];
    if (shape[d] > 1 && strides[d] != expected) fail_malformed("its strides leave gaps or overlap");
  }
}

View view_in(Json node) {
  const auto dtype = member(node, "dtype");
  const auto shape = member(node, "shape");
  const auto strides = member(node, "strides");
  const auto offset = member(node, "offset");
  if (!dtype || !shape || !strides || !offset || node.get_object().size() != 4)
    fail_malformed("a view has wrong fields");
  const auto type = dtype->is_string() ? parse_dtype(*dtype) : std::nullopt;
  if (!type || (dtype_bits(*type) < 8 && type != DType::f4))
    fail_malformed("a view has an unknown dtype");
  if (!offset->is_int64() || std::int64_t(*offset) < 0) fail_malformed("a view has a wrong offset");
  return {*type, sizes_in(*shape, "shape"), sizes_in(*strides, "strides"), *offset};
}

void check_view(const View& view, std::uint64_t bytes) {
  if (view.shape.size() != view.strides.size() || element_count(view.shape) == 0 ||
      (view.dtype == DType::f4 && view.shape.empty()))
    fail_malformed("a view has a wrong shape");
  std::uint64_t last = view.offset;
  for (std::size_t d = 0; d < view.shape.size(); ++d)
    last = checked_add(last, checked_mul(view.shape[d] - 1, view.strides[d]));
  if (last >= bytes / unit_bytes(view.dtype)) fail_malformed("a view reaches past its end");
}

/// Where a view of a tensor with strides lies in the file, which spares putting that tensor in
/// order. Empty unless each step of the view is a fixed step along the tensor's own dimensions, as
/// in slices and transpositions.
std::optional<StridedLayout> layout_in_file(const Stored& stored, const View& view) {
  const auto whole = stored.tensor.layout();
  if (!stored.strides || !whole || view.dtype != stored.tensor.dtype()) return std::nullopt;
  const Shape& shape = stored.tensor.shape();
  const Shape& strides = *stored.strides;
  Shape last(shape.size());
  const auto distance = [&](std::uint64_t elements, std::uint64_t times) {
    std::int64_t bytes = 0;
    for (std::size_t d = 0; d < shape.size() && times > 0; ++d) {
      const std::uint64_t steps = shape[d] > 1 ? elements / strides[d] % shape[d] : 0;
      last[d] += steps * times;
      bytes += static_cast<std::int64_t>(steps) * whole->strides[d];
    }
    return bytes;
  };
  StridedLayout layout{
      whole->source, whole->offset + distance(view.offset, 1), {}, whole->byte_order};
  for (std::size_t d = 0; d < view.shape.size(); ++d)
    layout.strides.push_back(distance(view.strides[d], view.shape[d] - 1));
  return std::ranges::equal(last, shape, std::less{}) ? std::optional(layout) : std::nullopt;
}

std::string_view text_in(Json node, std::string_view key) {
  const auto text = member(node, key);
  return text ? std::string_view(*text) : std::string_view();
}

bool flag_in(Json node, std::string_view key) {
  const auto flag = member(node, key);
  return flag && bool(*flag);
}

}  // namespace

View row_major_view(const TensorType& type) {
  Shape shape = shape_in_units(type);
  Shape strides = row_major_strides(shape);
  return {type.dtype, std::move(shape), std::move(strides)};
}

bool is_same_view(const Tensor& left, const Tensor& right) {
  if (left.is_same_as(right)) return true;
  const auto one = left.layout();
  const auto other = right.layout();
  if (!one || !other || left.type() != right.type() || one->offset != other->offset ||
      one->strides != other->strides)
    return false;
  if (one->source == other->source) return true;
  const auto* memory = dynamic_cast<const TensorBytes*>(one->source.get());
  const auto* other_memory = dynamic_cast<const TensorBytes*>(other->source.get());
  return memory != nullptr && other_memory != nullptr &&
         is_same_view(memory->tensor(), other_memory->tensor());
}

Tensor in_memory_order(const Stored& stored) {
  if (!stored.strides) return stored.tensor;
  const Shape shape = shape_in_units(stored.tensor.type());
  std::vector<std::size_t> order = outermost_first(*stored.strides);
  std::vector<std::size_t> moving = order;
  std::erase_if(moving, [&](std::size_t d) { return shape[d] == 1; });
  if (std::ranges::is_sorted(moving)) return stored.tensor;
  const bool is_packed = stored.tensor.dtype() == DType::f4;
  return permute(is_packed ? reinterpret(stored.tensor, {DType::u8, shape}) : stored.tensor, order);
}

void check_tensor_node(Parsed& parsed, Kind kind, Json node, std::string_view name) {
  const Tensor* tensor = parsed.checkpoint.tensors.find(name);
  if (tensor == nullptr) fail_malformed("a node names this tensor, which the file lacks");
  const bool is_bytes = tensor->dtype() == DType::u8 && tensor->shape().size() == 1;
  if (!is_bytes && (kind == Kind::bytes || member(node, "storage")))
    fail_malformed("it is not bytes");
  if (text_in(node, "device").find_first_not_of("abcdefghijklmnopqrstuvwxyz_:0123456789") !=
      std::string_view::npos)
    fail_malformed("its device is not such as cuda:0");
  if (kind == Kind::numpy_scalar && !tensor->shape().empty()) fail_malformed("it is not a scalar");

  const Shape shape = shape_in_units(tensor->type());
  std::optional<Shape> strides;
  if (const auto given = member(node, "strides")) {
    strides = sizes_in(*given, "strides");
    check_dense(shape, *strides);
  }
  Stored& stored = parsed.stored.emplace(name, Stored{*tensor, strides}).first->second;
  if (stored.strides != strides) fail_malformed("two nodes give it different strides");

  const auto view = member(node, "view");
  if (!view) return;
  if (member(node, "storage")) fail_malformed("a storage cannot be a view");
  check_view(view_in(*view), tensor->bytes());
  if (stored.memory) return;
  const Tensor memory = in_memory_order(stored);
  if (const auto extent = memory.extent()) {
    stored.memory = extent->source;
    stored.memory_offset = extent->range.offset;
  } else {
    const auto layout = memory.layout();
    stored.memory = std::make_shared<TensorBytes>(memory, layout ? layout->source->name() : "");
  }
}

TensorNode read_tensor_node(const Parsed& parsed, Json node, std::string_view name) {
  TensorNode result{.name = name,
                    .is_parameter = flag_in(node, "parameter"),
                    .requires_grad = flag_in(node, "requires_grad"),
                    .has_weak_type = flag_in(node, "weak_type"),
                    .device = text_in(node, "device"),
                    .storage = text_in(node, "storage"),
                    .prng = text_in(node, "prng")};
  if (const auto object = member(node, "object")) result.object = std::int64_t(*object);
  if (const auto view = member(node, "view")) {
    result.view = view_in(*view);
    result.is_view = true;
    return result;
  }
  const Stored& stored = parsed.stored.at(name);
  result.view = row_major_view(stored.tensor.type());
  if (stored.strides) result.view.strides = *stored.strides;
  return result;
}

Tensor values_of(const Parsed& parsed, const TensorNode& node) {
  const Stored& stored = parsed.stored.at(node.name);
  if (!node.is_view) return stored.tensor;
  const View& view = node.view;
  if (auto layout = layout_in_file(stored, view))
    return strided_tensor({view.dtype, view.shape}, std::move(*layout));
  const std::uint64_t unit = unit_bytes(view.dtype);
  StridedLayout layout{stored.memory, stored.memory_offset + view.offset * unit, {}};
  for (std::size_t d = 0; d < view.shape.size(); ++d)
    layout.strides.push_back(view.shape[d] > 1 ? static_cast<std::int64_t>(view.strides[d] * unit)
                                               : 0);
  if (view.dtype != DType::f4) return strided_tensor({view.dtype, view.shape}, std::move(layout));
  TensorType type{DType::f4, view.shape};
  type.shape.back() = checked_mul<std::uint64_t>(type.shape.back(), 2);
  return reinterpret(strided_tensor({DType::u8, view.shape}, std::move(layout)), std::move(type));
}

}  // namespace tensorkeep::state
