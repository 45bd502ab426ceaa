#pragma once

#include "models/architectures/family.hpp"

// DeepSeek's mixture of experts, which GLM has too.
namespace tensorkeep::families {

extern const Family deepseek_experts;

/// The router, the experts and the shared ones, or a feed-forward layer in the first layers.
void add_deepseek_experts(Layout& model, std::uint64_t layer, bool has_router_bias);
/// The layers after the last, which predict further tokens.
void add_prediction_layers(Layout& model);
void export_expert_groups(GgufExport& out);
void import_deepseek_experts(GgufImport& in);

}  // namespace tensorkeep::families
