#include "core/kernels/cast.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/tensor/held_bytes.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t cast_strip_bytes = mib;

class CastTensor final : public Tensor::Impl {
 public:
  CastTensor(Tensor input, DType dtype, std::shared_ptr<CastLosses> losses)
      : Impl({dtype, input.shape()}),
        input_(std::move(input)),
        in_size_(dtype_bits(input_.dtype()) / 8),
        losses_(std::move(losses)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    const auto read_strip = [&](std::uint64_t first, std::span<std::byte> strip) {
      for_each_box(box.size, first, strip.size() / in_size_, [&](Box part) {
        for (std::size_t d = 0; d < part.start.size(); ++d) part.start[d] += box.start[d];
        const std::uint64_t size = element_count(part.size) * in_size_;
        input_.read(part, strip.first(size));
        strip = strip.subspan(size);
      });
    };
    convert_in_strips(element_count(box.size), read_strip, out);
  }

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    if (const auto extent = input_.extent()) {
      // Fused with the read: each piece is converted wherever the source has it.
      scan_stored(*extent->source, {extent->range.offset + first * in_size_, count * in_size_},
                  [&](std::span<const std::byte> piece) { convert(piece, out); });
      return;
    }
    const auto read_strip = [&](std::uint64_t done, std::span<std::byte> strip) {
      input_.read_bytes((first + done) * in_size_, strip);
    };
    convert_in_strips(count, read_strip, out);
  }

  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  /// Converts `in` to the front of `out`, and moves `out` past it.
  void convert(std::span<const std::byte> in, std::span<std::byte>& out) const {
    const std::size_t count = in.size() / in_size_;
    cast_elements(input_.dtype(), in.data(), type().dtype, out.data(), count);
    if (losses_) count_losses(input_.dtype(), in.data(), type().dtype, count, *losses_);
    out = out.subspan(count * dtype_bits(type().dtype) / 8);
  }

  template <class ReadStrip>
  void convert_in_strips(std::uint64_t count, const ReadStrip& read_strip,
                         std::span<std::byte> out) const {
    const std::uint64_t step = std::min(count, cast_strip_bytes / in_size_);
    const Scratch scratch(step * in_size_);
    for (std::uint64_t done = 0; done < count; done += step) {
      const auto strip = scratch.span().first(std::min(step, count - done) * in_size_);
      read_strip(done, strip);
      convert(strip, out);
    }
  }

  Tensor input_;
  std::uint64_t in_size_;
  std::shared_ptr<CastLosses> losses_;
};

void check_castable(DType dtype) {
  if (!is_castable(dtype)) {
    fail(ErrorCode::invalid_argument,
         "casts are among F64, F32, F16, BF16 and the FP8 types, and {} is none of them",
         dtype_name(dtype));
  }
}

/// Finds the scales of FP8 and FP4 weights. The format does not mark them, so names decide.
class ScaleFinder {
 public:
  explicit ScaleFinder(const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors) {
      if (!is_float8(tensor.dtype()) && dtype_bits(tensor.dtype()) >= 8) continue;
      quantized_.insert(name);
      quantized_.insert(split_module(name).first);
    }
  }

  bool is_scale(std::string_view name) const {
    const auto [module, leaf] = split_module(name);
    if (leaf.find("scale") == std::string_view::npos) return false;
    // The weight itself may be in another shard.
    const auto begins = [part = leaf](std::string_view start) { return part.starts_with(start); };
    if (leaf.ends_with("scale_inv") || std::ranges::any_of(sure_names, begins)) return true;
    const std::string_view parent = split_module(module).first;
    return quantized_.contains(module) || (!parent.empty() && quantized_.contains(parent));
  }

 private:
  static constexpr auto sure_names = std::to_array<std::string_view>(
      {"weight_scale", "input_scale", "activation_scale", "scale_weight", "scale_input", "k_scale",
       "v_scale", "q_scale", "kv_scale", "prob_scale"});

  /// The narrow weights, and their modules.
  std::set<std::string_view> quantized_;
};

}  // namespace

Tensor cast(const Tensor& tensor, DType dtype) { return counting_cast(tensor, dtype, nullptr); }

Tensor counting_cast(const Tensor& tensor, DType dtype, std::shared_ptr<CastLosses> losses) {
  if (tensor.dtype() == dtype) return tensor;
  check_castable(tensor.dtype());
  check_castable(dtype);
  return Tensor(std::make_shared<CastTensor>(tensor, dtype, std::move(losses)));
}

Checkpoint cast(const Checkpoint& checkpoint, DType dtype, const Selector& selector) {
  check_castable(dtype);
  Checkpoint result{.metadata = checkpoint.metadata, .skipped = checkpoint.skipped};
  for (const NamedTensor& entry : checkpoint.tensors) {
    result.tensors.add(entry.name, with_tensor(entry.name, [&] {
                         return selector(entry) ? cast(entry.tensor, dtype) : entry.tensor;
                       }));
  }
  return result;
}

Checkpoint cast(const Checkpoint& checkpoint, DType dtype) {
  const ScaleFinder scales(checkpoint.tensors);
  std::set<std::string_view> parts;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    if (weight.packing || weight.parts.size() > 1)
      parts.insert(weight.parts.begin(), weight.parts.end());
  }
  return cast(checkpoint, dtype, [&](const NamedTensor& entry) {
    // Where the scheme is not understood, only the names tell.
    if (checkpoint.quantization_fault && lower_case(entry.name).find("scale") != std::string::npos)
      return false;
    return is_wide_float(entry.tensor.dtype()) && !scales.is_scale(entry.name) &&
           !parts.contains(entry.name);
  });
}

}  // namespace tensorkeep
