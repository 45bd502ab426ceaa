#include <algorithm>
#include <map>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/components.hpp"
#include "models/derive/derive.hpp"
#include "models/derive/follow_tensors.hpp"
#include "tensorkeep/edit.hpp"

namespace tensorkeep {
namespace {

/// GGUF's blocks are one tensor, which gives their floats.
void check_not_packed(const Weight& weight, const TensorMap& given) {
  if (!weight.encoding || (weight.parts.size() == 1 && !weight.encoding->packing)) return;
  std::vector<std::string> names = weight.names();
  for (const Part& part : weight.parts) {
    for (const Name& name : part.names) names.push_back(name.text);
  }
  for (const std::string& name : names) {
    const Tensor* tensor = given.find(name);
    const auto is_unchanged = [&](const Part& part) {
      return part.name() == name && part.tensor.is_same_as(*tensor);
    };
    if (tensor == nullptr || std::ranges::any_of(weight.parts, is_unchanged)) continue;
    throw make_error(ErrorCode::invalid_argument,
                     "it belongs to a {} weight, whose codes and scales must agree. Dequantize the "
                     "model first",
                     weight.encoding->scheme)
        .in_tensor(name);
  }
}

/// The tied names that are given no tensor of their own follow the stored one.
void replace_values(Weight& weight, const TensorMap& given, std::vector<Weight>& untied) {
  Part& part = weight.parts.front();
  if (const Tensor* tensor = given.find(part.name()); tensor && !tensor->is_same_as(part.tensor)) {
    part.tensor = *tensor;
    part.is_new = true;
    weight.encoding.reset();
  }
  for (auto name = part.names.begin() + 1; name != part.names.end();) {
    const Tensor* own = given.find(name->text);
    if (own == nullptr || own->is_same_as(part.tensor)) {
      ++name;
      continue;
    }
    untied.push_back({{Part{{*name}, *own, part.origin, true}}});
    name = part.names.erase(name);
  }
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

/// Finds the tensors that are copies of one handle, which is how a layer is seen to be repeated.
class Handles {
 public:
  /// The number of the first call that had this handle.
  std::size_t first_like(const Tensor& tensor) {
    // The type lies in what the handle points to.
    return firsts_.try_emplace(&tensor.type(), calls_++).first->second;
  }

 private:
  std::map<const TensorType*, std::size_t> firsts_;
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
    put_tensors(draft, stored, tensors);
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
