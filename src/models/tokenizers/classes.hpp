#pragma once

#include <string_view>

#include "core/json/document.hpp"
#include "models/config/words.hpp"
#include "models/tokenizers/vocabulary.hpp"

namespace tensorkeep::tokenizers {

/// What a class of Transformers does where a tokenizer's files are silent.
struct TokenizerClass {
  /// Each is followed by "Tokenizer" or "TokenizerFast".
  Words names;
  /// The starts of the `model_type`s that have it, if no file names a class.
  Words model_types;
  Algorithm algorithm;
  /// Its special tokens, as "role=text".
  Words roles;
  /// The roles of the tokens that it puts before and after a text.
  std::string_view opening = {};
  std::string_view closing = {};
  /// Whether a pair of texts has the closing token twice between them.
  bool doubles_separator = false;
  /// For `vocab.json` and `merges.txt`.
  std::string_view splitter = {};

  /// Empty if it has no such role.
  std::string_view default_token(std::string_view role) const;
};

/// The class that the tokenizer's settings or the model's config name, or else that of the
/// `model_type`.
class ClassChoice {
 public:
  ClassChoice(const JsonDocument& settings, const JsonDocument& config);

  /// Null if the class is not known, or is one for another algorithm.
  const TokenizerClass* for_algorithm(Algorithm algorithm) const;
  bool is(std::string_view name) const { return known_ != nullptr && known_->names.contains(name); }
  /// Whether a file names a class, of which nothing is known. The generic ones do not count.
  bool is_foreign() const;
  /// Whether Transformers lets the class build its own steps in place of tokenizer.json's.
  bool builds_steps() const { return builds_steps_; }
  std::string_view name() const { return name_; }

 private:
  std::string_view name_;
  const TokenizerClass* known_ = nullptr;
  bool builds_steps_ = true;
};

}  // namespace tensorkeep::tokenizers
