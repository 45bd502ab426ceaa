#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "models/adapters/read_adapter.hpp"
#include "models/gguf/file_types.hpp"
#include "models/gguf/translate.hpp"

// llama.cpp's file for a LoRA. Each weight has a `.lora_a` and a `.lora_b`, whose product counts
// alpha / rank times, with one alpha for the whole file.
namespace tensorkeep::adapters {

/// Whether any tensor is named as such a factor.
bool has_gguf_factors(const TensorMap& tensors);

/// The weight that a tensor is a factor of; empty for any other name.
std::optional<std::string_view> weight_of_factor(std::string_view name);

/// From `LowRank`s under GGUF's names, each of one whole matrix. `experts_in` gives the number of
/// matrices that a weight stacks, or 0. What is folded into the factors is added to `changed`.
GgufModel pack_lora(const std::vector<Update>& updates, std::string_view architecture,
                    const std::function<std::uint64_t(const std::string&)>& experts_in,
                    std::vector<Note>& changed);

/// The other way. `shapes` has those of the base's weights, under GGUF's names. Throws unless the
/// file is a LoRA for this `architecture` whose factors all fit.
Adapter unpack_lora(const Model& adapter, std::string_view architecture,
                    const std::map<std::string, Shape, std::less<>>& shapes);

/// As `choose_types`, for the factors: those of a matrix that llama.cpp quantizes get the main type
/// of the mix, where their rows are whole blocks.
std::vector<const BlockType*> choose_factor_types(const GgufModel& lora, const FileType& type);

}  // namespace tensorkeep::adapters
