#pragma once

#include "models/architectures/gguf_keys.hpp"

// What Gemma 4 has in common with Gemma 2 and 3.
namespace tensorkeep::families {

/// The norms before and after both halves of a layer.
void add_gemma_norms(Layout& model);
/// Writes the base of the sliding layers' RoPE, which llama.cpp does not scale.
void export_sliding_rope(GgufExport& out);
/// `rope_parameters` for both types of layer.
EditableJson import_sliding_rope(const GgufImport& in, const EditableJson& full);
/// The cap on the logits, for an architecture in which 0 means none.
void export_final_cap(GgufExport& out);
void import_final_cap(GgufImport& in, double absent);

}  // namespace tensorkeep::families
