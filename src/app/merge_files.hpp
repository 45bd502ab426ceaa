#pragma once

#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// A merge keeps the first model's config, tokenizer and other files. This notes in `merged` where
/// those of `other` differ, and which of its files and modules the first does not have.
void report_differing_files(const Model& first, const Model& other, Model& merged);

}  // namespace tensorkeep
