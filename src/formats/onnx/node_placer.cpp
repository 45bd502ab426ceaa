#include "formats/onnx/node_placer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/onnx/float_names.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::onnx {
namespace {

using layout::below;
using layout::has_text;
using layout::is_among;

constexpr const char* no_module = "the graph does not say which module this weight is of";
constexpr const char* folded_advice =
    "the exporter computed this layer's weights, usually by folding in the batch norm that "
    "follows. Give the module a bias, and leave that norm out";

/// Where an operator that multiplies by a matrix has it.
std::optional<std::size_t> matrix_input(std::string_view op) {
  if (is_among(op,
               "MatMul Gemm FusedMatMul FusedGemm MatMulInteger MatMulIntegerToFloat "
               "DynamicQuantizeMatMul MatMulNBits MatMulBnb4"))
    return 1;
  return is_among(op, "QLinearMatMul QGemm") ? std::optional<std::size_t>(3) : std::nullopt;
}

bool have_same_values(const Tensor& left, const Tensor& right) {
  if (left.type() != right.type()) return false;
  std::vector<std::byte> first(std::min(left.bytes(), mib));
  std::vector<std::byte> second(first.size());
  for (std::uint64_t at = 0; at < left.bytes(); at += mib) {
    first.resize(std::min(left.bytes() - at, mib));
    second.resize(first.size());
    left.read_bytes(at, first);
    right.read_bytes(at, second);
    if (first != second) return false;
  }
  return true;
}

/// The class of the module that a node of `torch.export` is in, if that is one of torch's own.
std::string_view torch_class(const GraphNode& node) {
  if (node.classes.size() < 2) return {};
  const std::string& name = node.classes[node.classes.size() - 2];
  return name.starts_with("torch.nn.modules.") ? split_module(name).second : std::string_view();
}

/// "model/dense/MatMul/ReadVariableOp:0", from TensorFlow, is in "model.dense".
std::optional<std::string> foreign_module(std::string_view name) {
  const char separator = has_text(name, "/") ? '/' : '.';
  std::vector<std::string> path =
      layout::parts_of(name.substr(0, name.find_first_of(":;")), separator);
  const std::size_t count = path.size();
  while (!path.empty() &&
         is_among(layout::without_count(path.back()),
                  "ReadVariableOp resource read Cast Tensordot MatMul BiasAdd Conv2D Conv3D "
                  "FusedBatchNormV3 convolution kernel weight weights"))
    path.pop_back();
  if (path.empty() || path.size() == count) return std::nullopt;
  std::string module;
  for (const std::string& part : path) {
    if (!part.ends_with("PartitionedCall")) module = below(module, part);
  }
  return module;
}

}  // namespace

NodePlacer::NodePlacer(const GraphView& graph, layout::Placer& out)
    : graph_(graph), out_(out), modules_(graph) {
  for (const GraphNode& node : graph.nodes) {
    for (const std::string& input : node.inputs)
      readers_.emplace(std::pair(node.graph, input), &node);
    for (const auto& value : node.constants) {
      if (!value) continue;
      ++readings_[value->stored];
      if (const auto [owner, leaf] = split_module(value->name); leaf == "in_proj_bias")
        attentions_.emplace(owner);
    }
    if (node.op.starts_with("Gather") && node.constant(0) != nullptr)
      tables_.insert(node.constant(0)->stored);
    const auto module = modules_.module_of(node);
    if (module && node.op == "InstanceNormalization") group_norms_.insert(*module);
    const auto input = matrix_input(node.op);
    const Constant* weight = input ? node.constant(*input) : nullptr;
    if (module && weight != nullptr && is_anonymous(weight->name))
      matrices_[fmt::format("{} {}", node.graph, *module)].insert(weight->stored);
  }
}

