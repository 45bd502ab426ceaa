#include "models/weights/weight.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace tensorkeep {
namespace {

// Metadata keys of known meaning, whose values name a tensor only by chance.
constexpr auto descriptive_starts =
    std::to_array<std::string_view>({"tensorkeep.", "modelspec.", "general.", "ss_", "sshs_"});

using Aliases = std::multimap<std::string_view, std::string_view>;

Aliases aliases_of(const Checkpoint& checkpoint) {
  Aliases aliases;
  if (!checkpoint.metadata) return aliases;
  for (const auto& [key, value] : *checkpoint.metadata) {
    if (is_tie(checkpoint.tensors, key, value)) aliases.emplace(value, key);
  }
  return aliases;
}

}  // namespace

std::optional<std::string> with_ending_changed(std::string_view name, std::string_view from,
                                               std::string_view to) {
  const auto shared = static_cast<std::size_t>(std::ranges::mismatch(from, to).in1 - from.begin());
  if (!name.ends_with(from.substr(shared))) return std::nullopt;
  return std::string(name.substr(0, name.size() - (from.size() - shared)))
      .append(to.substr(shared));
}

bool is_tie(const TensorMap& tensors, const std::string& key, const std::string& value) {
  const auto starts = [&](std::string_view start) { return key.starts_with(start); };
  return tensors.find(value) != nullptr && tensors.find(key) == nullptr && key != "format" &&
         std::ranges::none_of(descriptive_starts, starts);
}

std::optional<ViewIdentity> view_identity(const Tensor& tensor) {
  const auto layout = tensor.layout();
  if (!layout || tensor.bytes() == 0) return std::nullopt;
  return ViewIdentity(layout->source.get(), layout->offset, layout->strides, tensor.dtype(),
                      tensor.shape());
}

std::optional<ViewIdentity> tie_identity(const Tensor& tensor) {
  if (tensor.bytes() == 0) return std::nullopt;
  if (auto view = view_identity(tensor)) return view;
  return ViewIdentity(nullptr, reinterpret_cast<std::uintptr_t>(&tensor.type()), {}, tensor.dtype(),
                      tensor.shape());
}

std::vector<std::string> Weight::names() const {
  std::vector<std::string> all;
  all.reserve(parts.front().names.size());
  for (const Name& each : parts.front().names)
    all.push_back(with_ending_changed(each.text, parts.front().name(), name()).value_or(each.text));
  return all;
}

void Weight::replace(std::vector<NamedTensor> tensors,
                     std::optional<QuantizedWeight> new_encoding) {
  const Part codes = std::move(parts.front());
  parts.clear();
  for (auto& [name, tensor] : tensors) {
    Part part{{}, std::move(tensor), codes.origin};
    for (const Name& old : codes.names) {
      const auto text = with_ending_changed(old.text, codes.name(), name);
      if (parts.empty()) {
        part.names.push_back({text.value_or(old.text), old.before});
      } else if (text) {
        part.names.push_back({*text});
      }
    }
    parts.push_back(std::move(part));
  }
  encoding = std::move(new_encoding);
}

void Weight::rename(
    const std::function<std::optional<std::string>(const Part&, const Name&)>& change) {
  const std::string codes_before = parts.front().name();
  std::vector<std::vector<Name>> changed(parts.size());
  for (std::size_t index = 0; index < parts.size(); ++index) {
    for (const Name& old : parts[index].names) {
      if (auto text = change(parts[index], old))
        changed[index].push_back({std::move(*text), old.before});
    }
  }
  for (std::size_t index = 0; index < parts.size(); ++index)
    parts[index].names = std::move(changed[index]);
  if (parts.front().names.empty()) {
    encoding.reset();
  } else if (encoding) {
    const std::string& codes = parts.front().name();
    encoding->name = with_ending_changed(codes, codes_before, encoding->name).value_or(codes);
  }
  std::erase_if(parts, [](const Part& part) { return part.names.empty(); });
}

std::vector<Weight> weights_of(const Checkpoint& checkpoint) {
  const TensorMap& tensors = checkpoint.tensors;
  const Aliases aliases = aliases_of(checkpoint);
  const auto part_at = [&](std::size_t position) {
    const auto& [name, tensor] = tensors[position];
    Part part{{{name, name}}, tensor, position};
    for (auto [alias, end] = aliases.equal_range(name); alias != end; ++alias)
      part.names.push_back({std::string(alias->second), std::string(alias->second)});
    return part;
  };

  std::map<std::string_view, std::size_t> part_positions;
  std::multimap<std::string_view, const QuantizedWeight*> by_codes;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    // A program may have filled in the checkpoint by itself.
    const auto is_there = [&](const std::string& part) { return tensors.find(part) != nullptr; };
    if (weight.parts.empty() || !std::ranges::all_of(weight.parts, is_there)) continue;
    by_codes.emplace(weight.parts.front(), &weight);
    for (const std::string& part : weight.parts) part_positions.emplace(part, 0);
  }
  for (std::size_t position = 0; position < tensors.size() && !by_codes.empty(); ++position) {
    const auto found = part_positions.find(tensors[position].name);
    if (found != part_positions.end()) found->second = position;
  }

  std::vector<Weight> weights;
  weights.reserve(tensors.size() - part_positions.size() + by_codes.size());
  for (std::size_t position = 0; position < tensors.size(); ++position) {
    const std::string& name = tensors[position].name;
    if (!part_positions.contains(name)) weights.emplace_back().parts.push_back(part_at(position));
    for (auto [found, end] = by_codes.equal_range(name); found != end; ++found) {
      Weight& weight = weights.emplace_back(Weight{{}, *found->second});
      for (const std::string& part : found->second->parts)
        weight.parts.push_back(part_at(part_positions.at(part)));
    }
  }
  return weights;
}

}  // namespace tensorkeep
