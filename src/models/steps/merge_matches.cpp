#include "models/steps/merge_matches.hpp"

#include <map>
#include <optional>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/nearest.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/token_weights.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/measure.hpp"

namespace tensorkeep {
namespace {

/// The names of one model, and which of them lead to the same bytes.
class NameIndex {
 public:
  explicit NameIndex(const Model& model) : model_(model) {
    std::map<ViewIdentity, std::size_t> views;
    for (const auto& [name, tensor] : model.checkpoint.tensors) {
      std::size_t position = names_.size();
      if (auto view = view_identity(tensor))
        position = views.emplace(std::move(*view), position).first->second;
      add(name, position);
    }
    if (!model.checkpoint.metadata) return;
    for (const auto& [key, value] : *model.checkpoint.metadata) {
      if (is_tie(model.checkpoint.tensors, key, value)) add(key, positions_.at(value));
    }
  }

  /// The stored ones in their order, and then those that the metadata ties to them.
  const std::vector<std::string_view>& names() const { return names_; }
  const NamedTensor& operator[](std::size_t position) const {
    return model_.checkpoint.tensors[position];
  }

  /// The position of the first tensor with these bytes.
  std::optional<std::size_t> find(std::string_view name) const {
    const auto found = positions_.find(name);
    return found != positions_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// A name of both models that may be tied to one which this model lacks, and `other` has.
  std::optional<std::string_view> find_partner(std::string_view name,
                                               const NameIndex& other) const {
    const auto theirs = other.find(name);
    if (!theirs) return std::nullopt;
    for (auto [at, end] = other.names_at_.equal_range(*theirs); at != end; ++at) {
      if (find(at->second)) return at->second;
    }
    // Transformers stores only the embedding of a tied model, and leaves the rest to the config.
    if (!is_output_layer(name) && !token_embeddings.has_end_of(name)) return std::nullopt;
    std::map<std::size_t, std::string_view> tables;
    for (const std::string_view table : token_tables_) {
      const std::size_t position = positions_.at(table);
      // An embedding under another prefix is no tie, but a name that differs.
      if (other.find(table) && (*this)[position].tensor.shape() == other[*theirs].tensor.shape())
        tables.emplace(position, table);
    }
    return tables.size() == 1 ? std::optional(tables.begin()->second) : std::nullopt;
  }

 private:
  void add(std::string_view name, std::size_t position) {
    names_.push_back(name);
    positions_.emplace(name, position);
    names_at_.emplace(position, name);
    if (token_embeddings.has_end_of(name)) token_tables_.push_back(name);
  }

  const Model& model_;
  std::vector<std::string_view> names_;
  std::map<std::string_view, std::size_t> positions_;
  std::multimap<std::size_t, std::string_view> names_at_;
  std::vector<std::string_view> token_tables_;
};

bool have_same_values(const Tensor& left, const Tensor& right) {
  if (left.is_same_as(right)) return true;
  std::array<Checkpoint, 2> sides;
  sides[0].tensors.add("", left);
  sides[1].tensors.add("", right);
  return diff(sides[0], sides[1]).agrees();
}

/// Whether the output layer is the embedding; empty if the model has no config of its own.
std::optional<bool> config_ties(const Model& model) {
  const Input& input = history_of(model).input;
  // A config beside a file with a name of its own may be another model's.
  if (input.files && !input.is_folder && input.stem.empty() && !input.has_codes)
    return std::nullopt;
  const auto config = ModelConfig::in(model.folder.get());
  if (!config) return std::nullopt;
  constexpr const char* key = "tie_word_embeddings";
  const Json root = config->root();
  const auto inner = JsonDocument::find(root, "text_config");
  const Json text = inner && inner->is_object() ? *inner : root;
  // Transformers leaves the key out where it has its usual value, which is true.
  if (!JsonDocument::find(root, key) && !JsonDocument::find(text, key)) return true;
  return config->flag_or(root, key, false) || config->flag_or(text, key, false);
}

class Matcher {
 public:
  explicit Matcher(const std::vector<Model>& models)
      : models_(models), indexes_(models.begin(), models.end()) {
    std::set<std::string_view> seen;
    for (const NameIndex& index : indexes_) {
      for (const std::string_view name : index.names()) {
        if (seen.insert(name).second) names_.push_back(name);
      }
    }
  }

  std::vector<MergeMatch> run() const {
    check_names();
    std::vector<MergeMatch> matches;
    matches.reserve(names_.size());
    for (const std::string_view name : names_) matches.push_back(match(name));
    for (MergeMatch& each : matches) {
      for (std::size_t model = 1; model < models_.size() && !each.tied_to.empty(); ++model) {
        each.is_untied =
            each.is_untied || with_file(input_label(models_, model), [&] {
              return !have_same_values(each.tensors[model], tensor_in(model, each.tied_to));
            });
      }
    }
    return matches;
  }

