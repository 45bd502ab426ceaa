#include "formats/onnx/flow.hpp"

#include <algorithm>
#include <array>

namespace tensorkeep::onnx {
namespace {

bool moves_values(std::string_view operation) {
  constexpr auto movers = std::to_array<std::string_view>(
      {"Gather", "GatherElements", "GatherND", "Transpose", "Reshape", "Squeeze", "Unsqueeze",
       "Flatten", "Slice", "Split", "Expand", "Tile", "Pad"});
  return std::ranges::find(movers, operation) != movers.end();
}

}  // namespace

void Flow::visit(std::string_view operation, const std::vector<std::string>& inputs,
                 const std::string& output) {
  // Branches of a graph may use one name for different values.
  origins_.erase(output);
  const bool joins = operation == "Concat";
  if (inputs.empty() || output.empty() || !(joins || is_copy(operation) || moves_values(operation)))
    return;
  for (const std::string& input : std::span(inputs).first(joins ? inputs.size() : 1)) {
    auto found = origin(input);
    if (!found) continue;
    found->is_moved |= !is_copy(operation);
    found->is_mixed |= joins;
    origins_.emplace(output, std::move(*found));
    return;
  }
}

std::optional<Flow::Origin> Flow::origin(const std::string& value) const {
  if (value.empty()) return std::nullopt;
  if (const auto found = origins_.find(value); found != origins_.end()) return found->second;
  std::string name = tensors_.added_as(value);
  // The reader has not seen a Constant that is a plain number or a list.
  if (name.empty()) name = value;
  const Tensor* tensor = out_.checkpoint().tensors.find(name);
  if (tensor == nullptr) return std::nullopt;
  return Origin{{std::move(name), *tensor}};
}

std::optional<NamedTensor> Flow::stored(const std::string& value) const {
  auto found = origin(value);
  if (!found || found->is_moved) return std::nullopt;
  return std::move(found->stored);
}

}  // namespace tensorkeep::onnx
