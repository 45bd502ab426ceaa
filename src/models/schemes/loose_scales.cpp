#include <algorithm>
#include <map>

#include "core/base/text.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/scales.hpp"

namespace tensorkeep::quant {
namespace {

/// The tensors that may be codes, and the one that each module's scales would be for.
class LooseCodes {
 public:
  void add(std::string_view name) {
    names_.insert(name);
    const auto [module, leaf] = split_module(name);
    if (Words("weight qweight weight_packed").contains(leaf)) weights_.emplace(module, name);
    if (module.empty()) return;
    const auto [sole, is_first] = sole_.emplace(module, name);
    if (!is_first) sole->second = {};
  }

  /// Goes by ONNX's names: `w_scale` and `w_zero_point` are for `w` or `w_quantized`.
  std::string named_by(std::string_view name) const {
    for (const std::string_view ending : {"_scale", "_zero_point"}) {
      const std::size_t at = name.rfind(ending);
      if (at == std::string_view::npos) continue;
      std::string stem(name.substr(0, at));
      if (names_.contains(stem) || names_.contains(stem += "_quantized")) return stem;
    }
    return "";
  }

  std::string beside(std::string_view name) const {
    const std::string_view module = split_module(name).first;
    for (const std::string_view place : {module, split_module(module).first}) {
      if (names_.contains(place)) return std::string(place);
      for (const auto* codes : {&weights_, &sole_}) {
        if (const auto found = codes->find(place); found != codes->end())
          return std::string(found->second);
      }
    }
    return "";
  }

 private:
  std::set<std::string_view> names_;
  std::map<std::string_view, std::string_view> weights_;
  /// Empty for a module that has several.
  std::map<std::string_view, std::string_view> sole_;
};

bool is_array_of_codes(const NamedTensor& entry) {
  return may_be_codes(entry.tensor.dtype()) && !entry.tensor.shape().empty();
}

}  // namespace

std::vector<OtherScale> loose_scales(const Checkpoint& checkpoint) {
  std::vector<OtherScale> found = checkpoint.other_scales;
  std::erase_if(found, [](const OtherScale& each) { return each.codes.empty(); });
  if (std::ranges::none_of(checkpoint.tensors, is_array_of_codes)) return found;

  std::set<std::string_view> explained;
  for (const OtherScale& each : checkpoint.other_scales) explained.insert(each.name);
  for (const QuantizedWeight& weight : checkpoint.quantized)
    explained.insert(weight.parts.begin(), weight.parts.end());
  const ScaleFinder finder(checkpoint);
  const auto is_scale = [&](const NamedTensor& entry) {
    const auto [module, leaf] = split_module(entry.name);
    return leaf != "weight" && (leaf == "g_idx" || module.ends_with(".quant_state") ||
                                leaf.ends_with("_zero_point") || finder.is_scale(entry));
  };

  LooseCodes codes;
  std::vector<std::string_view> scales;
  for (const NamedTensor& entry : checkpoint.tensors) {
    if (explained.contains(entry.name) || is_mark(entry.name)) continue;
    if (is_scale(entry)) {
      scales.push_back(entry.name);
    } else if (is_array_of_codes(entry)) {
      codes.add(entry.name);
    }
  }
  for (const std::string_view name : scales) {
    std::string own = codes.named_by(name);
    if (own.empty()) own = codes.beside(name);
    if (!own.empty()) found.push_back({std::string(name), std::move(own)});
  }
  return found;
}

}  // namespace tensorkeep::quant
