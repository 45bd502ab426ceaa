#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "models/config/model_config.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep::adapters {

/// The weights of a base as a program that loads it has them: each tied name is a weight, also a
/// head that the file does not store.
class BaseWeights {
 public:
  explicit BaseWeights(const Model& base);

  /// Null if there is none. `name` is the base's own.
  const Tensor* find(std::string_view name) const;
  /// The base's name for what a loaded model calls `name`. Libraries put a model inside wrappers,
  /// and rename some modules as they load them. Throws if two weights fit.
  std::optional<std::string> resolve(std::string_view name) const;
  /// For a message.
  std::string nearest_to(std::string_view name) const;

  /// `name`, and the names that are tied to it.
  std::vector<std::string> tied_with(const std::string& name) const;
  /// For a tied name that is neither stored nor can be untied, the weight that it is tied to.
  std::optional<std::string> twin_of(std::string_view name) const;

  /// Empty if the model has no token embedding that can be told, or has several.
  const std::string& embedding() const { return embedding_; }
  /// The head of a language model, stored or tied; empty if it has none that can be untied.
  const std::string& head() const { return head_; }
  /// The embedding, its copies, the head and its biases: all that have a row for each token.
  const std::set<std::string>& token_weights() const { return token_weights_; }
  /// Whether the config ties a head to the embedding.
  bool is_tied() const { return is_tied_; }
  /// Whether a loader ties other weights to the embedding, whatever the config says.
  bool has_fixed_ties() const { return has_fixed_ties_; }
  /// Whether the head is not stored, and has the usual name in an architecture that is not known.
  bool is_head_name_guessed() const { return is_head_name_guessed_; }
  const std::string& model_type() const { return model_type_; }
  /// Whether it is the weight of a `Conv1D`, as GPT-2 has them.
  bool is_conv1d(std::string_view name) const;

 private:
  std::string plain_name(std::string_view name) const;
  void find_embedding(const ModelConfig* config);
  /// Returns whether there is a bias for each token.
  bool find_head();
  void tie_head(const ModelConfig& config, bool has_bias);
  void tie(const std::string& name, const std::string& to);

  std::map<std::string, Tensor, std::less<>> weights_;
  std::multimap<std::string, std::string> by_plain_name_;
  /// For each tied name, the first of its group.
  std::map<std::string, std::string> ties_;
  std::string model_type_;
  std::string embedding_;
  std::string head_;
  std::set<std::string> token_weights_;
  bool is_tied_ = false;
  bool has_fixed_ties_ = false;
  bool is_head_name_guessed_ = false;
  bool has_conv1d_ = false;
};

/// Whether a weight belongs to the head of a classifier, which a base may lack.
bool is_task_head(std::string_view name);

}  // namespace tensorkeep::adapters
