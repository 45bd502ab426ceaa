#include "models/architectures/changes.hpp"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "tensorkeep/transfer.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/encoded_tensor.hpp"
#include "transforms/views/decoded_tensor.hpp"

namespace tensorkeep::families {
namespace {

using Order = std::vector<std::size_t>;
using View = std::function<Tensor(const Tensor&)>;

/// `undo` gets the shape that the tensor had.
Change each_tensor(View apply, std::function<Tensor(const Tensor&, const Shape&)> undo) {
  return [apply = std::move(apply), undo = std::move(undo)](Tensors& tensors) -> Undo {
    std::vector<Shape> shapes;
    for (Tensor& tensor : tensors) {
      shapes.push_back(tensor.shape());
      tensor = apply(tensor);
    }
    return [undo, shapes](Tensors& changed) {
      for (std::size_t at = 0; at < changed.size(); ++at)
        changed[at] = undo(changed[at], shapes.at(at));
    };
  };
}

Tensor with_shape(const Tensor& tensor, const Shape& shape) {
  return shape == tensor.shape() ? tensor : reinterpret(tensor, {tensor.dtype(), shape});
}

/// `shape` with several dimensions in the place of `axis`.
Shape unfolded(Shape shape, std::size_t axis, const Shape& sizes) {
  const auto place = shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  shape.insert(place, sizes.begin(), sizes.end());
  return shape;
}

Order inverse_of(const Order& order) {
  Order inverse(order.size());
  for (std::size_t at = 0; at < order.size(); ++at) inverse.at(order[at]) = at;
  return inverse;
}

Tensor narrowed(const Tensor& tensor, std::size_t axis, std::uint64_t start, std::uint64_t size) {
  Box box = Box::whole(tensor.shape());
  box.start.at(axis) = start;
  box.size.at(axis) = size;
  return crop(tensor, box);
}

Tensor concatenated(std::span<const Tensor> tensors, std::size_t axis) {
  const auto differs = [&](const Tensor& each) { return each.dtype() != tensors[0].dtype(); };
  TensorType type{std::ranges::any_of(tensors, differs) ? DType::f32 : tensors[0].dtype(),
                  tensors[0].shape()};
  type.shape.at(axis) = 0;
  std::vector<Piece> pieces;
  for (const Tensor& tensor : tensors) {
    pieces.push_back({Shape(type.shape.size()),
                      tensor.dtype() == type.dtype ? tensor : cast(tensor, type.dtype)});
    pieces.back().start[axis] = type.shape[axis];
    type.shape[axis] += tensor.shape().at(axis);
  }
  return assemble(std::move(type), std::move(pieces));
}

Tensors cut_along(const Tensor& tensor, std::size_t axis, const Shape& sizes) {
  Tensors parts;
  std::uint64_t start = 0;
  for (const std::uint64_t size : sizes) {
    parts.push_back(narrowed(tensor, axis, start, size));
    start += size;
  }
  return parts;
}

/// Deals out the positions of `axis` in turn. A new shape would do too, but would make a transposed
/// tensor be read one value at a time.
Tensors alternating(const Tensor& tensor, std::size_t axis, std::uint64_t count) {
  std::vector<Slice> slices;
  for (const std::uint64_t size : tensor.shape()) slices.push_back({0, size});
  Tensors parts;
  for (std::uint64_t first = 0; first < count; ++first) {
    slices.at(axis) = {first, tensor.shape()[axis] / count, static_cast<std::int64_t>(count)};
    parts.push_back(slice(tensor, slices));
  }
  return parts;
}

Tensor regroup(const Tensor& tensor, std::size_t axis, const Shape& sizes, const Order& order,
               std::uint64_t start) {
  const Tensor moved = narrowed(tensor, axis, start, tensor.shape().at(axis) - start);
  const Shape shape = unfolded(moved.shape(), axis, sizes);
  Order all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  for (std::size_t at = 0; at < order.size(); ++at) all[axis + at] = axis + order[at];
  Tensor result = with_shape(permute(with_shape(moved, shape), all), moved.shape());
  if (start == 0) return result;
  return concatenated(Tensors{narrowed(tensor, axis, 0, start), result}, axis);
}

/// A few columns of blocks cost a read for each row, and each tile of the result would pass over
/// them all. So a large matrix that is not stored as it is gets decoded once, and held until used.
Tensor transposed_by_matrices(const Tensor& tensor) {
  TensorType matrix = tensor.type();
  if (matrix.shape.size() == 3) matrix.shape[0] = 1;
  if (tensor.layout() || matrix.bytes() <= tile_bytes) return transpose(tensor);
  static const std::shared_ptr<DecodeCache> cache = make_decode_cache();
  const TensorType turned = transpose(zeros(matrix)).type();
  Tensors matrices;
  for (std::uint64_t offset = 0; offset < tensor.bytes(); offset += matrix.bytes()) {
    matrices.push_back(decoded_tensor(turned, cache, [tensor, matrix, offset] {
      Buffer memory = allocate(matrix.bytes());
      tensor.read_bytes(offset, memory.span);
      return transpose(memory_tensor(matrix, Bytes::of(std::move(memory))));
    }));
  }
  // With no new shape on top, so that a later transposition reads whole boxes.
  return concatenated(matrices, 0);
}

template <class Function>
Tensor map_values(const Tensor& tensor, Function function) {
  const auto apply = [function](std::uint64_t /*first*/, std::span<float> values, std::byte* out) {
    std::ranges::transform(values, values.begin(), function);
    std::ranges::copy(std::as_bytes(values), out);
    return Loss();
  };
  return finite_only(
      encoded_tensor({DType::f32, tensor.shape()}, tensor, {1, sizeof(float), apply}, nullptr));
}

}  // namespace

Change reshaped(Shape shape) {
  return each_tensor(
      [shape = std::move(shape)](const Tensor& tensor) { return with_shape(tensor, shape); },
      with_shape);
}

Change transposed() {
  return each_tensor(
      transpose, [](const Tensor& tensor, const Shape&) { return transposed_by_matrices(tensor); });
}

Change regrouped(std::size_t axis, Shape sizes, std::vector<std::size_t> order,
                 std::uint64_t start) {
  Shape after;
  for (const std::size_t from : order) after.push_back(sizes.at(from));
  Order back = inverse_of(order);
  return each_tensor(
      [axis, start, sizes = std::move(sizes), order = std::move(order)](const Tensor& tensor) {
        return regroup(tensor, axis, sizes, order, start);
      },
      [axis, start, after, back = std::move(back)](const Tensor& tensor, const Shape&) {
        return regroup(tensor, axis, after, back, start);
      });
}

Change rotary_pairs(std::uint64_t heads, std::uint64_t head) {
  return regrouped(0, {heads, 2, head / 2}, {0, 2, 1});
}

Change mapped(float (*forward)(float), float (*backward)(float)) {
  return each_tensor(
      [forward](const Tensor& tensor) { return map_values(tensor, forward); },
      [backward](const Tensor& tensor, const Shape&) { return map_values(tensor, backward); });
}

Change plus_one() {
  return mapped([](float value) { return value + 1; }, [](float value) { return value - 1; });
}

Change multiplied(float factor) {
  return each_tensor(
      [=](const Tensor& tensor) {
        return map_values(tensor, [=](float value) { return value * factor; });
      },
      [=](const Tensor& tensor, const Shape&) {
        return map_values(tensor, [=](float value) { return value / factor; });
      });
}

Change split_into(std::size_t axis, std::vector<std::uint64_t> sizes, std::uint64_t groups) {
  return [axis, groups, sizes = std::move(sizes)](Tensors& tensors) -> Undo {
    const Shape whole = tensors.at(0).shape();
    const auto in_runs = [=](const Tensor& tensor) {
      if (groups == 1) return tensor;
      return with_shape(tensor,
                        unfolded(tensor.shape(), axis, {groups, tensor.shape().at(axis) / groups}));
    };
    const std::size_t within = groups == 1 ? axis : axis + 1;
    if (whole.at(axis) == groups * sizes.size() && std::ranges::count(sizes, 0) == 0) {
      tensors = alternating(tensors[0], axis, sizes.size());
    } else {
      tensors = cut_along(in_runs(tensors[0]), within, sizes);
      for (std::size_t at = 0; at < sizes.size(); ++at)
        tensors[at] = with_shape(tensors[at], unfolded(whole, axis, {groups * sizes[at]}));
    }
    return [=](Tensors& parts) {
      std::ranges::transform(parts, parts.begin(), in_runs);
      parts = {with_shape(concatenated(parts, within), whole)};
    };
  };
}

Change joined(std::size_t axis, std::size_t count) {
  return [=](Tensors& tensors) -> Undo {
    Shape sizes;
    for (std::size_t at = 0; at < count; ++at) sizes.push_back(tensors.at(at).shape().at(axis));
    tensors[0] = concatenated(std::span(tensors).first(count), axis);
    tensors.erase(tensors.begin() + 1, tensors.begin() + static_cast<std::ptrdiff_t>(count));
    return [=](Tensors& changed) {
      Tensors parts = cut_along(changed.at(0), axis, sizes);
      parts.insert(parts.end(), changed.begin() + 1, changed.end());
      changed = std::move(parts);
    };
  };
}

Change stacked() {
  return [](Tensors& tensors) -> Undo {
    // Joining along the rows leaves each piece as it is stored, which is the fastest to read.
    const Shape one = tensors.at(0).shape();
    const std::uint64_t count = tensors.size();
    tensors = {with_shape(concatenated(tensors, 0), unfolded(one, 0, {count, one.at(0)}))};
    return [=](Tensors& changed) {
      changed = cut_along(changed.at(0), 0, Shape(count, 1));
      for (Tensor& each : changed) each = with_shape(each, one);
    };
  };
}

Change only(std::size_t position, Change change) {
  return [position, change = std::move(change)](Tensors& tensors) -> Undo {
    Tensors one{tensors.at(position)};
    const Undo undo = change(one);
    tensors[position] = one.at(0);
    return [=](Tensors& changed) {
      Tensors own{changed.at(position)};
      undo(own);
      changed[position] = own.at(0);
    };
  };
}

Tensor zeros(TensorType type) {
  const auto source = memory_source(Bytes::of(std::string(sizeof(double), '\0')), "zeros");
  std::vector<std::int64_t> strides(type.shape.size());
  return strided_tensor(std::move(type), {source, 0, std::move(strides)});
}

}  // namespace tensorkeep::families
