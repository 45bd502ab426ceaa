#include "models/gguf/lora_file.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/nearest.hpp"
#include "core/base/text.hpp"
#include "models/gguf/header_of.hpp"
#include "models/gguf/linked_updates.hpp"
#include "models/gguf/type_mix.hpp"
#include "models/gguf/unquantized.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

namespace tensorkeep::adapters {
namespace {

using Shapes = std::map<std::string, Shape, std::less<>>;

constexpr const char* down_ending = ".lora_a";
constexpr const char* up_ending = ".lora_b";
constexpr const char* alpha_key = "adapter.lora.alpha";
/// They say what an adapter is for, and change no result.
constexpr Words descriptive_keys = "adapter.type adapter.lora.task_name adapter.lora.prompt_prefix";

/// llama.cpp looks up a token's row in `.lora_a`, and multiplies that by `.lora_b`. So the first is
/// what other weights have as the second, and the second is the other one transposed.
bool has_flipped_factors(std::string_view weight) { return weight.ends_with("token_embd.weight"); }

/// The updates of one GGUF tensor.
struct AdaptedTensor {
  std::string name;
  std::string source;
  /// For each matrix in it. Several updates of one matrix are one whose rank is the sum of theirs.
  std::map<std::uint64_t, std::vector<LowRank>> matrices = {};
  /// The highest of any matrix.
  std::uint64_t rank = 0;

  /// With this alpha, llama.cpp gives `part` its scale.
  float alpha_of(const LowRank& part) const {
    return static_cast<float>(part.scale * static_cast<double>(rank));
  }
};

std::vector<AdaptedTensor> by_tensor(const std::vector<Update>& updates) {
  std::vector<AdaptedTensor> tensors;
  std::map<std::string_view, std::size_t> positions;
  for (const Update& update : updates) {
    const auto [position, is_new] = positions.emplace(update.weight, tensors.size());
    if (is_new) tensors.push_back({update.weight, update.source});
    AdaptedTensor& tensor = tensors[position->second];
    const auto& factors = std::get<LowRank>(update.change);
    std::vector<LowRank>& parts = tensor.matrices[factors.first_row / factors.up.shape()[0]];
    parts.push_back(factors);
    std::uint64_t rank = 0;
    for (const LowRank& part : parts) rank += part.up.shape()[1];
    tensor.rank = std::max(tensor.rank, rank);
  }
  return tensors;
}

/// The one that leaves the most factors as they are. It is never 0, which llama.cpp takes for a
/// scale of 1.
float commonest_alpha(const std::vector<AdaptedTensor>& tensors) {
  std::map<float, std::size_t> counts;
  for (const AdaptedTensor& tensor : tensors) {
    const float alpha = tensor.alpha_of(tensor.matrices.begin()->second.front());
    if (std::isnormal(alpha)) ++counts[alpha];
  }
  const auto count_of = [](const auto& pair) { return pair.second; };
  return counts.empty() ? 1 : std::ranges::max_element(counts, {}, count_of)->first;
}

/// Side by side, in a dtype that llama.cpp multiplies and that holds them all.
Tensor joined_factors(std::vector<Tensor> factors, std::size_t axis) {
  const DType first = factors.front().dtype();
  const auto is_first = [&](const Tensor& each) { return each.dtype() == first; };
  if ((first != DType::f16 && first != DType::bf16) || !std::ranges::all_of(factors, is_first)) {
    for (Tensor& each : factors) each = cast(each, DType::f32);
  }
  return factors.size() == 1 ? factors.front() : concatenate(factors, axis);
}

/// `.lora_a` and `.lora_b`, before any flip. Sets `is_folded` if a scale goes into the second.
std::pair<Tensor, Tensor> stacked_factors(const AdaptedTensor& tensor, std::uint64_t experts,
                                          float alpha, bool& is_folded) {
  const LowRank& first = tensor.matrices.begin()->second.front();
  const Shape down_shape{tensor.rank, first.down.shape()[1]};
  const Shape up_shape{first.up.shape()[0], tensor.rank};
  // An expert with no update gets zeros, and so does the rest of a lower rank.
  const std::uint64_t count = std::max<std::uint64_t>(1, experts);
  std::vector<Tensor> downs(count, families::zeros({first.down.dtype(), down_shape}));
  std::vector<Tensor> ups(count, families::zeros({first.up.dtype(), up_shape}));
  for (const auto& [expert, parts] : tensor.matrices) {
    std::vector<Tensor> own_downs;
    std::vector<Tensor> own_ups;
    for (const LowRank& part : parts) {
      const bool has_alpha = tensor.alpha_of(part) == alpha;
      const double rest = part.scale * static_cast<double>(tensor.rank) / alpha;
      own_downs.push_back(part.down);
      own_ups.push_back(has_alpha ? part.up : weighted_sum({{cast(part.up, DType::f32), rest}}));
      is_folded |= !has_alpha;
    }
    downs.at(expert) = padded_with_zeros(joined_factors(own_downs, 0), 0, 0, tensor.rank);
    ups.at(expert) = padded_with_zeros(joined_factors(own_ups, 1), 1, 0, tensor.rank);
  }
  const auto stack = [&](const std::vector<Tensor>& matrices, Shape shape) {
    if (experts > 0) shape.insert(shape.begin(), experts);
    return reshape(joined_factors(matrices, 0), shape);
  };
  return {stack(downs, down_shape), stack(ups, up_shape)};
}

/// What the keys of a LoRA say.
struct LoraKeys {
  double alpha = 0;

