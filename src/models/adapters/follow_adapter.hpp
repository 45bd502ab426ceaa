#pragma once

#include "models/adapters/base_weights.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep::adapters {

/// Makes the config of `merged` say what an adapter did to the weights of `base`: the size of the
/// vocabulary, whether the head `is_untied`, and the labels and class of a classifier. Throws if
/// the embedding and the head are left with different vocabularies.
void follow_adapter(const BaseWeights& base, const Model& adapter, bool is_untied, Model& merged);

}  // namespace tensorkeep::adapters
