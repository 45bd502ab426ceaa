#include "models/gguf/translate.hpp"

#include <algorithm>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/gguf/recipe.hpp"
#include "models/tokenizers/tokenizer.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/measure/same_bytes.hpp"

namespace tensorkeep {
namespace {

using recipes::Module;
using recipes::Size;

constexpr const char* head_name = "lm_head.weight";

// Settings for training, for other heads or for Transformers itself, and those that the tensors
// show.
constexpr Words harmless_keys =
    "_name_or_path _attn_implementation_autoset _num_labels architectures transformers_version "
    "transformers.js_config dtype torch_dtype use_cache initializer_range pretraining_tp "
    "is_llama_config unsloth_version unsloth_fixed attention_dropout attn_pdrop embd_pdrop "
    "resid_pdrop attention_bias mlp_bias max_window_layers sliding_window layer_types n_ctx "
    "reorder_and_upcast_attn summary_activation summary_first_dropout summary_proj_to_labels "
    "summary_type summary_use_proj task_specific_params id2label label2id gradient_checkpointing "
    "add_cross_attention rope_interleaved use_mrope bos_token_id eos_token_id pad_token_id";

std::string for_layer(std::string_view pattern, std::uint64_t layer) {
  std::string name(pattern);
  const std::size_t hole = name.find("{}");
  return hole == std::string::npos ? name : name.replace(hole, 2, std::to_string(layer));
}

/// Transformers rotates the two halves of a head against each other, and llama.cpp neighbours.
Tensor pair_rotary_halves(const Tensor& tensor, std::uint64_t head) {
  const std::uint64_t rows = tensor.shape()[0];
  const Tensor halves = reinterpret(
      tensor, {tensor.dtype(), {rows / head, 2, head / 2, tensor.type().elements() / rows}});
  return reinterpret(permute(halves, {0, 2, 1, 3}), tensor.type());
}

bool is_all_zeros(const Tensor& vector) {
  return vector.shape().size() == 1 && is_wide_float(vector.dtype()) &&
         std::ranges::all_of(cast(vector, DType::f64).values<double>(),
                             [](double value) { return value == 0; });
}

class TensorTranslator {
 public:
  TensorTranslator(const TensorMap& tensors, const recipes::Recipe& recipe,
                   const recipes::Sizes& sizes, GgufModel& out)
      : tensors_(tensors), recipe_(recipe), sizes_(sizes), out_(out) {}

  void run(bool is_tied) {
    const Module& embedding = recipe_.modules.front();
    const std::string embedding_name = stored_name(std::string(embedding.name) + ".weight");
    // A save that drops tied weights may have kept either name.
    const bool has_only_head =
        is_tied && tensors_.find(embedding_name) == nullptr && tensors_.find(head_name) != nullptr;
    add(has_only_head ? head_name : embedding_name, "token_embd.weight", embedding, false);
    for (std::uint64_t layer = 0; layer <= sizes_.layers; ++layer) {
      for (const Module& module : recipe_.modules.subspan(1)) {
        const bool is_in_layer = module.name.find("{}") != std::string_view::npos;
        if (is_in_layer == (layer < sizes_.layers)) add_module(module, layer);
      }
    }
    const Tensor* head = tensors_.find(head_name);
    if (is_tied &&
        (head == nullptr || has_only_head || have_same_bytes(*head, tensors_.at(embedding_name)))) {
      used_.insert(head_name);
    } else {
      add(head_name, "output.weight", embedding, false);
    }
    check_rest();
  }

 private:
  std::string stored_name(const std::string& name) const {
    return tensors_.find(name) != nullptr ? name : std::string(recipe_.prefix) + name;
  }

  std::uint64_t size_of(Size size) const {
    // clang-format off
    switch (size) {
      case Size::inner: return sizes_.inner;
      case Size::queries: return sizes_.heads * sizes_.head;
      case Size::keys: return sizes_.kv_heads * sizes_.head;
      case Size::fused: return 3 * sizes_.width;
      case Size::head: return sizes_.head;
      case Size::context: return sizes_.context;
      case Size::vocabulary: return sizes_.vocabulary;
      default: return sizes_.width;
    }
    // clang-format on
  }