 private:
  std::optional<std::size_t> position_in(std::size_t model, std::string_view name) const {
    if (const auto position = indexes_[model].find(name)) return position;
    const auto [found, is_new] = implied_.try_emplace({model, std::string(name)});
    for (std::size_t other = 0; is_new && !found->second && other < indexes_.size(); ++other) {
      const auto partner = indexes_[model].find_partner(name, indexes_[other]);
      if (partner && is_tied_in(model, name, *partner))
        found->second = indexes_[model].find(*partner);
    }
    return found->second;
  }

  /// A model may lack a name because it was left out, so a tie needs evidence.
  bool is_tied_in(std::size_t model, std::string_view name, std::string_view partner) const {
    if (is_output_layer(name) || is_output_layer(partner)) {
      // Where a file has no output layer, llama.cpp takes its embedding.
      if (models_[model].format == "gguf" && name == "output.weight") return true;
      if (const auto ties = config_ties(models_[model])) return *ties;
    }
    for (std::size_t other = 0; other < indexes_.size(); ++other) {
      const NameIndex& index = indexes_[other];
      const auto one = index.find(name);
      const auto two = index.find(partner);
      if (!one || !two) continue;
      const auto are_equal = [&] {
        return have_same_values(index[*one].tensor, index[*two].tensor);
      };
      if (!with_file(input_label(models_, other), are_equal)) return false;
    }
    return true;
  }

  const Tensor& tensor_in(std::size_t model, std::string_view name) const {
    return indexes_[model][position_in(model, name).value()].tensor;
  }

  void check_names() const {
    for (std::size_t turn = 1; turn <= models_.size(); ++turn) {
      // The first model comes last, as its names are those that the result would have.
      const std::size_t model = turn % models_.size();
      std::vector<std::string_view> lacking;
      for (const std::string_view name : names_) {
        if (!position_in(model, name)) lacking.push_back(name);
      }
      if (!lacking.empty()) fail_lacking(model, lacking);
    }
  }

  [[noreturn]] void fail_lacking(std::size_t model,
                                 const std::vector<std::string_view>& lacking) const {
    const std::string_view name = lacking.front();
    std::size_t owner = 0;
    while (!indexes_[owner].find(name)) ++owner;
    const std::string nearest = nearest_names(name, indexes_[model].names());
    const bool is_one_gguf = (models_[model].format == "gguf") != (models_[owner].format == "gguf");
    throw make_error(
        ErrorCode::invalid_argument,
        "the models cannot be merged, as {} has this tensor and {} does not{}.{} {}",
        printable(input_label(models_, owner)), printable(input_label(models_, model)),
        lacking.size() > 1 ? fmt::format(", nor {} more", with_commas(lacking.size() - 1)) : "",
        nearest.empty() ? "" : fmt::format(" Its nearest names are {}.", nearest),
        is_one_gguf ? "To give a GGUF input Transformers' names, add --layout transformers"
                    : "Make the names agree with --rename, or leave tensors out with --exclude")
        .in_tensor(std::string(name))
        .in_file(input_label(models_, model));
  }

  MergeMatch match(std::string_view name) const {
    MergeMatch found{std::string(name), {}, position_in(0, name).value()};
    if (const std::string& stored = indexes_[0][found.position].name; stored != name)
      found.tied_to = stored;
    found.is_new = !indexes_[0].find(name);
    for (std::size_t model = 0; model < models_.size(); ++model) {
      const Shape& shape = found.tensors.emplace_back(tensor_in(model, name)).shape();
      if (shape == found.tensors.front().shape()) continue;
      throw make_error(ErrorCode::invalid_argument,
                       "the models cannot be merged, as this tensor has the shape {} here and {} "
                       "in {}. Merge models of one architecture and vocabulary, or leave the "
                       "tensor out with --exclude",
                       format_shape(shape), format_shape(found.tensors.front().shape()),
                       printable(input_label(models_, 0)))
          .in_tensor(found.name)
          .in_file(input_label(models_, model));
    }
    return found;
  }

  const std::vector<Model>& models_;
  std::vector<NameIndex> indexes_;
  std::vector<std::string_view> names_;
  /// For a model and a name that it lacks. Finding a tie may read two tensors.
  mutable std::map<std::pair<std::size_t, std::string>, std::optional<std::size_t>> implied_;
};

}  // namespace

std::vector<MergeMatch> match_models(const std::vector<Model>& models) {
  return Matcher(models).run();
}

bool is_output_layer(std::string_view name) {
  return token_heads.has_end_of(name) || Words("proj_out.weight output.weight").has_end_of(name);
}

bool has_own_output_layer(const Model& model) { return !config_ties(model).value_or(true); }

std::string input_label(const std::vector<Model>& models, std::size_t index) {
  const std::string& name = history_of(models[index]).input.name;
  return name.empty() ? fmt::format("model {}", index + 1) : name;
}

}  // namespace tensorkeep
