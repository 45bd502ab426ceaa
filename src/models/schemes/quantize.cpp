#include "models/schemes/quantize.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/glob.hpp"
#include "core/base/text.hpp"
#include "models/schemes/encoders.hpp"
#include "models/schemes/linear_weights.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

using quant::Fp8Weight;

constexpr std::string_view fp8_group =
    R"("weights": {"num_bits": 8, "type": "float", "strategy": "channel", "symmetric": true, "dynamic": false},
        "input_activations": {"num_bits": 8, "type": "float", "strategy": "token", "symmetric": true, "dynamic": true})";
constexpr std::string_view mxfp4_group =
    R"("weights": {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32, "symmetric": true, "dynamic": false, "scale_dtype": "torch.uint8"})";

constexpr std::string_view compressed_tensors_config = R"({{
    "quant_method": "compressed-tensors",
    "format": "{0}",
    "quantization_status": "compressed",
    "config_groups": {{
      "group_0": {{
        "targets": ["Linear"],
        "format": "{0}",
        {1}
      }}
    }},
    "ignore": {2}
  }})";

constexpr std::string_view block_config = R"({{
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [{0}, {0}],
    "modules_to_not_convert": {1},
    "ignored_layers": {1}
  }})";

constexpr std::string_view nf4_config = R"({{
    "quant_method": "bitsandbytes",
    "load_in_4bit": true,
    "load_in_8bit": false,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_use_double_quant": false,
    "bnb_4bit_quant_storage": "uint8",
    "bnb_4bit_compute_dtype": "{}",
    "llm_int8_skip_modules": {}
  }})";

/// Loaders work out the block from the shapes, and go wrong if the last one is short.
std::uint64_t block_size_for(const std::vector<const NamedTensor*>& weights) {
  for (std::uint64_t size = 128;; size /= 2) {
    const auto misfit = std::ranges::find_if(weights, [&](const NamedTensor* each) {
      return each->tensor.shape()[0] % size != 0 || each->tensor.shape()[1] % size != 0;
    });
    if (misfit == weights.end()) return size;
    if (size > 32) continue;
    throw make_error(ErrorCode::unsupported,
                     "its shape {} is not made of blocks of 32 or more. Use fp8, or --keep-float",
                     format_shape((*misfit)->tensor.shape()))
        .in_tensor((*misfit)->name);
  }
}

class Quantizer {
 public:
  Quantizer(std::string_view scheme, std::string_view model_type,
            const std::vector<const NamedTensor*>& chosen)
      : scheme_(scheme),
        model_type_(model_type),
        block_(scheme == "fp8-block" ? block_size_for(chosen) : 0) {}

  void add(const NamedTensor& entry, Quantization& result) {
    const bool is_transposed = has_inputs_first(model_type_, entry.name);
    if (is_transposed && scheme_ != "nf4")
      fail(ErrorCode::unsupported, "no loader takes {} in GPT-2's Conv1D layers. Use nf4, or GGUF",
           scheme_);
    if (!is_wide_float(entry.tensor.dtype()) && !is_float8(entry.tensor.dtype()))
      fail(ErrorCode::unsupported, "it is {}, and only floats can be quantized",
           dtype_name(entry.tensor.dtype()));
    EncodedWeight& weight =
        result.weights.emplace_back(EncodedWeight{entry.name, label(), entry.tensor.shape()});
    const std::string module(split_module(entry.name).first);
    for (auto& [suffix, part] :
         encode(entry.name, is_transposed ? transpose(entry.tensor) : entry.tensor, weight.tally)) {
      weight.bytes += part.bytes();
      result.checkpoint.tensors.add(module + suffix, std::move(part));
    }
    dtype_ = entry.tensor.dtype();
  }

  void finish(const std::set<std::string>& left_in_float, Quantization& result) {
    const std::string modules = fmt::format("[{}]", fmt::join(left_in_float, ", "));
    if (scheme_ == "nf4") {
      result.config = fmt::format(nf4_config,
                                  dtype_ == DType::f16    ? "float16"
                                  : dtype_ == DType::bf16 ? "bfloat16"
                                                          : "float32",
                                  modules);
    } else if (scheme_ == "fp8-block") {
      result.config = fmt::format(block_config, block_, modules);
    } else {
      const bool is_fp8 = scheme_ == "fp8";
      result.config = fmt::format(compressed_tensors_config,
                                  is_fp8 ? "float-quantized" : "mxfp4-pack-quantized",
                                  is_fp8 ? fp8_group : mxfp4_group, modules);
    }
  }

 private:
  std::string label() const {
    if (block_ > 0) return fmt::format("FP8 {0}x{0} blocks", block_);
    return scheme_ == "fp8" ? "FP8 per channel" : scheme_ == "nf4" ? "NF4" : "MXFP4";
  }

  std::vector<NamedTensor> encode(const std::string& name, const Tensor& weight,
                                  const quant::Tally& tally) {
    const Shape& shape = weight.shape();
    if (scheme_ == "nf4" || scheme_ == "mxfp4") {
      const bool is_nf4 = scheme_ == "nf4";
      if (is_nf4 ? weight.type().elements() % 64 != 0 : shape[1] % 32 != 0) {
        fail(ErrorCode::unsupported,
             "its shape {} is not made of groups of {}. Use fp8, or --keep-float",
             format_shape(shape), is_nf4 ? 64 : 32);
      }
      return is_nf4 ? quant::encode_nf4(weight, tally) : quant::encode_mxfp4(weight, tally);
    }
    // compressed-tensors loads scales in the model's dtype.
    const DType narrow = dtype_bits(weight.dtype()) == 16 ? weight.dtype() : DType::f32;
    const Fp8Weight encoded = block_ > 0 ? Fp8Weight(name, weight, block_, block_, DType::f32)
                                         : Fp8Weight(name, weight, 1, shape[1], narrow);
    return {{".weight", encoded.codes(tally)},
            {block_ > 0 ? ".weight_scale_inv" : ".weight_scale", encoded.scales()}};
  }

  std::string_view scheme_;
  std::string_view model_type_;
  std::uint64_t block_;
  DType dtype_ = DType::f32;
};

}  // namespace

Quantization quantize(const Checkpoint& model, std::string_view scheme, std::string_view model_type,
                      const std::vector<std::string>& keep_float) {
  check_linear_layers_known(model_type);
  const auto is_chosen = [&](const NamedTensor& entry) {
    return is_linear_weight(entry) && !is_any_glob_match(keep_float, entry.name);
  };
  std::vector<const NamedTensor*> chosen;
  for (const NamedTensor& entry : model.tensors) {
    if (is_chosen(entry)) chosen.push_back(&entry);
  }
  if (chosen.empty())
    fail(ErrorCode::not_found, "it has no linear layer to quantize. `inspect` shows what it holds");

  Quantizer quantizer(scheme, model_type, chosen);
  Quantization result{{.metadata = model.metadata, .skipped = model.skipped}};
  // A tied head is not among the tensors.
  std::set<std::string> left_in_float{json_string("lm_head")};
  for (const NamedTensor& entry : model.tensors) {
    if (is_chosen(entry)) {
      with_tensor(entry.name, [&] { quantizer.add(entry, result); });
      continue;
    }
    result.checkpoint.tensors.add(entry.name, finite_only(entry.tensor));
    if (entry.name.ends_with(".weight") && entry.tensor.shape().size() == 2)
      left_in_float.insert(json_string(split_module(entry.name).first));
  }
  quantizer.finish(left_in_float, result);
  return result;
}

}  // namespace tensorkeep
