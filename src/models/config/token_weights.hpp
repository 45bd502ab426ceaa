#pragma once

#include "models/config/words.hpp"

// How the names of the weights that have a row for each token end, in any architecture.
namespace tensorkeep {

inline constexpr Words token_embeddings =
    "embed_tokens.weight wte.weight word_embeddings.weight tok_embeddings.weight embed_in.weight "
    "shared.weight token_embedding.weight backbone.embeddings.weight token_embd.weight";
inline constexpr Words token_heads =
    "lm_head.weight embed_out.weight predictions.decoder.weight lm_head.decoder.weight";

}  // namespace tensorkeep
