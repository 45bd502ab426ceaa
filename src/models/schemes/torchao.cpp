#include "formats/torch/torchao.hpp"

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"

// torchao's safetensors: `fc.weight` is stored as `fc._weight_qdata`, `fc._weight_scale` and so on,
// and the metadata has its class and its other attributes as JSON, under its own name.
namespace tensorkeep::quant {
namespace {

constexpr const char* torchao_names_key = "tensor_names";

/// The name of the dtype in an attribute such as {"_type": "torch.dtype", "_data": "bfloat16"}.
std::string_view dtype_in(const JsonDocument& json, Json attributes, std::string_view key) {
  for (const auto [stored, value] : json.object(attributes, "_data")) {
    if (torch::attribute_name(stored) == key && value.is_object())
      return json.text_or(value, "_data");
  }
  return "";
}

torch::Subclass subclass_in(const JsonDocument& json, Json attributes) {
  torch::Subclass tensor{std::string(json.text_or(json.root(), "_type"))};
  torch::check_subclass(tensor.kind);
  for (const auto [stored, value] : json.object(attributes, "_data")) {
    if (value.is_null()) continue;
    const std::string key = torch::attribute_name(stored);
    Shape& numbers = tensor.settings[key];
    if (value.is_bool()) numbers = {json.flag(value, key) ? 1U : 0U};
    if (value.is_uint64()) numbers = {json.count(value, key)};
    if (value.is_array() && (key == "block_size" || key == "shape"))
      numbers = json.shape(value, key);
    if (key == "shape") tensor.shape = numbers;
    if (key == "elem_dtype")
      numbers = {dtype_in(json, attributes, key) == "float4_e2m1fn_x2" ? 4U : 0U};
  }
  return tensor;
}

std::optional<QuantizedWeight> recognise_torchao(const Settings& settings, const TensorMap& tensors,
                                                 const NamedTensor& entry) {
  constexpr std::string_view ending = "_qdata";
  const auto [module, leaf] = split_module(entry.name);
  if (leaf.size() <= ending.size() + 1 || !leaf.starts_with('_') || !leaf.ends_with(ending))
    return std::nullopt;
  const std::string stem = entry.name.substr(0, entry.name.size() - ending.size());
  const std::string name = std::string(stem).erase(entry.name.size() - leaf.size(), 1);
  if (settings.metadata == nullptr || !settings.metadata->contains(name)) {
    fail(ErrorCode::not_found,
         "it seems to hold torchao's codes, and the file's metadata does not describe {}. Start "
         "from the files that torchao wrote",
         quote(name));
  }
  const JsonDocument json(settings.metadata->at(name), "torchao's metadata", ErrorCode::corrupt);
  const Json attributes = json.field(json.root(), "_data");
  torch::Subclass tensor = subclass_in(json, attributes);
  WeightBuilder builder(tensors, stem);
  tensor.tensors.emplace("qdata", builder.take(ending));
  for (const Json part : json.array(json.field(json.root(), "_tensor_data_names"), "its parts")) {
    const std::string role(json.text(part, "a part"));
    if (!tensor.tensors.contains(role)) tensor.tensors.emplace(role, builder.take("_" + role));
  }
  builder.depend_on(settings.metadata->at(name));
  builder.adjust([](std::size_t, std::vector<PartSplit>&) {
    fail(ErrorCode::unsupported, "torchao's weights cannot be cut as stored. Dequantize the model");
  });

  const torch::DecodeFloats decode = torch::subclass_decoder(tensor);
  std::string_view recorded = dtype_in(json, attributes, "dtype");
  if (recorded.empty()) recorded = dtype_in(json, attributes, "orig_dtype");
  const DType dtype =
      recorded.empty() ? tensor.tensors.at("scale").dtype() : dtype_called(recorded);
  return builder.finish(name, "torchao " + tensor.kind, {dtype, decode(DType::f32).shape()},
                        decode);
}

// Each weight describes itself, whatever these say.
void check_torchao(const Settings& settings) {
  check_keys(*settings.values,
             {module_keys,
              "quant_type quant_type_kwargs include_input_output_embeddings "
              "untie_embedding_weights"},
             "torchao");
}

}  // namespace

void remove_torchao_metadata(Metadata& metadata) {
  if (!metadata.contains(torchao_names_key)) return;
  const auto describes_tensor = [](const auto& pair) {
    return pair.second.starts_with("{\"_type\":");
  };
  if (std::erase_if(metadata, describes_tensor) > 0) metadata.erase(torchao_names_key);
}

constexpr Scheme torchao_scheme{
    "torchao", recognise_torchao, check_torchao,
    "_weight_scale _weight_zero_point _weight_per_tensor_scale _weight_act_pre_scale", true};

}  // namespace tensorkeep::quant
