#include "models/schemes/weight_builder.hpp"

#include <array>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/scales.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::quant {
namespace {

bool follows_blocks(const Tensor& groups, std::uint64_t size) {
  const std::vector<std::int32_t> indices = groups.values<std::int32_t>();
  for (std::size_t at = 0; at < indices.size(); ++at) {
    if (!std::cmp_equal(indices[at], at / size)) return false;
  }
  return true;
}

}  // namespace

Axes block_axes(const Shape& block) {
  Axes axes(block.size());
  for (std::size_t d = 0; d < block.size(); ++d) {
    if (block[d] != whole) axes[d] = {d, block[d], 1};
  }
  return axes;
}

Axes crossed(Axes axes) {
  for (auto& axis : axes) {
    if (axis) axis->dimension = 1 - axis->dimension;
  }
  return axes;
}

Axes packed(Axes axes, std::size_t dimension, unsigned bits, unsigned word_bits) {
  const unsigned common = std::gcd(bits, word_bits);
  if (auto& axis = axes[dimension]) axis = {axis->dimension, word_bits / common, bits / common};
  return axes;
}

Shape row_block(std::size_t rank, std::uint64_t size) {
  if (rank == 0) fail(ErrorCode::corrupt, "a quantized weight needs a dimension");
  Shape block(rank, 1);
  block.back() = size;
  return block;
}

Tensor as_scales(const Tensor& stored) {
  return stored.dtype() == DType::u8 ? reinterpret(stored, {DType::f8_e8m0, stored.shape()})
                                     : stored;
}

Tensor with_global_scale(const Tensor& scales, const Tensor& global, Global use) {
  if (scales.dtype() != DType::f8_e4m3 || !is_wide_float(global.dtype()) ||
      global.type().elements() != 1) {
    fail(ErrorCode::unsupported,
         "its scales are {} and its global scale is {} {}, where NVFP4 has F8_E4M3 and one float. "
         "Use the library that made the model",
         dtype_name(scales.dtype()), dtype_name(global.dtype()), format_shape(global.shape()));
  }
  const std::size_t rank = scales.shape().size();
  return packed_tensor({DType::f32, scales.shape()}, {scales},
                       Scaling{.scales = reinterpret(global, {global.dtype(), Shape(rank, 1)}),
                               .block = Shape(rank, whole),
                               .divides = use == Global::divides});
}

std::uint64_t group_size_of(double given) {
  if (given == -1) return whole;
  if (given >= 1 && given <= 1e9) return static_cast<std::uint64_t>(given);
  fail(ErrorCode::corrupt, "the config gives no valid group size. Get the model's own config");
}

QuantizedWeight transposed(QuantizedWeight weight) {
  const std::size_t rank = weight.type.shape.size();
  if (rank < 2)
    fail(ErrorCode::corrupt,
         "it should be a matrix. Check that the config belongs to these weights");
  std::swap(weight.type.shape[rank - 2], weight.type.shape[rank - 1]);
  weight.decode = [decode = weight.decode](DType dtype) { return transpose(decode(dtype)); };
  const auto split = [rank, inner = weight.packing](std::size_t dimension) {
    std::vector<PartSplit> parts =
        inner->split(dimension + 2 < rank ? dimension : 2 * rank - 3 - dimension);
    for (PartSplit& part : parts) {
      if (!part.describe) continue;
      part.describe = [rank, describe = part.describe](Shape share) {
        std::swap(share[rank - 2], share[rank - 1]);
        return describe(share);
      };
    }
    return parts;
  };
  weight.packing = std::make_shared<Packing>(Packing{split, weight.packing->reading});
  return weight;
}

const Tensor* WeightBuilder::find(std::string_view suffix) const {
  return tensors_.find(stem_ + std::string(suffix));
}

const Tensor& WeightBuilder::need(std::string_view suffix) const {
  if (const Tensor* found = find(suffix)) return *found;
  fail(ErrorCode::not_found,
       "it is quantized, and the tensor {} that it needs is missing. Open the whole model, with "
       "all its shards",
       quote(stem_ + std::string(suffix)));
}

Tensor WeightBuilder::take(std::string_view suffix, Axes axes) {
  const Tensor& tensor = need(suffix);
  parts_.push_back({stem_ + std::string(suffix)});
  axes_.push_back(std::move(axes));
  return tensor;
}

Tensor WeightBuilder::take_description(std::string_view suffix,
                                       std::function<Tensor(const Shape&)> describe) {
  Tensor tensor = take(suffix);
  parts_.back().describe = std::move(describe);
  return tensor;
}

std::optional<Tensor> WeightBuilder::take_groups(std::string_view suffix,
                                                 std::uint64_t group_size) {
  if (find(suffix) == nullptr) return std::nullopt;
  const std::size_t own = parts_.size();
  Tensor groups = take(suffix, {std::nullopt, PartSplit::Axis()});
  adjust([=](std::size_t dimension, std::vector<PartSplit>& parts) {
    if (dimension == 0) return;
    if (follows_blocks(groups, group_size)) {
      // A share counts its groups from 0.
      parts[own].axis.reset();
      parts[own].describe = [groups](const Shape& share) {
        return crop(groups, {{0}, {share.back()}});
      };
    } else {
      // With act-order, a share has columns of every group.
      for (std::size_t index = 1; index < own; ++index) parts[index].axis.reset();
    }
  });
  return groups;
}

void WeightBuilder::adjust(std::function<void(std::size_t, std::vector<PartSplit>&)> change) {
  change_ = std::move(change);
}

QuantizedWeight WeightBuilder::finish(std::string name, std::string scheme, TensorType type,
                                      std::function<Tensor(DType)> decode) {
  const auto take_if_there = [&](std::string_view leaf) {
    const std::string suffix = (stem_.empty() ? "" : ".") + std::string(leaf);
    if (find(suffix) != nullptr) take(suffix);
  };
  activation_scales.each(take_if_there);
  take_if_there(layer_mark);
  if (!is_wide_float(type.dtype))
    fail(ErrorCode::unsupported, "its scales are {}, not floats", dtype_name(type.dtype));
  decode(type.dtype);  // checks the shapes
  QuantizedWeight weight{std::move(name), std::move(scheme), std::move(type), std::move(decode)};
  for (const PartSplit& part : parts_) {
    weight.parts.push_back(part.name);
    weight.stored_bytes += tensors_.at(part.name).bytes();
  }
  const auto split = [all = std::move(parts_), axes = std::move(axes_),
                      change = std::move(change_)](std::size_t dimension) {
    std::vector<PartSplit> parts = all;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      if (dimension < axes[index].size()) parts[index].axis = axes[index][dimension];
    }
    if (change) change(dimension, parts);
    return parts;
  };
  weight.packing = std::make_shared<Packing>(Packing{split, std::move(reading_)});
  return weight;
}

QuantizedWeight WeightBuilder::finish(std::string name, std::string scheme, const TensorType& type,
                                      Codes codes, Scaling scaling) {
  Shape block = scaling.block;
  for (std::size_t d = 0; d < std::min(block.size(), type.shape.size()); ++d)
    block[d] = std::min(block[d], type.shape[d]);
  depend_on(fmt::format("{} {} {} {}", fmt::underlying(codes.order), codes.bits,
                        format_shape(block), scaling.divides));
  return finish(std::move(name), std::move(scheme), type,
                [shape = type.shape, codes = std::move(codes), scaling = std::move(scaling)](
                    DType dtype) { return packed_tensor({dtype, shape}, codes, scaling); });
}

}  // namespace tensorkeep::quant
