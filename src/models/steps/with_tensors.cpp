#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/token_weights.hpp"
#include "models/derive/components.hpp"
#include "models/derive/derive.hpp"
#include "models/derive/follow_tensors.hpp"
#include "tensorkeep/edit.hpp"

namespace tensorkeep {
namespace {

using ValuesIdentity = std::tuple<std::shared_ptr<const Source>, std::uint64_t,
                                  std::vector<std::int64_t>, DType, Shape, const TensorType*>;

/// Equal for copies of one handle, and for the same view of the same bytes, which is how a torch
/// file ties names.
ValuesIdentity values_identity(const Tensor& tensor) {
  auto layout = tensor.bytes() > 0 ? tensor.layout() : std::nullopt;
  // The type lies in what the handle points to.
  if (!layout || layout->byte_order != std::endian::little)
    return {nullptr, 0, {}, tensor.dtype(), {}, &tensor.type()};
  return {layout->source, layout->offset, layout->strides, tensor.dtype(), tensor.shape(), nullptr};
}

bool are_same_values(const Tensor& left, const Tensor& right) {
  return values_identity(left) == values_identity(right);
}

bool is_said_to_be_untied(const Model& model, std::string_view name) {
  return std::ranges::any_of(components_of(model), [&](const Component& component) {
    if (!name.starts_with(prefix_of(component))) return false;
    const auto config = ModelConfig::in(model.folder.get(), path_in(component.name, config_name));
    return config && !config->flag_or(config->root(), "tie_word_embeddings", true);
  });
}

/// Adds the token weights that are stored as the same values as an embedding that is given.
TensorMap with_sharers(const Model& model, const TensorMap& given) {
  const TensorMap& stored = model.checkpoint.tensors;
  TensorMap all = given;
  for (const auto& [embedding, tensor] : given) {
    const Tensor* old = token_embeddings.has_end_of(embedding) ? stored.find(embedding) : nullptr;
    if (old == nullptr || are_same_values(*old, tensor)) continue;
    for (const auto& [name, other] : stored) {
      const bool is_head = token_heads.has_end_of(name);
      if ((is_head || token_embeddings.has_end_of(name)) && all.find(name) == nullptr &&
          are_same_values(*old, other) && !(is_head && is_said_to_be_untied(model, name)))
        all.add(name, tensor);
    }
  }
  return all;
}

/// GGUF's blocks are one tensor, which gives their floats.
void check_not_packed(const Weight& weight, const TensorMap& given) {
  if (weight.gives_values()) return;
  std::vector<std::string> names = weight.names();
  for (const Part& part : weight.parts) {
    for (const Name& name : part.names) names.push_back(name.text);
  }
  for (const std::string& name : names) {
    const Tensor* tensor = given.find(name);
    const auto is_unchanged = [&](const Part& part) {
      return std::ranges::count(part.names, name, &Name::text) > 0 &&
             part.tensor.is_same_as(*tensor);
    };
    if (tensor == nullptr || std::ranges::any_of(weight.parts, is_unchanged)) continue;
    throw make_error(ErrorCode::invalid_argument,
                     "it belongs to a {} weight, whose codes and scales must agree. Dequantize the "
                     "model first",
                     weight.encoding->scheme)
        .in_tensor(name);
  }
}

/// The given tensor that a part's other names follow, if any. That is the embedding's, under
/// whichever name the part is stored, and among other weights the stored name's.
const Tensor* tensor_to_follow(const Part& part, const TensorMap& given) {
  bool has_embedding = false;
  for (const Name& name : part.names) {
    if (!token_embeddings.has_end_of(name.text)) continue;
    if (const Tensor* tensor = given.find(name.text)) return tensor;
    has_embedding = true;
  }
  return has_embedding ? nullptr : given.find(part.name());
}

/// A tied name that is given other values than the rest becomes a weight by itself.
void replace_values(Weight& weight, const TensorMap& given, std::vector<Weight>& untied) {
  Part& part = weight.parts.front();
  const Tensor* tensor = tensor_to_follow(part, given);
  if (tensor != nullptr && !tensor->is_same_as(part.tensor)) {
    part.tensor = *tensor;
    part.is_new = true;
    weight.encoding.reset();
  }
  const std::vector<std::string> float_names = weight.names();
  std::vector<Name> kept;
  for (std::size_t index = 0; index < part.names.size(); ++index) {
    const Name& name = part.names[index];
    const Tensor* own = given.find(name.text);
    if (own != nullptr && !are_same_values(*own, part.tensor)) {
      untied.push_back({{Part{{name}, *own, part.origin, true}}});
      continue;
    }
    if (kept.empty() && weight.encoding) weight.encoding->name = float_names[index];
    kept.push_back(name);
  }
  part.names = std::move(kept);
}

/// By the names in the float model.
std::map<std::string, Shape> weight_shapes(const std::vector<Weight>& weights) {
  std::map<std::string, Shape> shapes;
  for (const Weight& weight : weights) {
    for (std::string& name : weight.names()) {
      shapes.emplace(std::move(name), weight.encoding ? weight.encoding->type.shape
                                                      : weight.parts.front().tensor.shape());
    }
  }
  return shapes;
}

void put_tensors(Draft& draft, const TensorMap& stored, const TensorMap& given) {
  std::set<std::string> known;
  std::vector<Weight> added;
  for (Weight& weight : draft.weights) {
    check_not_packed(weight, given);
    for (const Part& part : weight.parts) {
      for (const Name& name : part.names) known.insert(name.text);
    }
    replace_values(weight, given, added);
  }
  for (const auto& [name, tensor] : given) {
    if (!known.contains(name)) added.push_back({{Part{{{name}}, tensor, stored.size() - 1, true}}});
  }
  std::ranges::move(added, std::back_inserter(draft.weights));
  std::erase_if(draft.skipped, [&](const Skipped& entry) {
    return entry.is_tensor && given.find(entry.name) != nullptr;
  });
}

/// Finds the tensors that have the same values, which is how a layer is seen to be repeated.
class Handles {
 public:
  /// The number of the first call that had these values.
  std::size_t first_like(const Tensor& tensor) {
    return firsts_.try_emplace(values_identity(tensor), calls_++).first->second;
  }