bool NodePlacer::is_parameter(const Constant& value) const {
  const std::string& name = value.name;
  if (is_anonymous(name) || graph_.folded_from.contains(name) || has_text(name, "/") ||
      name.ends_with(".MatMul.weight") || name.ends_with(".weight_bias") ||
      lower_case(name).ends_with("_transposed"))
    return false;
  if (!graph_.state_names.empty()) return graph_.state_names.contains(name);
  // A Constant has whatever name the tracer gave to its value.
  const bool is_usual =
      has_text(name, ".") &&
      is_among(split_module(name).second,
               "weight bias running_mean running_var weight_ih weight_hh bias_ih bias_hh");
  return is_usual || (graph_.is_from_torch && !graph_.node_constants.contains(value.stored));
}

bool NodePlacer::is_copy(const Constant& value, const Tensor& values, const std::string& name,
                         const Tensor& other) {
  const auto [answer, is_new] = are_equal_.try_emplace({value.stored, name});
  if (is_new) answer->second = have_same_values(other, values);
  if (answer->second) out_.drop(value.stored, fmt::format("a copy of {}", quote(name)));
  return answer->second;
}

bool NodePlacer::put(const std::string& name, const Constant& value, const Tensor& tensor) {
  const layout::Placed* taken = out_.entry(name);
  if (taken != nullptr && taken->sources == std::vector{value.stored}) return true;
  // Each half of a merged model may have its own copy, and a tied head a transposed one.
  const Tensor* other = taken != nullptr       ? &taken->tensor
                        : name != value.stored ? out_.tensors().find(name)
                                               : nullptr;
  if (other != nullptr && is_copy(value, tensor, name, *other)) return true;
  return out_.put({{name, tensor, {value.stored}}});
}

const Constant* NodePlacer::floats(const GraphNode& node, std::size_t input) const {
  const Constant* value = node.constant(input);
  return value != nullptr && layout::is_float(tensor_of(*value)) ? value : nullptr;
}

void NodePlacer::refuse(const Constant& value, const char* reason) {
  out_.leave(value.stored, reason);
  doubtful_.insert(value.stored);
}

bool NodePlacer::is_repeat(const std::string& module, const Constant& weight) {
  if (!graph_.is_from_torch || !graph_.state_names.empty()) return false;
  // A quantizer may keep the floats beside the codes, for one of the calls.
  std::set<std::string>& owners = owners_[float_name(weight.stored)];
  // The second call of "fc" is in "fc_1".
  for (std::size_t end = 0; end < module.size(); ++end) {
    end = std::min(module.find('.', end), module.size());
    const std::string_view start = layout::without_count(std::string_view(module).substr(0, end));
    if (start.size() == end || !owners.contains(std::string(start) + module.substr(end))) continue;
    out_.drop(weight.stored, "a copy for a further call of its module");
    return true;
  }
  owners.insert(module);
  return false;
}

void NodePlacer::name_shared(const GraphNode& node) {
  const auto module = node.scopes.empty() ? std::nullopt : modules_.module_of(node);
  for (const auto& value : node.constants) {
    if (!module || !value || !is_parameter(*value)) continue;
    const std::string name = below(*module, split_module(value->name).second);
    // A fused node has the module of the last of its parts, and shares nothing.
    if (name != value->name && (readings_[value->stored] > 1 || node.op == "Gather") &&
        graph_.state_names.contains(name) && out_.tensors().find(name) == nullptr &&
        out_.entry(name) == nullptr)
      put(name, *value, tensor_of(*value));
  }
}

