#include "models/schemes/writers.hpp"

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep::quant {
namespace {

using Modules = std::vector<std::string>;

/// Loaders want scales, and compute, in the model's dtype.
DType loaded_dtype(const Tensor& weight) {
  return dtype_bits(weight.dtype()) == 16 ? weight.dtype() : DType::f32;
}

void check_groups(const Tensor& weight, std::uint64_t values, std::uint64_t size) {
  if (values % size == 0) return;
  fail(ErrorCode::unsupported, "its shape {} is not made of groups of {}. Use fp8, or --keep-float",
       format_shape(weight.shape()), size);
}

/// Loaders work out the block from the shapes, and go wrong if the last one is short.
std::uint64_t block_size_for(std::span<const NamedTensor> weights) {
  for (std::uint64_t size = 128;; size /= 2) {
    const auto misfit = std::ranges::find_if(weights, [&](const NamedTensor& each) {
      return each.tensor.shape()[0] % size != 0 || each.tensor.shape()[1] % size != 0;
    });
    if (misfit == weights.end()) return size;
    if (size > 32) continue;
    throw make_error(ErrorCode::unsupported,
                     "its shape {} is not made of blocks of 32 or more. Use fp8, or --keep-float",
                     format_shape(misfit->tensor.shape()))
        .in_tensor(misfit->name);
  }
}

EditableJson float_values(unsigned bits, const char* strategy, bool is_dynamic) {
  return {{"num_bits", bits},
          {"type", "float"},
          {"strategy", strategy},
          {"symmetric", true},
          {"dynamic", is_dynamic}};
}

EditableJson compressed_tensors_settings(const char* format, const EditableJson& quantized,
                                         const Modules& float_modules) {
  EditableJson group{{"targets", EditableJson::array({"Linear"})}, {"format", format}};
  group.update(quantized);
  return {{"quant_method", "compressed-tensors"},
          {"format", format},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", std::move(group)}}},
          {"ignore", float_modules}};
}

Encoder start_fp8(std::span<const NamedTensor> /*weights*/, const Modules& float_modules) {
  const auto encode = [](const NamedTensor& weight, const Tally& tally) {
    const Tensor& values = weight.tensor;
    const Fp8Weight encoded(weight.name, values, 1, values.shape()[1], loaded_dtype(values));
    return std::vector<NamedTensor>{{".weight", encoded.codes(tally)},
                                    {".weight_scale", encoded.scales()}};
  };
  return {encode,
          compressed_tensors_settings("float-quantized",
                                      {{"weights", float_values(8, "channel", false)},
                                       {"input_activations", float_values(8, "token", true)}},
                                      float_modules)};
}

Encoder start_fp8_block(std::span<const NamedTensor> weights, const Modules& float_modules) {
  const std::uint64_t block = block_size_for(weights);
  const auto encode = [block](const NamedTensor& weight, const Tally& tally) {
    const Fp8Weight encoded(weight.name, weight.tensor, block, block, DType::f32);
    return std::vector<NamedTensor>{{".weight", encoded.codes(tally)},
                                    {".weight_scale_inv", encoded.scales()}};
  };
  return {encode,
          {{"quant_method", "fp8"},
           {"fmt", "e4m3"},
           {"activation_scheme", "dynamic"},
           {"weight_block_size", EditableJson::array({block, block})},
           {"modules_to_not_convert", float_modules},
           {"ignored_layers", float_modules}}};
}

Encoder start_mxfp4(std::span<const NamedTensor> /*weights*/, const Modules& float_modules) {
  constexpr std::uint64_t group = 32;
  const auto encode = [](const NamedTensor& weight, const Tally& tally) {
    check_groups(weight.tensor, weight.tensor.shape()[1], group);
    return encode_mxfp4(weight.tensor, tally);
  };
  EditableJson values = float_values(4, "group", false);
  values["group_size"] = group;
  values["scale_dtype"] = "torch.uint8";
  return {encode, compressed_tensors_settings("mxfp4-pack-quantized",
                                              {{"weights", std::move(values)}}, float_modules)};
}

Encoder start_nf4(std::span<const NamedTensor> weights, const Modules& float_modules) {
  const auto encode = [](const NamedTensor& weight, const Tally& tally) {
    check_groups(weight.tensor, weight.tensor.type().elements(), 64);
    return encode_nf4(weight.tensor, tally);
  };
  return {encode,
          {{"quant_method", "bitsandbytes"},
           {"load_in_4bit", true},
           {"load_in_8bit", false},
           {"bnb_4bit_quant_type", "nf4"},
           {"bnb_4bit_use_double_quant", false},
           {"bnb_4bit_quant_storage", "uint8"},
           {"bnb_4bit_compute_dtype", framework_name(loaded_dtype(weights.back().tensor))},
           {"llm_int8_skip_modules", float_modules}}};
}

}  // namespace

constexpr Writer fp8_writer{"fp8", start_fp8};
constexpr Writer fp8_block_writer{"fp8-block", start_fp8_block};
constexpr Writer mxfp4_writer{"mxfp4", start_mxfp4};
constexpr Writer nf4_writer{"nf4", start_nf4, true};

const Writer* find_writer(std::string_view name) {
  for (const Scheme* scheme : schemes) {
    const auto found = std::ranges::find(scheme->writers, name, &Writer::name);
    if (found != scheme->writers.end()) return *found;
  }
  return nullptr;
}

std::vector<std::string_view> writer_names() {
  std::vector<std::string_view> names;
  for (const Scheme* scheme : schemes) {
    for (const Writer* writer : scheme->writers) names.push_back(writer->name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace tensorkeep::quant
