#include "models/schemes/writers.hpp"

#include <map>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/kernels/codes_float.hpp"
#include "core/tensor/text_tensor.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep::quant {
namespace {

/// Loaders want scales, and compute, in the model's dtype.
DType loaded_dtype(const Tensor& weight) {
  return dtype_bits(weight.dtype()) == 16 ? weight.dtype() : DType::f32;
}

void check_groups(const Tensor& weight, std::uint64_t values, std::uint64_t size) {
  if (values % size == 0) return;
  fail(ErrorCode::unsupported, "its shape {} is not made of groups of {}. Use fp8, or --keep-float",
       format_shape(weight.shape()), size);
}

/// `mark` tells the loader which entries are regular expressions.
EditableJson names_and_patterns(const FloatModules& floats, const std::string& mark = "") {
  EditableJson all = floats.names;
  for (const std::string& pattern : floats.patterns) all.push_back(mark + pattern);
  return all;
}

EditableJson float_values(unsigned bits, const char* strategy, bool is_dynamic) {
  return {{"num_bits", bits},
          {"type", "float"},
          {"strategy", strategy},
          {"symmetric", true},
          {"dynamic", is_dynamic}};
}

EditableJson compressed_tensors_settings(const char* format, const EditableJson& quantized,
                                         const FloatModules& floats) {
  EditableJson group{{"targets", EditableJson::array({"Linear"})}, {"format", format}};
  group.update(quantized);
  return {{"quant_method", "compressed-tensors"},
          {"format", format},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", std::move(group)}}},
          {"ignore", names_and_patterns(floats, "re:")}};
}

Encoder start_fp8(std::span<const Matrix> /*weights*/, const FloatModules& floats) {
  const auto encode = [](const Matrix& weight, const Tally& tally) {
    const Tensor& values = weight.tensor;
    const Fp8Weight encoded(weight.name, values, 1, values.shape()[1], loaded_dtype(values));
    return std::vector<NamedTensor>{{".weight", encoded.codes(tally)},
                                    {".weight_scale", encoded.scales()}};
  };
  return {encode,
          compressed_tensors_settings("float-quantized",
                                      {{"weights", float_values(8, "channel", false)},
                                       {"input_activations", float_values(8, "token", true)}},
                                      floats)};
}

/// The largest block that leaves at most `misfits_allowed` values for each value that it fits.
std::uint64_t largest_block(std::span<const Matrix> weights, double misfits_allowed) {
  for (std::uint64_t size = 128;; size /= 2) {
    double fitting = 0;
    double others = 0;
    const Matrix* misfit = nullptr;
    for (const Matrix& each : weights) {
      const bool fits = each.tensor.shape()[0] % size == 0 && each.tensor.shape()[1] % size == 0;
      (fits ? fitting : others) += static_cast<double>(each.tensor.type().elements());
      if (!fits && misfit == nullptr) misfit = &each;
    }
    if (misfit == nullptr || others <= fitting * misfits_allowed) return size;
    if (size > 32) continue;
    throw make_error(ErrorCode::unsupported,
                     "its shape {} is not made of blocks of 32 or more. Use fp8, or --keep-float",
                     format_shape(misfit->tensor.shape()))
        .in_tensor(misfit->name);
  }
}

Encoder start_fp8_block(std::span<const Matrix> weights, const FloatModules& floats) {
  const std::uint64_t block = largest_block(weights, 0);
  const auto encode = [block](const Matrix& weight, const Tally& tally) {
    const Fp8Weight encoded(weight.name, weight.tensor, block, block, DType::f32);
    return std::vector<NamedTensor>{{".weight", encoded.codes(tally)},
                                    {".weight_scale_inv", encoded.scales()}};
  };
  return {encode,
          {{"quant_method", "fp8"},
           {"fmt", "e4m3"},
           {"activation_scheme", "dynamic"},
           {"weight_block_size", EditableJson::array({block, block})},
           {"modules_to_not_convert", names_and_patterns(floats)},
           {"ignored_layers", floats.names}}};
}

Encoder start_mxfp4(std::span<const Matrix> /*weights*/, const FloatModules& floats) {
  constexpr std::uint64_t group = 32;
  const auto encode = [](const Matrix& weight, const Tally& tally) {
    check_groups(weight.tensor, weight.tensor.shape()[1], group);
    return encode_mxfp4(weight.tensor, tally);
  };
  EditableJson values = float_values(4, "group", false);
  values["group_size"] = group;
  values["scale_dtype"] = "torch.uint8";
  return {encode, compressed_tensors_settings("mxfp4-pack-quantized",
                                              {{"weights", std::move(values)}}, floats)};
}

/// As OpenAI publishes gpt-oss: each tensor has all the experts of a layer.
Encoder start_gpt_oss(std::span<const Matrix> /*weights*/, const FloatModules& floats) {
  constexpr std::uint64_t group = 32;
  const auto encode = [](const Matrix& weight, const Tally& tally) {
    const Shape& shape = weight.tensor.shape();
    check_groups(weight.tensor, shape[2], group);
    const std::vector<NamedTensor> rows = encode_mxfp4(
        reinterpret(weight.tensor, {weight.tensor.dtype(), {shape[0] * shape[1], shape[2]}}),
        tally);
    const std::string own = "." + std::string(split_module(weight.name).second);
    const Shape grid{shape[0], shape[1], shape[2] / group};
    return std::vector<NamedTensor>{
        {own + "_blocks",
         reinterpret(rows[0].tensor, {DType::u8, {grid[0], grid[1], grid[2], group / 2}})},
        {own + "_scales", reinterpret(rows[1].tensor, {DType::u8, grid})}};
  };
  return {encode,
          {{"quant_method", "mxfp4"}, {"modules_to_not_convert", names_and_patterns(floats)}}};
}

/// A server that joins weights keeps only one of their global scales.
Encoder start_nvfp4(std::span<const Matrix> weights, const FloatModules& floats) {
  const auto group_of = [](const Matrix& weight) {
    return std::pair(weight.fused_group, weight.fused_group.empty() ? weight.name : "");
  };
  using Group = std::pair<std::string, std::string>;
  std::map<Group, std::vector<NamedTensor>> groups;
  for (const Matrix& weight : weights)
    groups[group_of(weight)].push_back({weight.name, weight.tensor});
  std::map<Group, Tensor> global_scales;
  for (const auto& [group, members] : groups)
    global_scales.emplace(group, nvfp4_global_scale(members));

  const auto encode = [group_of, scales = std::move(global_scales)](const Matrix& weight,
                                                                    const Tally& tally) {
    check_groups(weight.tensor, weight.tensor.shape()[1], nvfp4_block);
    return encode_nvfp4(weight.tensor, scales.at(group_of(weight)), tally);
  };
  EditableJson values = float_values(4, "tensor_group", false);
  values["group_size"] = nvfp4_block;
  values["scale_dtype"] = "torch.float8_e4m3fn";
  return {encode, compressed_tensors_settings("nvfp4-pack-quantized",
                                              {{"weights", std::move(values)}}, floats)};
}

Encoder start_fp8_comfy(std::span<const Matrix> /*weights*/, const FloatModules& /*floats*/) {
  const auto encode = [](const Matrix& weight, const Tally& tally) {
    const Shape& shape = weight.tensor.shape();
    const Fp8Weight encoded(weight.name, weight.tensor, shape[0], shape[1], DType::f32);
    return std::vector<NamedTensor>{
        {".weight", encoded.codes(tally)},
        {".weight_scale", reinterpret(encoded.scales(), {DType::f32, {}})},
        {std::string(".") + layer_mark, text_tensor(R"({"format": "float8_e4m3fn"})")}};
  };
  return {encode, nullptr};
}

Encoder start_nf4(std::span<const Matrix> weights, const FloatModules& floats) {
  const auto encode = [](const Matrix& weight, const Tally& tally) {
    check_groups(weight.tensor, weight.tensor.type().elements(), nf4_block);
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
           {"llm_int8_skip_modules", names_and_patterns(floats)}}};
}

}  // namespace

constexpr Writer fp8_writer{"fp8", start_fp8, Loader::compressed_tensors};
constexpr Writer fp8_block_writer{"fp8-block", start_fp8_block, Loader::fp8};
constexpr Writer fp8_comfy_writer{"fp8-comfy", start_fp8_comfy, Loader::comfyui};
constexpr Writer mxfp4_writer{"mxfp4", start_mxfp4, Loader::compressed_tensors};
constexpr Writer nvfp4_writer{"nvfp4", start_nvfp4, Loader::compressed_tensors};
constexpr Writer nf4_writer{"nf4", start_nf4, Loader::bitsandbytes};
constexpr Writer gpt_oss_writer{"mxfp4", start_gpt_oss, Loader::gpt_oss};

// Loaders work out the block from the shapes, and go wrong if the last one is short.
std::uint64_t fp8_block_size(std::span<const Matrix> weights) {
  return largest_block(weights, 0.05);
}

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
