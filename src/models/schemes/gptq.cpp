#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"
#include "tensorkeep/transform.hpp"

// GPTQ and AWQ, whose tensors have the inputs first.
namespace tensorkeep::quant {
namespace {

using Order = Codes::Order;

const Shape& matrix_shape(const Tensor& tensor) {
  if (tensor.shape().size() == 2 && tensor.bytes() > 0) return tensor.shape();
  fail(ErrorCode::unsupported,
       "one of its tensors has the shape {}, and only matrices are supported",
       format_shape(tensor.shape()));
}

/// Takes the scales, and the zeros, which are packed along the outputs.
Scaling take_scaling(WeightBuilder& builder, std::uint64_t group_size, Order order, unsigned bits,
                     bool is_one_less) {
  const Shape block{1, group_size};
  if (is_one_less) builder.depend_on("zeros less one");
  const Tensor scales = transpose(builder.take(".scales", crossed(block_axes(block))));
  const Tensor zeros = builder.take(".qzeros", packed(crossed(block_axes(block)), 0, bits));
  matrix_shape(zeros);
  return {
      scales, block,
      packed_tensor(
          {DType::f32, scales.shape()},
          {.words = transpose(zeros), .order = order, .bits = bits, .is_one_less = is_one_less})};
}

/// Whether `dynamic` turns act-order off for some modules.
bool has_modules_in_order(const JsonDocument& json, Json values) {
  const auto dynamic = JsonDocument::find(values, "dynamic");
  if (!dynamic) return false;
  bool is_off = false;
  for (const auto entry : json.object(*dynamic, "dynamic"))
    is_off |= !json.flag_or(entry.value, "desc_act", true);
  return is_off;
}

std::optional<QuantizedWeight> recognise_gptq(const Settings& settings, const TensorMap& tensors,
                                              const NamedTensor& entry) {
  const auto [module, leaf] = split_module(entry.name);
  if (leaf != "qweight") return std::nullopt;
  const JsonDocument& json = *settings.json;
  const Json values = *settings.values;
  const std::string format = json.flag_or(values, "is_marlin_format", false)
                                 ? "marlin"
                                 : lower_case(json.text_or(values, "checkpoint_format",
                                                           json.text_or(values, "format", "gptq")));
  if ((format != "gptq" && format != "gptq_v2") || entry.tensor.dtype() != DType::i32) {
    fail(ErrorCode::unsupported,
         "it is GPTQ in the format {}, packed in {}. Only gptq and gptq_v2, in I32, are supported",
         quote(format), dtype_name(entry.tensor.dtype()));
  }
  WeightBuilder builder(tensors, module);
  const Shape& words = matrix_shape(entry.tensor);
  const std::uint64_t groups = matrix_shape(builder.need(".scales"))[0];
  // With `dynamic`, a module may have settings of its own, which its shapes give away.
  const bool is_dynamic = JsonDocument::find(values, "dynamic").has_value();
  const std::uint64_t width = is_dynamic ? matrix_shape(builder.need(".qzeros"))[1] * 32 / words[1]
                                         : json.count(json.field(values, "bits"), "bits");
  if (width != 2 && width != 3 && width != 4 && width != 8)
    fail(ErrorCode::unsupported, "it is GPTQ with {} bits, and only 2, 3, 4 and 8 are supported",
         width);
  const auto bits = static_cast<unsigned>(width);
  const Tensor* indices = builder.find(".g_idx");
  const Shape shape{words[1],
                    indices != nullptr ? indices->type().elements() : words[0] * 32 / bits};
  std::uint64_t group_size = group_size_of(json.number_or(values, "group_size", -1));
  if (is_dynamic && divide_up(shape[1], group_size) != groups)
    group_size = std::max<std::uint64_t>(1, shape[1] / groups);
  const bool is_reordered = json.flag_or(values, "desc_act", false) && groups > 1;
  if (is_reordered && !has_modules_in_order(json, values)) builder.need(".g_idx");

  const Tensor codes =
      transpose(builder.take(".qweight", packed(crossed(block_axes({1, 1})), 1, bits)));
  Scaling scaling = take_scaling(builder, group_size, Order::down_columns, bits, format == "gptq");
  scaling.groups = builder.take_groups(".g_idx", group_size);
  const TensorType type{scaling.scales.dtype(), shape};
  return builder.finish(std::string(module) + ".weight",
                        fmt::format("GPTQ {}-bit{}", bits, is_reordered ? " act-order" : ""), type,
                        {codes, Order::along_rows, bits}, std::move(scaling));
}

std::optional<QuantizedWeight> recognise_awq(const Settings& settings, const TensorMap& tensors,
                                             const NamedTensor& entry) {
  const auto [module, leaf] = split_module(entry.name);
  if (leaf != "qweight") return std::nullopt;
  const JsonDocument& json = *settings.json;
  const Json values = *settings.values;
  const std::string version =
      lower_case(json.text_or(values, "version", json.text_or(values, "format", "gemm")));
  const std::string backend = lower_case(json.text_or(values, "backend"));
  const std::uint64_t bits = json.count_or(values, "bits", json.count_or(values, "w_bit", 4));
  if (version != "gemm" || backend == "llm-awq" || bits != 4) {
    fail(ErrorCode::unsupported,
         "it is AWQ with {} bits in the layout {}, and only 4 bits in GEMM's are supported", bits,
         quote(backend == "llm-awq" ? backend : version));
  }
  WeightBuilder builder(tensors, module);
  const Shape& words = matrix_shape(entry.tensor);
  matrix_shape(builder.need(".scales"));
  const std::uint64_t group_size = group_size_of(
      json.number_or(values, "group_size", json.number_or(values, "q_group_size", 128)));
  const Tensor codes =
      transpose(builder.take(".qweight", packed(crossed(block_axes({1, 1})), 0, 4)));
  Scaling scaling = take_scaling(builder, group_size, Order::down_columns_interleaved, 4, false);
  const TensorType type{scaling.scales.dtype(), {words[1] * 8, words[0]}};
  return builder.finish(std::string(module) + ".weight", "AWQ 4-bit", type,
                        {codes, Order::down_columns_interleaved, 4}, std::move(scaling));
}

// How it was calibrated, which kernels run it, and which modules it covers.
constexpr Words calibration_keys =
    "sym lm_head meta damp_percent damp_auto_increment static_groups true_sequential "
    "act_group_aware model_name_or_path model_file_base_name pack_impl tokenizer dataset "
    "use_cuda_fp16 model_seqlen batch_size pad_token_id disable_exllama use_exllama exllama_config "
    "max_input_length cache_block_outputs block_name_to_quantize module_name_preceding_first_block "
    "modules_in_block_to_quantize mse gptaq foem hessian fallback failsafe v2 v2_alpha "
    "mock_quantization smooth smoother preprocessors device offload_to_disk offload_to_disk_path "
    "activation scale_dtype do_fuse fuse_max_seq_len modules_to_fuse";
constexpr Words layout_keys = "bits group_size desc_act pack_dtype";

void check_modules(const Settings& settings, std::string_view scheme) {
  const auto dynamic = JsonDocument::find(*settings.values, "dynamic");
  if (!dynamic) return;
  for (const auto entry : settings.json->object(*dynamic, "dynamic"))
    check_keys(entry.value, {layout_keys, calibration_keys}, scheme);
}

void check_gptq(const Settings& settings) {
  check_keys(
      *settings.values,
      {module_keys, layout_keys, calibration_keys, auto_round_keys,
       "method=gptq checkpoint_format format is_marlin_format dynamic backend data_type=int"},
      "GPTQ");
  check_modules(settings, "GPTQ");
  const JsonDocument& json = *settings.json;
  const std::string format = lower_case(json.text_or(*settings.values, "format"));
  if (!format.empty() &&
      format != lower_case(json.text_or(*settings.values, "checkpoint_format", format))) {
    fail(ErrorCode::unsupported,
         "the config's format and checkpoint_format differ, and loaders disagree on which of them "
         "counts. Remove the wrong one");
  }
}

void check_awq(const Settings& settings) {
  constexpr Words own_keys =
      "method=awq w_bit q_group_size version format checkpoint_format=gemm backend zero_point "
      "dynamic data_type=int";
  check_keys(*settings.values,
             {module_keys, layout_keys, calibration_keys, auto_round_keys, own_keys}, "AWQ");
  check_modules(settings, "AWQ");
}

}  // namespace

constexpr Scheme gptq_scheme{"gptq", recognise_gptq, check_gptq};
constexpr Scheme awq_scheme{"awq", recognise_awq, check_awq};

}  // namespace tensorkeep::quant
