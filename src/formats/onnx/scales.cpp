#include "formats/onnx/scales.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::onnx {
namespace {

// The numbers of fields in onnx.proto.
constexpr std::uint32_t inputs_field = 1, outputs_field = 2, name_field = 3;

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
      {"DynamicQuantizeLSTM", 5},
      {"DynamicQuantizeLSTM", 6},
      {"DynamicQuantizeLSTM", 7},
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

/// Operators also take indices, lengths and masks, which are I32, I64 or BOOL.
bool may_be_codes(DType dtype) {
  return dtype_bits(dtype) <= 16 && !is_wide_float(dtype) && dtype != DType::boolean;
}

/// What ONNX Runtime's quantizer calls the part of `codes` with this role.
std::optional<NamedTensor> named_part(const TensorMap& tensors, std::string codes,
                                      const char* role) {
  constexpr std::string_view ending = "_quantized";
  const std::size_t at = codes.rfind(ending);
  if (at == std::string::npos) return std::nullopt;
  const Tensor* tensor = tensors.find(codes.replace(at, ending.size(), role));
  return tensor == nullptr ? std::nullopt : std::optional<NamedTensor>({codes, *tensor});
}

bool is_single(const NamedTensor& part) { return part.tensor.type().elements() == 1; }

std::optional<DType> declared_output(const Message& node) {
  constexpr auto floats = std::to_array<std::pair<std::uint64_t, DType>>(
      {{1, DType::f32}, {10, DType::f16}, {16, DType::bf16}});
  const std::uint64_t declared = setting(node, "output_dtype", 0);
  for (const auto& [code, dtype] : floats) {
    if (code == declared) return dtype;
  }
  return std::nullopt;
}

float alpha_of(const Message& node) {
  constexpr std::uint32_t attributes = 5, name = 1, real = 2;
  float alpha = 1;
  node.for_each(attributes, [&](const Message& attribute) {
    if (attribute.text(name) == "alpha") alpha = attribute.real(real);
  });
  return alpha;
}

/// ONNX Runtime's quantizer names the node, and the sum before the bias, after the Gemm.
bool was_gemm(const Message& node, std::string_view output) {
  return node.text(name_field).ends_with("_MatMul_quant") ||
         output.ends_with("_MatMul_output_quantized");
}

constexpr const char* computed_cause = "the graph computes its zero points or groups";

}  // namespace

void ScaleMarker::visit(const std::string& prefix, const std::string& operation,
                        const Message& node) {
  has_quantized_operators_ |= takes_quantized_weights(operation);
  const auto names_in = [&](std::uint32_t field) {
    Inputs names{node.texts(field)};
    for (std::string& name : names) {
      if (!name.empty()) name.insert(0, prefix);
    }
    return names;
  };
  const Inputs inputs = names_in(inputs_field);
  const Inputs outputs = names_in(outputs_field);
  mark_inputs(operation, inputs);
  flow_.visit(operation, inputs, outputs);
  follow_integers(operation, inputs, outputs);
  for (const WeightOperator& known : weight_operators(operation, inputs.size()))
    mark_weight(known, inputs, node, !prefix.empty());
  if (operation == "QLinearConv" || operation == "QGemm") mark_bias(operation, inputs, node);
  if (operation == "MatMulInteger" || operation == "ConvInteger")
    note_integers(operation, inputs, outputs.get(0));
  if (operation.find("MatMul") != std::string::npos && was_gemm(node, outputs.get(0))) {
    if (const auto matrix = flow_.stored(inputs.get(operation == "QLinearMatMul" ? 3 : 1)))
      weights_.note_gemm(matrix->name);
  }
}