void NodePlacer::place(const GraphNode& node) {
  const std::string& op = node.op;
  name_shared(node);
  if (const auto input = matrix_input(op)) {
    const bool has_bias = op.ends_with("Gemm") && *input == 1 && node.inputs.size() > 2;
    matrix(node, *input, node.is_set("transB"), has_bias ? floats(node, 2) : bias_after(node));
  } else if (is_among(op, "Conv ConvTranspose FusedConv")) {
    convolution(node, 1, 2);
  } else if (op == "ConvInteger" || op == "QLinearConv") {
    convolution(node, op == "ConvInteger" ? 1 : 3, 8);
  } else if (is_among(op, "LSTM GRU RNN")) {
    recurrent(node);
  } else if (op == "BatchNormalization") {
    parameters(node, 1, "weight bias running_mean running_var");
  } else if (is_among(op, "LayerNormalization RMSNormalization PRelu")) {
    parameters(node, 1, "weight bias");
  } else if (op == "Gather" && !graph_.is_from_torch) {
    parameters(node, 0, "weight");
  } else if (const auto module = modules_.module_of(node);
             (op == "Mul" || op == "Add") && module && group_norms_.contains(*module)) {
    // A group norm is exported as an instance norm with constants, and then its own parameters.
    parameters(node, 1, op == "Mul" ? "weight" : "bias");
  } else if (op == "InstanceNormalization") {
    for (const std::size_t input : {1, 2}) {
      const Constant* value = floats(node, input);
      if (value != nullptr && graph_.is_from_torch && !is_parameter(*value))
        out_.drop(value->stored, layout::constant_reason);
    }
  } else if (!node.is_standard && !has_text(op, "Norm") && !has_text(op, "Gelu") &&
             !op.starts_with("Gather")) {
    fused_attention(node);
    for (const auto& value : node.constants) {
      if (value) refuse(*value, "an operator outside ONNX's standard reads it, in its own layout");
    }
  }
}

const Constant* NodePlacer::bias_after(const GraphNode& node) const {
  // A quantized product is first cast and scaled.
  constexpr int most_steps = 3;
  const GraphNode* last = &node;
  for (int step = 0; step < most_steps; ++step) {
    const auto [reader, end] = readers_.equal_range({node.graph, last->output});
    if (reader == end || std::next(reader) != end) break;
    last = reader->second;
    if (last->op == "Add") {
      const Constant* bias = floats(*last, last->constant(0) != nullptr ? 0 : 1);
      if (bias == nullptr || tensor_of(*bias).shape().size() != 1) break;
      // A quantizer's own nodes lack the metadata of `torch.export`, which shares equal biases.
      const auto module = modules_.module_of(node);
      const bool is_own = module || last->scopes.empty()
                              ? modules_.module_of(*last) == module
                              : modules_.module_of(*last) == split_module(bias->name).first;
      return is_own ? bias : nullptr;
    }
    if (node.op != "MatMulInteger" || !is_among(last->op, "Cast Mul")) break;
  }
  return nullptr;
}

std::optional<std::string> NodePlacer::linear_name(const GraphNode& node, const Constant& weight,
                                                   const Constant* bias) const {
  const auto module = modules_.module_of(node);
  if (module && torch_class(node) == "Linear") return below(*module, "weight");
  if (const auto found = graph_.folded_from.find(weight.name); found != graph_.folded_from.end()) {
    const std::vector<std::string>& sources = found->second;
    return sources.size() == 1 && !is_anonymous(sources[0]) ? std::optional(sources[0])
                                                            : std::nullopt;
  }
  // A module that has other matrices, or modules inside it, is no linear layer.
  const auto own =
      module ? matrices_.find(fmt::format("{} {}", node.graph, *module)) : matrices_.end();
  if (own != matrices_.end() && own->second.size() > 1) return std::nullopt;
  if (bias != nullptr && is_parameter(*bias) && bias->name.ends_with("bias")) {
    std::string name = bias->name.substr(0, bias->name.size() - 4) + "weight";
    // A head may keep the bias of its linear layer, as BERT's does.
    const bool is_outer =
        module && module->starts_with(std::string(split_module(name).first) + ".");
    if (!is_outer) return name;
  }
  if (!module || !modules_.is_innermost(node)) return std::nullopt;
  // A static quantizer puts its own nodes between a product and its bias.
  return below(*module, attentions_.contains(*module) ? "in_proj_weight" : "weight");
}

