#include "formats/onnx/scales.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::onnx {
namespace {

// The numbers of fields in onnx.proto.
constexpr std::uint32_t inputs_field = 1, outputs_field = 2;

bool takes_quantized_weights(std::string_view operation) {
  constexpr auto marks =
      std::to_array<std::string_view>({"DequantizeLinear", "QLinear", "QGemm", "QAttention", "QMoE",
                                       "Integer", "NBits", "Bnb4", "Quantized", "DynamicQuantize"});
  return std::ranges::any_of(
      marks, [&](std::string_view mark) { return operation.find(mark) != std::string_view::npos; });
}

bool takes_scales(std::string_view operation) {
  return takes_quantized_weights(operation) || operation == "QuantizeLinear" ||
         operation == "QEmbedLayerNormalization" || operation.starts_with("QOrdered") ||
         operation.ends_with("uantizeWithOrder");
}

/// Whether this input of such an operator is a bias, or the values themselves.
bool is_plain_input(std::string_view operation, std::size_t position) {
  constexpr auto biases = std::to_array<std::pair<std::string_view, std::size_t>>({
      {"DynamicQuantizeLSTM", 3},
      {"DynamicQuantizeMatMul", 4},
      {"MatMulIntegerToFloat", 6},
      {"MatMulNBits", 5},
      {"QAttention", 2},
      {"QMoE", 4},
      {"QMoE", 7},
      {"QMoE", 10},
  });
  if (position == 0) return operation != "QLinearConcat";
  return std::ranges::find(biases, std::pair(operation, position)) != biases.end();
}

std::optional<NamedTensor> entry_named(const TensorMap& tensors, const std::string& name) {
  const Tensor* tensor = tensors.find(name);
  return tensor == nullptr ? std::nullopt : std::optional<NamedTensor>({name, *tensor});
}

}  // namespace

std::optional<NamedTensor> ScaleMarker::stored(const std::string& value) const {
  const auto copy = copies_.find(value);
  std::string name = copy == copies_.end() ? tensors_.added_as(value) : copy->second;
  // The reader has not seen a Constant that is a plain number or a list.
  return entry_named(out_.checkpoint().tensors, name.empty() ? value : name);
}

void ScaleMarker::visit(const std::string& prefix, const std::string& operation,
                        const Message& node) {
  if (auto& fault = out_.checkpoint().quantization_fault;
      !fault && takes_quantized_weights(operation)) {
    fault = make_error(ErrorCode::unsupported,
                       "its scales are applied by operators such as {}, which are not run. Take "
                       "its tensors as they are stored, or get the float model",
                       quote(operation));
  }
  const bool is_copy = operation == "Identity" || operation == "Cast";
  if (!is_copy && !takes_scales(operation)) return;
  Inputs inputs = node.texts(inputs_field);
  for (std::string& input : inputs) {
    if (!input.empty()) input.insert(0, prefix);
  }
  if (is_copy) {
    const std::vector<std::string> outputs = node.texts(outputs_field);
    if (inputs.empty() || outputs.empty()) return;
    if (const auto source = stored(inputs.front()))
      copies_[prefix + outputs.front()] = source->name;
    return;
  }
  mark_scales(operation, inputs);
  if (const WeightOperator* known = weight_operator(operation)) mark_weight(*known, inputs, node);
  if (operation == "MatMulInteger" && inputs.size() > 1) {
    if (const auto codes = stored(inputs[1])) multiplied_.insert(codes->name);
  }
}

void ScaleMarker::mark_scales(std::string_view operation, const Inputs& inputs) {
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const auto input = stored(inputs[at]);
    if (input && is_wide_float(input->tensor.dtype()) && !is_plain_input(operation, at))
      out_.add_scale(input->name);
  }
}

void ScaleMarker::mark_weight(const WeightOperator& known, const Inputs& inputs,
                              const Message& node) {
  bool has_computed_part = false;
  const auto input = [&](std::optional<std::size_t> at) -> std::optional<NamedTensor> {
    if (!at || *at >= inputs.size() || inputs[*at].empty()) return std::nullopt;
    auto found = stored(inputs[*at]);
    has_computed_part |= !found;
    return found;
  };
  const auto codes = input(known.codes);
  const auto scale = input(known.scale);
  if (!codes || !scale) return;
  const Operands given{*codes, *scale, input(known.zero), input(known.groups)};
  const Shape shape = known.shape(given, node);
  WeightLayout* layout = layout_for(given, shape);
  if (layout == nullptr) return;
  if (layout->shape() != shape) return layout->refuse("operators read it in different shapes");
  if (has_computed_part && scale->tensor.type().elements() != 1)
    return layout->refuse("the graph computes its zero points or groups");
  known.describe(given, node, *layout);
}

/// ONNX Runtime's quantizer applies some scales by a plain Mul, so only their names tell.
void ScaleMarker::mark_by_name() {
  constexpr std::string_view ending = "_quantized";
  const TensorMap& tensors = out_.checkpoint().tensors;
  for (const NamedTensor& codes : tensors) {
    if (lower_case(codes.name).find("scale") != std::string::npos) out_.add_scale(codes.name);
    const std::size_t at = codes.name.rfind(ending);
    if (at == std::string::npos || positions_.contains(codes.name)) continue;
    const auto sibling = [&](const char* role) {
      return entry_named(tensors, std::string(codes.name).replace(at, ending.size(), role));
    };
    const auto scale = sibling("_scale");
    if (!scale) continue;
    const Operands given{codes, *scale, sibling("_zero_point")};
    WeightLayout* layout = layout_for(given, codes.tensor.shape());
    if (layout == nullptr) continue;
    if (scale->tensor.type().elements() != 1 && !multiplied_.contains(codes.name))
      layout->refuse("no operator says along which axis its scales lie");
    describe_along(given, codes.tensor.shape().size() - 1, *layout);
  }
}

WeightLayout* ScaleMarker::layout_for(const Operands& given, const Shape& shape) {
  const DType dtype = given.scale.tensor.dtype();
  if (!is_wide_float(dtype) || is_wide_float(given.codes.tensor.dtype())) return nullptr;
  const auto [position, is_new] = positions_.emplace(given.codes.name, found_.size());
  if (is_new) found_.push_back({{given.codes.name}, dtype, WeightLayout(shape)});
  Found& weight = found_[position->second];
  weight.parts.push_back(given.scale.name);
  for (const auto& part : {given.zero, given.groups}) {
    if (part) weight.parts.push_back(part->name);
  }
  return &weight.layout;
}

void ScaleMarker::finish() {
  if (out_.checkpoint().quantization_fault) mark_by_name();
  for (Found& weight : found_) {
    std::set<std::string> listed;
    std::erase_if(weight.parts, [&](const auto& part) { return !listed.insert(part).second; });
    TensorType type{weight.dtype, weight.layout.shape()};
    out_.add_quantized(
        "ONNX codes", std::move(weight.parts), std::move(type),
        [](DType /*dtype*/) -> Tensor {
          fail(ErrorCode::unsupported, "it can only be taken as it is stored");
        },
        std::move(weight.layout));
  }
}

}  // namespace tensorkeep::onnx
