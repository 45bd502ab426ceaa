#include <map>

#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/derive.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// Equal for weights whose parts are all the same views of the same bytes; empty if unknown.
std::vector<ViewIdentity> identity_of(const Weight& weight) {
  std::vector<ViewIdentity> views;
  for (const Part& part : weight.parts) {
    auto view = tie_identity(part.tensor);
    if (!view) return {};
    views.push_back(std::move(*view));
  }
  return views;
}

void check_config_ties(FolderEdit& edit) {
  edit.change_json(config_name, "", [&](const EditableJson& config) {
    const auto tied = config.find("tie_word_embeddings");
    if (tied == config.end() || *tied != false) return;
    edit.leave_alone(config_name,
                     "its tie_word_embeddings is false, so Transformers may not fill in "
                     "the tied weights that are no longer stored");
  });
}

}  // namespace

Model drop_tied(const Model& model) {
  bool has_dropped = false;
  Model result = derive(model, [&](Draft& draft) {
    std::map<std::vector<ViewIdentity>, Weight*> firsts;
    for (Weight& weight : draft.weights) {
      std::vector<ViewIdentity> identity = identity_of(weight);
      if (identity.empty()) continue;
      Weight& first = *firsts.emplace(std::move(identity), &weight).first->second;
      if (&first == &weight) continue;
      for (std::size_t index = 0; index < weight.parts.size(); ++index) {
        Part& part = weight.parts[index];
        Part& kept = first.parts[index];
        if (part.origin == kept.origin) continue;
        draft.skipped.push_back(
            {origin_of(model, part.origin).input_name, "it is tied to " + quote(kept.name())});
        std::ranges::move(part.names, std::back_inserter(kept.names));
      }
      weight.parts.clear();
      has_dropped = true;
    }
    if (!has_dropped)
      draft.left_alone.push_back(
          {"tied weights", "no two tensors share their bytes, so all are kept"});
  });
  if (has_dropped) result.folder = edited(result.folder, check_config_ties);
  return result;
}

}  // namespace tensorkeep