void NodePlacer::matrix(const GraphNode& node, std::size_t input, bool is_by_rows,
                        const Constant* bias) {
  const Constant* weight = floats(node, input);
  if (weight == nullptr || tensor_of(*weight).shape().size() != 2) return;
  is_by_rows = is_by_rows != weight->is_transposed;
  if (is_parameter(*weight)) {
    named_matrix(node, *weight, is_by_rows);
    return advise_if_folded(node, *weight, bias);
  }
  if (node.attributes.contains("alpha") || node.attributes.contains("beta"))
    return refuse(*weight,
                  "the graph multiplies the product by a factor, which nn.Linear does not");
  const Tensor values = is_by_rows ? tensor_of(*weight) : transpose(tensor_of(*weight));
  if (!graph_.is_from_torch) return foreign(node, *weight, values, bias);
  const auto name = linear_name(node, *weight, bias);
  if (!name) return refuse(*weight, no_module);
  const std::string module(split_module(*name).first);
  const bool is_named_by_bias = bias != nullptr && is_parameter(*bias);
  if ((is_repeat(module, *weight) && !is_named_by_bias) || !put(*name, *weight, values)) return;
  advise_if_fused(module, *weight, bias);
  // `torch.export` stores equal biases once, under the first one's name.
  if (bias != nullptr && (torch_class(node) == "Linear" || !is_parameter(*bias)))
    put(below(module, "bias"), *bias, layout::flattened(tensor_of(*bias)));
}

/// An exporter stores a parameter that keeps its name as it is, whichever way the graph reads it.
void NodePlacer::named_matrix(const GraphNode& node, const Constant& weight, bool is_by_rows) {
  const std::string_view own = split_module(weight.name).first;
  // But ONNX Runtime's quantizer makes a Gemm a MatMul, and transposes its matrix in place.
  const bool was_gemm =
      node.op != "Gemm" && !is_by_rows && (has_text(node.name, "_MatMul") || node.name.empty()) &&
      (has_text(node.name, "Gemm") || has_text(node.name, "node_linear") ||
       (node.name.empty() && node.op != "MatMul") || has_text(node.name, "node_addmm"));
  const bool is_gpt2 = is_among(split_module(own).second, "c_attn q_attn c_proj c_fc");
  if (was_gemm && !has_text(node.name, "node_addmm") && !is_gpt2) {
    if (tables_.contains(weight.stored)) return;
    put(weight.name, weight, transpose(tensor_of(weight)));
    out_.note(weight.name, "transposed back, as ONNX Runtime had made its Gemm a MatMul");
    return;
  }
  if (!graph_.is_from_torch && !is_by_rows && !is_gpt2 && !tables_.contains(weight.stored)) {
    put(weight.name, weight, transpose(tensor_of(weight)));
    out_.advise(weight.name,
                "the graph multiplies by this matrix as [in, out] and does not come from PyTorch, "
                "so the matrix was transposed for nn.Linear");
    return;
  }
  const auto module = modules_.module_of(node);
  if (!is_by_rows || !module) return;
  const bool is_tied = tables_.contains(weight.stored) && modules_.is_innermost(node);
  if ((is_tied || torch_class(node) == "Linear") && !is_repeat(*module, weight))
    put(below(*module, "weight"), weight, tensor_of(weight));
}

/// `torch.export` keeps the name of a weight that it has folded a batch norm into.
void NodePlacer::advise_if_folded(const GraphNode& node, const Constant& weight,
                                  const Constant* bias) {
  // An optimizer may have removed the nodes' metadata, but not the name of the bias that was made.
  const bool is_folded =
      (!node.scopes.empty() && has_text(node.scopes.back(), "batch_norm")) ||
      (bias != nullptr && bias->name == weight.name + "_bias" && weight.name.ends_with(".weight"));
  if (!is_folded) return;
  const std::string module(split_module(weight.name).first);
  if (bias != nullptr) put(below(module, "bias"), *bias, tensor_of(*bias));
  out_.advise(module, folded_advice);
}

