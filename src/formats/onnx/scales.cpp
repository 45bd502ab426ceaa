#include "formats/onnx/scales.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/numbers.hpp"

namespace tensorkeep::onnx {
namespace {

// The numbers of fields in onnx.proto.
constexpr std::uint32_t inputs_field = 1, attributes_field = 5, name_field = 1, integer_field = 3;

/// The places of a weight's parts among an operator's inputs. The zero point follows the scale.
struct Operator {
  std::string_view name;
  std::size_t codes;
  std::size_t scale;
  /// Its codes are packed into bytes, and the attributes N and K give the shape.
  bool is_packed = false;
};

constexpr auto operators = std::to_array<Operator>({
    {"DequantizeLinear", 0, 1},
    {"QLinearConv", 3, 4},
    {"QLinearMatMul", 3, 4},
    {"GatherBlockQuantized", 0, 2},
    {"MatMulNBits", 1, 2, true},
    {"MatMulBnb4", 1, 2, true},
});

bool takes_quantized_weights(std::string_view operation) {
  constexpr auto marks =
      std::to_array<std::string_view>({"DequantizeLinear", "QLinear", "QGemm", "QAttention", "QMoE",
                                       "Integer", "NBits", "Bnb4", "Quantized", "DynamicQuantize"});
  return std::ranges::any_of(
      marks, [&](std::string_view mark) { return operation.find(mark) != std::string_view::npos; });
}

Shape declared_shape(const Message& node) {
  Shape shape(2);
  node.for_each(attributes_field, [&](const Message& attribute) {
    const std::string key = attribute.text(name_field);
    if (key == "N" || key == "K") shape[key == "K" ? 1 : 0] = attribute.integer(integer_field);
  });
  return checked_shape(shape);
}

}  // namespace

void ScaleMarker::visit(const std::string& prefix, const std::string& operation,
                        const Message& node) {
  if (auto& fault = out_.checkpoint().quantization_fault;
      !fault && takes_quantized_weights(operation)) {
    fault = make_error(ErrorCode::unsupported,
                       "its scales are applied by operators such as {}, which are not run. Take "
                       "its tensors as they are stored, or get the float model",
                       quote(operation));
  }
  const auto* known = std::ranges::find(operators, operation, &Operator::name);
  if (known == operators.end()) return;
  const std::vector<std::string> inputs = node.texts(inputs_field);
  const auto input = [&](std::size_t at) {
    return at < inputs.size() ? tensors_.added_as(prefix + inputs[at]) : std::string();
  };
  const std::string codes = input(known->codes);
  if (const Tensor* tensor = out_.checkpoint().tensors.find(codes)) {
    mark(codes, input(known->scale), input(known->scale + 1),
         known->is_packed ? declared_shape(node) : tensor->shape());
  }
}

void ScaleMarker::mark_by_name() {
  if (!out_.checkpoint().quantization_fault) return;
  constexpr std::string_view ending = "_quantized";
  for (const auto& [name, tensor] : out_.checkpoint().tensors) {
    const std::size_t at = name.rfind(ending);
    if (at == std::string::npos) continue;
    const auto sibling = [&, codes = name](const char* role) {
      return std::string(codes).replace(at, ending.size(), role);
    };
    mark(name, sibling("_scale"), sibling("_zero_point"), tensor.shape());
  }
}

void ScaleMarker::mark(const std::string& codes, const std::string& scale, const std::string& zero,
                       Shape shape) {
  const Checkpoint& checkpoint = out_.checkpoint();
  const Tensor* scales = checkpoint.tensors.find(scale);
  if (scales == nullptr || !is_wide_float(scales->dtype()) ||
      is_wide_float(checkpoint.tensors.at(codes).dtype()) || !marked_.insert(codes).second)
    return;
  std::vector<std::string> parts{codes, scale};
  if (checkpoint.tensors.find(zero) != nullptr) parts.push_back(zero);
  out_.add_quantized("ONNX codes", std::move(parts), {scales->dtype(), std::move(shape)},
                     [](DType /*dtype*/) -> Tensor {
                       fail(ErrorCode::unsupported, "it can only be taken as it is stored");
                     });
}

}  // namespace tensorkeep::onnx
