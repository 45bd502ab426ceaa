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

std::optional<Flow::Origin> Flow::origin_through(std::string_view operation,
                                                 const std::vector<std::string>& inputs) const {
  const bool joins = operation == "Concat";
  if (inputs.empty() || !(joins || is_copy(operation) || moves_values(operation)))
    return std::nullopt;
  for (const std::string& input : std::span(inputs).first(joins ? inputs.size() : 1)) {
    auto found = origin(input);
    if (!found) continue;
    found->is_moved |= !is_copy(operation);
    found->is_mixed |= joins;
    return found;
  }
  return std::nullopt;
}

void Flow::visit(std::string_view operation, const std::vector<std::string>& inputs,
                 const std::vector<std::string>& outputs) {
  const std::optional<Origin> source = origin_through(operation, inputs);
  const auto found = source ? std::make_shared<const Origin>(*source) : nullptr;
  for (const std::string& output : outputs) {
    computed_.erase(output);
    std::string hidden = tensors_.added_as(output);
    if (found || (!hidden.empty() && operation != "Constant"))
      computed_.emplace(output, Computed{found, std::move(hidden)});
  }
}

std::optional<Flow::Origin> Flow::origin(const std::string& value) const {
  if (value.empty()) return std::nullopt;
  std::string name = tensors_.added_as(value);
  const auto found = computed_.find(value);
  if (found != computed_.end() && found->second.hidden == name)
    return found->second.origin ? std::optional(*found->second.origin) : std::nullopt;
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