void ScaleMarker::mark_inputs(std::string_view operation, const Inputs& inputs) {
  if (is_copy(operation)) return;
  const bool has_scales = takes_scales(operation);
  const bool has_axis = operation == "QuantizeLinear" || operation == "DequantizeLinear";
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const auto input = flow_.origin(inputs[at]);
    if (!input) continue;
    const auto& [name, tensor] = input->stored;
    const bool may_scale = has_scales && !input->is_moved && !is_plain_input(operation, at);
    if (may_scale && is_wide_float(tensor.dtype())) out_.add_scale(name);
    const bool is_number =
        is_single(input->stored) && (is_wide_float(tensor.dtype()) || may_be_codes(tensor.dtype()));
    const bool is_scale = may_scale && (has_axis || is_number);
    (is_scale ? used_as_scales_ : used_otherwise_).insert(name);
    if (has_scales && !is_scale && may_be_codes(tensor.dtype())) weights_.require(operation, name);
  }
}

void ScaleMarker::mark_weight(const WeightOperator& known, const Inputs& inputs,
                              const Message& node, bool is_in_function) {
  const auto codes = flow_.origin(inputs.get(known.codes));
  if (!codes) {
    // Activations are computed, but only the caller of a function knows what its inputs are.
    if (known.codes_are != WeightOperator::Codes::elements || is_in_function)
      weights_.refuse(known.name, "", "they are not stored beside it");
    return;
  }
  if (is_wide_float(codes->stored.tensor.dtype())) return;
  weights_.require(known.name, codes->stored.name);
  bool has_computed_part = false;
  const auto input = [&](std::optional<std::size_t> at) {
    auto found = flow_.stored(inputs.get(at));
    has_computed_part |= !found && !inputs.get(at).empty();
    return found;
  };
  const auto scale = input(known.scale);
  if (!scale || codes->is_mixed) return;
  const Operands given{codes->stored, *scale, input(known.zero), input(known.groups),
                       tensors_.is_widened(codes->stored.name)};
  // Only a scale for all values is the same wherever they were moved.
  if (codes->is_moved && (!is_single(*scale) || known.codes_are != WeightOperator::Codes::elements))
    return;
  const Shape shape = weight_shape(known, given, node);
  WeightLayout* layout = weights_.add(given, shape);
  if (layout == nullptr) return;
  if (has_computed_part || layout->shape() != shape) {
    weights_.refuse(known.name, given.codes.name,
                    has_computed_part ? computed_cause : "operators read it in different shapes");
  } else {
    weights_.add_reading(
        known.name, given, [&] { return reading_of(known, given, node); }, declared_output(node));
  }
  if (layout->shape() != shape) return layout->refuse("operators read it in different shapes");
  if (has_computed_part && !is_single(*scale)) return layout->refuse(computed_cause);
  describe(known, given, node, *layout);
}

void ScaleMarker::mark_bias(std::string_view operation, const Inputs& inputs, const Message& node) {
  const bool is_gemm = operation == "QGemm";
  const auto bias = flow_.origin(inputs.get(is_gemm ? 6 : 8));
  if (!bias) return;
  const NamedTensor& codes = bias->stored;
  weights_.require(operation, codes.name);
  const auto input_scale = flow_.stored(inputs.get(1));
  const auto weight_scale = flow_.stored(inputs.get(4));
  if (bias->is_moved || !input_scale || !weight_scale) return;
  WeightLayout* layout = weights_.add_bias(codes, weight_scale->tensor.dtype());
  if (layout == nullptr) return;
  layout->add_codes(codes);
  weights_.add_reading(operation, {codes, *weight_scale}, [&] {
    return bias_reading(codes, *input_scale, *weight_scale, is_gemm ? alpha_of(node) : 1);
  });
}

void ScaleMarker::note_integers(const std::string& operation, const Inputs& inputs,
                                const std::string& output) {
  for (std::size_t at = 0; at < 2; ++at) {
    const auto codes = flow_.origin(inputs.get(at));
    if (!codes || codes->is_mixed) continue;
    const auto zero = flow_.stored(inputs.get(at + 2));
    const bool has_columns = at == 1 && operation == "MatMulInteger" && !codes->is_moved;
    unscaled_.insert_or_assign(output, integer_uses_.size());
    integer_uses_.push_back(
        {operation, *codes, zero, !zero && !inputs.get(at + 2).empty(), has_columns});
  }
}