 private:
  std::map<ValuesIdentity, std::size_t> firsts_;
  std::size_t calls_ = 0;
};

std::vector<Replacement> replacements_in(const std::vector<Weight>& weights,
                                         const TensorMap& stored,
                                         const std::map<std::string, Shape>& old_shapes) {
  Handles handles;
  for (const NamedTensor& entry : stored) handles.first_like(entry.tensor);
  std::vector<Replacement> all;
  for (const Weight& weight : weights) {
    const Part& part = weight.parts.front();
    const std::size_t values = handles.first_like(part.tensor);
    for (std::string& name : weight.names()) {
      const auto old = old_shapes.find(name);
      all.push_back({std::move(name),
                     weight.encoding ? weight.encoding->type.shape : part.tensor.shape(),
                     old != old_shapes.end() ? std::optional(old->second) : std::nullopt, values,
                     part.is_new});
      if (part.is_new && values < stored.size()) all.back().original = stored[values].name;
    }
  }
  return all;
}

std::vector<Replacement> replacements_below(const std::vector<Replacement>& all,
                                            const std::string& prefix) {
  std::vector<Replacement> own;
  for (const Replacement& each : all) {
    if (!each.name.starts_with(prefix)) continue;
    own.push_back(
        {each.name.substr(prefix.size()), each.shape, each.old_shape, each.values, each.is_given});
    if (each.original && each.original->starts_with(prefix))
      own.back().original = each.original->substr(prefix.size());
  }
  return own;
}

void check_in_components(const Model& model, const TensorMap& given) {
  const std::vector<Component> components = components_of(model);
  for (const NamedTensor& entry : given) {
    const auto holds = [&](const Component& each) {
      return entry.name.starts_with(prefix_of(each));
    };
    if (std::ranges::any_of(components, holds)) continue;
    throw make_error(ErrorCode::invalid_argument,
                     "in a pipeline, a name must start with a component, such as {}",
                     quote(prefix_of(components.front())))
        .in_tensor(entry.name);
  }
}

}  // namespace

Model with_tensors(const Model& model, const TensorMap& tensors) {
  const TensorMap& stored = model.checkpoint.tensors;
  if (stored.empty()) {
    Model result = model;
    result.checkpoint.tensors = tensors;
    return result;
  }
  std::vector<Replacement> replacements;
  Model result = derive(model, [&](Draft& draft) {
    check_in_components(model, tensors);
    const std::map<std::string, Shape> old_shapes = weight_shapes(draft.weights);
    put_tensors(draft, stored, with_sharers(model, tensors));
    replacements = replacements_in(draft.weights, stored, old_shapes);
  });
  for (const Component& component : components_of(model)) {
    result.folder =
        edited(result.folder, [config = path_in(component.name, config_name),
                               own = replacements_below(replacements, prefix_of(component))](
                                  FolderEdit& edit) { follow_tensors(edit, config, own); });
  }
  return result;
}

}  // namespace tensorkeep
