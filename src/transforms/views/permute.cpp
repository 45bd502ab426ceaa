#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/kernels/strided_copy.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t permute_strip_bytes = 4 * mib;

using Axes = std::vector<std::size_t>;

template <class T>
std::vector<T> in_order(const std::vector<T>& items, const Axes& order) {
  std::vector<T> ordered;
  ordered.reserve(order.size());
  for (const std::size_t d : order) ordered.push_back(items[d]);
  return ordered;
}

class PermutedTensor final : public Tensor::Impl {
 public:
  PermutedTensor(TensorType type, Tensor input, Axes order)
      : Impl(std::move(type)), input_(std::move(input)), order_(std::move(order)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    const std::uint64_t element = dtype_bits(type().dtype) / 8;
    const std::uint64_t count = out.size() / element;
    const std::uint64_t step = permute_strip_bytes / element;
    const Scratch scratch(std::min(count, step) * element);
    for (std::uint64_t done = 0; done < count; done += step) {
      for_each_box(box.size, done, std::min(step, count - done), [&](const Box& strip) {
        Box wanted = strip;
        for (std::size_t d = 0; d < order_.size(); ++d) {
          wanted.start[order_[d]] = box.start[d] + strip.start[d];
          wanted.size[order_[d]] = strip.size[d];
        }
        const std::uint64_t size = element_count(strip.size) * element;
        input_.read(wanted, scratch.span().first(size));
        const CopyPlan plan =
            plan_gather(strip.size, in_order(dense_strides(wanted.size, element), order_), element);
        strided_copy(scratch.data(), out.data(), plan.axes, plan.block);
        out = out.subspan(size);
      });
    }
  }

  TensorInputs inputs() const override { return TensorInputs::whole_of(input_); }

 private:
  Tensor input_;
  Axes order_;
};

}  // namespace

Tensor permute(const Tensor& tensor, const std::vector<std::size_t>& order) {
  Axes plain(tensor.shape().size());
  std::iota(plain.begin(), plain.end(), 0);
  if (order == plain) return tensor;
  if (tensor.decoder())
    return view_unrounded(tensor, [order](const Tensor& values) { return permute(values, order); });
  if (!std::ranges::is_permutation(order, plain) || dtype_bits(tensor.dtype()) < 8) {
    fail(ErrorCode::invalid_argument,
         "to permute, name each of the {} dimensions once, of a dtype of whole bytes",
         plain.size());
  }
  TensorType type{tensor.dtype(), in_order(tensor.shape(), order)};
  if (auto layout = tensor.layout()) {
    layout->strides = in_order(layout->strides, order);
    return strided_tensor(std::move(type), std::move(*layout));
  }
  return Tensor(std::make_shared<PermutedTensor>(std::move(type), tensor, order));
}

Tensor transpose(const Tensor& tensor) {
  Axes order(std::max<std::size_t>(2, tensor.shape().size()));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return permute(tensor, order);
}

}  // namespace tensorkeep