/// The result of such an operator is cast, and multiplied by the product of two scales.
void ScaleMarker::follow_integers(std::string_view operation, const Inputs& inputs,
                                  const std::vector<std::string>& outputs) {
  // Another branch of the graph may have had these names.
  for (const std::string& output : outputs) {
    unscaled_.erase(output);
    computed_scales_.erase(output);
    factors_.erase(output);
  }
  if (operation == "DynamicQuantizeLinear" && outputs.size() > 1)
    computed_scales_.insert(outputs[1]);
  if (outputs.empty() || !(is_copy(operation) || operation == "Mul")) return;
  for (std::size_t at = 0; at < 2; ++at) {
    const std::string other = inputs.get(1 - at);
    if (const auto use = unscaled_.find(inputs.get(at)); use != unscaled_.end()) {
      if (is_copy(operation)) {
        unscaled_.insert_or_assign(outputs[0], std::size_t{use->second});
      } else if (const auto factor = factors_.find(other); factor != factors_.end()) {
        integer_uses_[use->second].scale = factor->second;
      }
    } else if (computed_scales_.contains(inputs.get(at))) {
      if (auto factor = flow_.stored(other)) factors_.insert_or_assign(outputs[0], *factor);
    }
  }
}

void ScaleMarker::mark_integers(const IntegerUse& use) {
  const NamedTensor& codes = use.codes.stored;
  const auto scale =
      use.scale ? use.scale : named_part(out_.checkpoint().tensors, codes.name, "_scale");
  if (!scale || (use.codes.is_moved && !is_single(*scale))) return;
  const Operands given{codes, *scale, use.zero};
  const Shape& shape = codes.tensor.shape();
  WeightLayout* layout = weights_.add(given, shape);
  if (layout == nullptr) return;
  const Shape block = block_across(shape, shape.size() - 1);
  const char* cause = use.has_computed_zero      ? computed_cause
                      : layout->shape() != shape ? "operators read it in different shapes"
                      : !is_single(*scale) && !use.has_columns
                          ? "no operator says along which axis its scales lie"
                          : nullptr;
  if (cause != nullptr) {
    weights_.refuse(use.operation, codes.name, cause);
    return layout->refuse(cause);
  }
  weights_.add_reading(use.operation, given, [&] { return block_reading(given, block); });
  describe_blocks(given, block, *layout);
}

/// For codes that no known operator takes. They can be cut if they have one scale.
void ScaleMarker::mark_by_name() {
  const TensorMap& tensors = out_.checkpoint().tensors;
  for (const NamedTensor& codes : tensors) {
    if (lower_case(codes.name).find("scale") != std::string::npos) out_.add_scale(codes.name);
    const auto scale = named_part(tensors, codes.name, "_scale");
    if (!scale || weights_.has(codes.name)) continue;
    const Operands given{codes, *scale, named_part(tensors, codes.name, "_zero_point")};
    const Shape& shape = codes.tensor.shape();
    WeightLayout* layout = weights_.add(given, shape);
    if (layout == nullptr) continue;
    if (!is_single(*scale)) layout->refuse("no operator says along which axis its scales lie");
    describe_blocks(given, block_across(shape, shape.size() - 1), *layout);
  }
}

void ScaleMarker::finish() {
  for (const IntegerUse& use : integer_uses_) mark_integers(use);
  if (has_quantized_operators_) mark_by_name();
  std::set<std::string> activation_scales;
  std::ranges::set_difference(used_as_scales_, used_otherwise_,
                              std::inserter(activation_scales, activation_scales.end()));
  weights_.finish(activation_scales);
}

}  // namespace tensorkeep::onnx