  double scale(std::uint64_t rank) const {
    return alpha == 0 ? 1 : alpha / static_cast<double>(rank);
  }
};

LoraKeys read_lora_keys(const gguf::Header& header, std::string_view architecture,
                        std::vector<Note>& left_alone) {
  if (const std::string type = text_of_key(header, "adapter.type"); type != "lora") {
    fail(ErrorCode::unsupported,
         "the key 'adapter.type' is {}, and only GGUF adapters of the type 'lora' are applied",
         quote(type));
  }
  if (const std::string own = text_of_key(header, "general.architecture"); own != architecture) {
    fail(ErrorCode::invalid_argument,
         "the adapter is for the architecture {}, and the base is {}. Name the model that the "
         "adapter was trained on",
         quote(own), quote(architecture));
  }
  LoraKeys keys;
  for (const auto& [key, value] : header.fields) {
    if (!key.starts_with("adapter.") || descriptive_keys.contains(key)) continue;
    if (key == alpha_key) {
      const EditableJson alpha = json_of(value);
      if (!alpha.is_number()) fail_damaged("the key {} is not a finite number", quote(key));
      keys.alpha = alpha.get<double>();
    } else if (key.starts_with("adapter.alora.")) {
      fail(ErrorCode::unsupported,
           "this adapter is an aLoRA, which acts only after its invocation tokens, so it cannot be "
           "merged. Give it to llama.cpp's --lora");
    } else {
      left_alone.push_back({key, "this key of the adapter is not known, and has no effect"});
    }
  }
  return keys;
}

/// llama.cpp's programs drop the outer dimensions that are 1.
Shape in_three_dimensions(Shape shape) {
  if (shape.size() < 3) shape.insert(shape.begin(), 3 - shape.size(), 1);
  return shape;
}

void unpack_factors(const std::string& weight, const Shape& shape, const TensorMap& tensors,
                    const LoraKeys& keys, std::vector<Update>& updates) {
  const Tensor* lora_a = tensors.find(weight + down_ending);
  const Tensor* lora_b = tensors.find(weight + up_ending);
  if (lora_a == nullptr || lora_b == nullptr)
    fail_damaged("the other factor, {}, is missing",
                 quote(weight + (lora_a == nullptr ? down_ending : up_ending)));
  const auto widened = [](const Tensor* factor) {
    return reshape(*factor, in_three_dimensions(factor->shape()));
  };
  const bool is_flipped = has_flipped_factors(weight);
  const Tensor up = widened(is_flipped ? lora_a : lora_b);
  const Tensor down = is_flipped ? transpose(widened(lora_b)) : widened(lora_a);
  const Shape sizes = in_three_dimensions(shape);
  const std::uint64_t rank = up.shape().back();
  if (sizes.size() != 3 || up.shape() != Shape{sizes[0], sizes[1], rank} ||
      down.shape() != Shape{sizes[0], rank, sizes[2]} || up.bytes() == 0 || down.bytes() == 0 ||
      !is_wide_float(up.dtype()) || !is_wide_float(down.dtype())) {
    fail(
        ErrorCode::invalid_argument,
        "the factors are {} {} and {} {}, which do not fit the base's weight of {}. Name the model "
        "that the adapter was trained on",
        dtype_name(lora_a->dtype()), format_shape(lora_a->shape()), dtype_name(lora_b->dtype()),
        format_shape(lora_b->shape()), format_shape(shape));
  }
  for (std::uint64_t expert = 0; expert < sizes[0]; ++expert) {
    const auto own = [&](const Tensor& stack) {
      const Shape matrix(stack.shape().begin() + 1, stack.shape().end());
      return reshape(slice(stack, std::array{Slice{expert, 1}}), matrix);
    };
    updates.push_back({weight + down_ending, weight,
                       LowRank{own(up), own(down), keys.scale(rank), expert * sizes[1]}});
  }
}

[[noreturn]] void fail_without_weight(std::string_view weight, const Shapes& shapes) {
  std::vector<std::string_view> names;
  for (const auto& pair : shapes) names.push_back(pair.first);
  fail(ErrorCode::not_found,
       "the base has no weight {}. The nearest are {}. Name the model that the adapter was trained "
       "on",
       quote(weight), nearest_names(weight, names));
}

}  // namespace

std::optional<std::string_view> weight_of_factor(std::string_view name) {
  if (!name.ends_with(down_ending) && !name.ends_with(up_ending)) return std::nullopt;
  return split_module(name).first;
}

bool has_gguf_factors(const TensorMap& tensors) {
  return std::ranges::any_of(
      tensors, [](const NamedTensor& entry) { return weight_of_factor(entry.name).has_value(); });
}

GgufModel pack_lora(const std::vector<Update>& updates, std::string_view architecture,
                    const std::function<std::uint64_t(const std::string&)>& experts_in,
                    std::vector<Note>& changed) {
  const std::vector<AdaptedTensor> tensors = by_tensor(updates);
  const float alpha = commonest_alpha(tensors);
  GgufModel lora;
  lora.header.set("general.architecture", gguf::Value::text(architecture));
  lora.header.set("general.type", gguf::Value::text("adapter"));
  lora.header.set("adapter.type", gguf::Value::text("lora"));
  lora.header.set(alpha_key, gguf::Value::real(alpha));

  std::uint64_t folded = 0;
  for (const AdaptedTensor& tensor : tensors) {
    bool is_folded = false;
    auto [down, up] = stacked_factors(tensor, experts_in(tensor.name), alpha, is_folded);
    folded += is_folded ? 1 : 0;
    const bool is_flipped = has_flipped_factors(tensor.name);
    lora.checkpoint.tensors.add(tensor.name + down_ending, finite_only(is_flipped ? up : down));
    lora.checkpoint.tensors.add(tensor.name + up_ending,
                                finite_only(is_flipped ? transpose(down) : up));
    lora.input_names.insert(lora.input_names.end(), 2, tensor.source);
  }
  if (folded > 0) {
    changed.push_back(
        {alpha_key, fmt::format("the file has one alpha, {}, so the factors of {} of "
                                "its {} weights are multiplied to keep their scales",
                                alpha, with_commas(folded), with_commas(tensors.size()))});
  }
  return lora;
}

Adapter unpack_lora(const Model& adapter, std::string_view architecture, const Shapes& shapes) {
  Adapter result;
  const LoraKeys keys = read_lora_keys(gguf_header_of(adapter), architecture, result.left_alone);
  const TensorMap& tensors = adapter.checkpoint.tensors;
  std::set<std::string_view> done;
  for (const NamedTensor& entry : tensors) {
    with_tensor(entry.name, [&] {
      const auto weight = weight_of_factor(entry.name);
      if (!weight && entry.name.ends_with("_norm.weight")) {
        result.left_alone.push_back(
            {entry.name, "llama.cpp ignores the norms of an adapter, so this one is not merged"});
      } else if (!weight) {
        fail(ErrorCode::unsupported,
             "this tensor is no factor of a LoRA, so llama.cpp would refuse the adapter too");
      } else if (done.insert(*weight).second) {
        const auto shape = shapes.find(*weight);
        if (shape == shapes.end()) fail_without_weight(*weight, shapes);
        unpack_factors(shape->first, shape->second, tensors, keys, result.updates);
      }
    });
  }
  return result;
}

std::vector<const BlockType*> choose_factor_types(const GgufModel& lora, const FileType& type) {
  const std::string architecture = text_of_key(lora.header, "general.architecture");
  // MXFP4_MOE is Q8_0 for all but a model's own experts.
  const BlockId wanted = type.base == BlockId::mxfp4 ? BlockId::q8_0 : type.base;
  std::vector<const BlockType*> chosen;
  for (const auto& [name, tensor] : lora.checkpoint.tensors) {
    const auto weight = weight_of_factor(name);
    const bool takes_type = weight && is_quantizable(architecture, *weight, tensor.type());
    chosen.push_back(takes_type ? &block_type(type_that_fits(wanted, tensor.shape().back()))
                                : nullptr);
  }
  return chosen;
}

}  // namespace tensorkeep::adapters