bool NodePlacer::advise_if_fused(const std::string& module, const Constant& weight,
                                 const Constant* bias) {
  if (!is_fused(weight.name) && (bias == nullptr || !is_fused(bias->name))) return false;
  out_.advise(module,
              "an optimizer has folded what follows this layer, such as a scale, an offset or a "
              "batch norm, into its weights. Leave that out of the model");
  return true;
}

void NodePlacer::convolution(const GraphNode& node, std::size_t input, std::size_t bias_input) {
  const Constant* weight = floats(node, input);
  const Constant* bias = floats(node, bias_input);
  if (weight == nullptr) return;
  if (!graph_.is_from_torch && !is_parameter(*weight))
    return foreign(node, *weight, tensor_of(*weight), bias);
  if (is_parameter(*weight)) return advise_if_folded(node, *weight, bias);
  const auto module = modules_.module_of(node);
  if (!module || !modules_.is_innermost(node)) return refuse(*weight, no_module);
  if (is_repeat(*module, *weight) || !put(below(*module, "weight"), *weight, tensor_of(*weight)))
    return;
  // Folding in a batch norm always computes a bias too.
  const bool has_new_bias = bias != nullptr && !is_parameter(*bias);
  if (has_new_bias) put(below(*module, "bias"), *bias, tensor_of(*bias));
  if (advise_if_fused(*module, *weight, bias)) return;
  out_.advise(*module,
              has_new_bias
                  ? folded_advice
                  : "the exporter computed this weight, as from a weight norm. Load it into a "
                    "plain convolution");
}

/// For anonymous inputs that only need their names.
void NodePlacer::parameters(const GraphNode& node, std::size_t first, std::string_view names) {
  const auto module = modules_.module_of(node);
  for (const std::string& name : layout::parts_of(names, ' ')) {
    const Constant* value = floats(node, first++);
    if (value == nullptr || value->is_transposed) continue;
    const bool is_stretched = is_among(node.op, "PRelu Mul Add");
    const Tensor values = is_stretched ? layout::flattened(tensor_of(*value)) : tensor_of(*value);
    if (!graph_.is_from_torch) {
      if (node.op == "Gather" && values.shape().size() == 2 && !is_parameter(*value))
        foreign(node, *value, values, nullptr);
      const auto norm = node.op == "BatchNormalization" ? foreign_module(node.name) : std::nullopt;
      if (norm && !is_parameter(*value)) put(below(*norm, name), *value, values);
      continue;
    }
    if (!module || !modules_.is_innermost(node) || is_parameter(*value)) continue;
    // An exporter fills in ones and zeros for a norm that has no such parameter.
    const auto sources = graph_.folded_from.find(value->name);
    const bool is_filler = graph_.node_constants.contains(value->stored) ||
                           (sources != graph_.folded_from.end() &&
                            std::ranges::none_of(sources->second, [](const std::string& source) {
                              return source.ends_with("weight") || source.ends_with("bias");
                            }));
    if (!is_filler && !is_repeat(*module, *value)) put(below(*module, name), *value, values);
  }
}

/// For a model that PyTorch did not export, where only the operator tells the orientation.
void NodePlacer::foreign(const GraphNode& node, const Constant& weight, const Tensor& values,
                         const Constant* bias) {
  auto module = foreign_module(weight.name);
  if (!module) module = foreign_module(node.name);
  if (module) {
    if (!is_repeat(*module, weight) && put(below(*module, "weight"), weight, values) &&
        bias != nullptr)
      put(below(*module, "bias"), *bias, layout::flattened(tensor_of(*bias)));
    return;
  }
  if (is_anonymous(weight.name)) return refuse(weight, no_module);
  constexpr const char* advice =
      "this tensor has PyTorch's orientation, as the graph uses it, but its name tells no module. "
      "Give it one with --rename";
  if (put(weight.name, weight, values)) out_.advise(weight.name, advice);
  if (bias != nullptr && put(bias->name, *bias, layout::flattened(tensor_of(*bias))))
    out_.advise(bias->name, advice);
}

}  // namespace tensorkeep::onnx