  void add_module(const Module& module, std::uint64_t layer) {
    const std::string name = for_layer(module.name, layer);
    const std::string gguf_name = for_layer(module.gguf_name, layer);
    add(stored_name(name + ".weight"), gguf_name + ".weight", module, false);
    const std::string bias = stored_name(name + ".bias");
    if (module.bias == Module::Bias::always ||
        (module.bias == Module::Bias::optional && tensors_.find(bias) != nullptr)) {
      add(bias, gguf_name + ".bias", module, true);
    }
  }

  void add(const std::string& name, const std::string& gguf_name, const Module& module,
           bool is_bias) {
    with_tensor(name, [&] {
      if (tensors_.find(name) == nullptr) {
        fail(ErrorCode::not_found,
             "it is missing, and a {} language model needs it. Convert the whole model, under "
             "Transformers' names",
             recipe_.model_type);
      }
      Tensor tensor = tensors_.at(name);
      Shape shape{size_of(module.rows)};
      if (!is_bias && module.columns != Size::none) shape.push_back(size_of(module.columns));
      const bool is_transposed = !is_bias && module.change == Module::Change::transpose;
      if (is_transposed) std::ranges::reverse(shape);
      if (tensor.shape() != shape ||
          !(is_wide_float(tensor.dtype()) || is_float8(tensor.dtype()))) {
        fail(ErrorCode::corrupt,
             "it is {} {}, and the config calls for floats of {}. Check that the config belongs to "
             "these weights",
             dtype_name(tensor.dtype()), format_shape(tensor.shape()), format_shape(shape));
      }
      if (is_transposed) tensor = transpose(tensor);
      if (module.change == Module::Change::pair_rotary_halves)
        tensor = pair_rotary_halves(tensor, sizes_.head);
      out_.checkpoint.tensors.add(gguf_name, std::move(tensor));
    });
    out_.input_names.push_back(name);
    used_.insert(name);
  }

  void check_rest() {
    for (const NamedTensor& entry : tensors_) {
      const std::string& name = entry.name;
      const auto is_ending = [&](std::string_view ending) { return name.ends_with(ending); };
      if (used_.contains(name) || is_ending(".attn.bias") || is_ending(".attn.masked_bias") ||
          is_ending(".rotary_emb.inv_freq"))
        continue;
      if (is_ending(".k_scale") || is_ending(".v_scale")) {
        out_.checkpoint.skipped.push_back({name, "llama.cpp scales its cache by itself"});
        continue;
      }
      // AutoGPTQ gives every linear layer a bias.
      if (is_ending(".bias") && is_all_zeros(entry.tensor)) {
        out_.checkpoint.skipped.push_back({name, "it is all zeros, and llama.cpp needs none"});
        continue;
      }
      throw make_error(ErrorCode::unsupported,
                       "llama.cpp's {} has no place for it. If the model can do without it, leave "
                       "it out with --exclude",
                       recipe_.architecture)
          .in_tensor(name);
    }
  }

  const TensorMap& tensors_;
  const recipes::Recipe& recipe_;
  const recipes::Sizes& sizes_;
  GgufModel& out_;
  std::set<std::string> used_;
};

}  // namespace

GgufModel translate_to_gguf(const Checkpoint& model, const Folder& folder) {
  const auto config = ModelConfig::in(&folder);
  if (!config)
    fail(ErrorCode::not_found,
         "GGUF needs the model's config.json and tokenizer. Put them in the folder of the weights");

  GgufModel result{.checkpoint = {.skipped = model.skipped}};
  const recipes::Recipe& recipe =
      with_file(config->file(), [&]() -> const auto& { return recipes::recipe_for(*config); });
  result.header.set("general.architecture", gguf::Value::text(recipe.architecture));
  result.header.set("general.type", gguf::Value::text("model"));
  const recipes::Sizes sizes = with_file(config->file(), [&] {
    return recipe.describe(recipe, *config, result.header, result.checkpoint);
  });
  for (const NamedTensor& made : result.checkpoint.tensors) result.input_names.push_back(made.name);
  TensorTranslator(model.tensors, recipe, sizes, result)
      .run(config->flag_or(config->root(), "tie_word_embeddings", recipe.is_tied_by_default));
  tokenizers::describe_tokenizer(folder, *config, sizes.vocabulary, result.header,
                                 result.checkpoint.skipped);
  for (std::string& key : config->unread(config->root(), harmless_keys)) {
    result.checkpoint.skipped.push_back(
        {std::move(key), "this setting of the config is not known, and is not written to GGUF"});
  }
  return result;
}

}  // namespace tensorkeep
