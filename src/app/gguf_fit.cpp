#include "app/gguf_fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/text.hpp"
#include "models/derive/history.hpp"
#include "models/derive/layer_stacks.hpp"
#include "models/gguf/header_of.hpp"
#include "models/gguf/type_mix.hpp"

namespace tensorkeep {
namespace {

std::set<std::size_t> block_numbers(const TensorMap& tensors, std::string_view stack) {
  std::set<std::size_t> numbers;
  for (const NamedTensor& entry : tensors) {
    const auto layer = as_layer_name(entry.name);
    if (layer && layer->stack == stack) numbers.insert(layer->number);
  }
  return numbers;
}

/// Compares a model's tensors with those that its keys were written for.
struct GgufFit {
  const TensorMap& before;
  const TensorMap& now;
  const gguf::Header& keys;
  std::vector<Note>& warnings;

  void check_count(std::string_view stack, const std::string& key) const {
    const gguf::Value* value = keys.find(key);
    const auto count = value != nullptr ? value->as_count() : std::nullopt;
    const std::set<std::size_t> numbers = block_numbers(now, stack);
    if (!count || numbers.empty()) return;
    if (*numbers.rbegin() < *count &&
        (numbers.size() == *count || numbers == block_numbers(before, stack)))
      return;
    warnings.push_back(
        {key, fmt::format("it is {}, and the model has {} layers, numbered up to {}. Number them "
                          "from 0, and set this key with --metadata",
                          *count, numbers.size(), *numbers.rbegin())});
  }

  void check_shapes(bool has_new_settings) const {
    const gguf::Value* tokens = keys.find("tokenizer.ggml.tokens");
    std::vector<const NamedTensor*> reshaped;
    for (const NamedTensor& entry : now) {
      const Tensor* old = before.find(entry.name);
      const Shape& shape = entry.tensor.shape();
      if (old == nullptr || old->shape() == shape) continue;
      const bool has_other_rows =
          shape.size() == 2 && old->shape().size() == 2 && old->shape()[1] == shape[1];
      if (tokens == nullptr || !is_vocabulary_matrix(entry.name) || !has_other_rows) {
        reshaped.push_back(&entry);
      } else if (const std::size_t count = tokens->items().size(); count != shape[0]) {
        warnings.push_back(
            {entry.name,
             fmt::format("it has {} rows, and the file's tokenizer has {} tokens, so llama.cpp "
                         "will not load it. Resize the model for Transformers, and convert that",
                         with_commas(shape[0]), with_commas(count))});
      }
    }
    if (reshaped.empty() || has_new_settings) return;
    warnings.push_back(
        {reshaped.front()->name,
         fmt::format("it is now {}, and the file's keys describe the old shapes of {}. Set the "
                     "keys with --metadata",
                     format_shape(reshaped.front()->tensor.shape()),
                     count_of(reshaped.size(), "tensor"))});
  }

  void check_vectors() const {
    const auto is_narrowed = [&](const NamedTensor& entry) {
      const Tensor* old = before.find(entry.name);
      return old != nullptr && old->dtype() == DType::f32 && entry.tensor.dtype() != DType::f32 &&
             entry.tensor.shape().size() == 1;
    };
    const auto found = std::ranges::find_if(now, is_narrowed);
    if (found == now.end()) return;
    warnings.push_back(
        {found->name, fmt::format("it is now {}, and llama.cpp needs norms and biases in F32. Cast "
                                  "it to that",
                                  dtype_name(found->tensor.dtype()))});
  }
};

}  // namespace

void check_gguf_keys(const Model& exported, const gguf::Header& keys, const Metadata& given,
                     Report& report) {
  const auto& before = history_of(exported).gguf_tensors;
  if (!before) return;
  const GgufFit fit{*before, exported.checkpoint.tensors, keys, report.left_alone};
  const std::string prefix = text_of_key(keys, "general.architecture") + ".";
  fit.check_count("blk", prefix + "block_count");
  fit.check_count("enc.blk", prefix + "block_count");
  fit.check_count("dec.blk", prefix + "decoder_block_count");
  fit.check_shapes(
      std::ranges::any_of(given, [&](const auto& pair) { return pair.first.starts_with(prefix); }));
  fit.check_vectors();
}

}  // namespace tensorkeep
