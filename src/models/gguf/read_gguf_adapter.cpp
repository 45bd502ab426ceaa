#include "models/gguf/read_gguf_adapter.hpp"

#include <algorithm>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/base_weights.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/header_of.hpp"
#include "models/gguf/linked_base.hpp"
#include "models/gguf/linked_updates.hpp"
#include "models/gguf/lora_file.hpp"
#include "models/gguf/translate_back.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::adapters {
namespace {

constexpr const char* gguf_embedding = "token_embd.weight";
constexpr const char* gguf_head = "output.weight";

/// Makes an update suit the tensor as this file stores it.
void fit_to_stored(Update& update, const Tensor& stored) {
  if (auto* replacement = std::get_if<Replacement>(&update.change))
    replacement->values = reshape(replacement->values, stored.shape());
  // llama.cpp's programs store a matrix of one row as a vector.
  const auto* factors = std::get_if<LowRank>(&update.change);
  if (factors == nullptr || stored.shape().size() > 1) return;
  if (factors->magnitude) {
    throw Error(ErrorCode::unsupported,
                "the base stores this weight as a vector, which a DoRA cannot follow. Merge the "
                "adapter into the model that the GGUF file was made from")
        .in_tensor(update.source);
  }
  update.change = Difference{product_of(*factors, update.source), factors->scale};
}

bool is_of_vocabulary(const Update& update) {
  return update.weight == gguf_embedding || update.weight == gguf_head;
}

/// Whether an update of the embedding or the head is one of the other too, where they are tied.
bool is_for_both(const Update& update) {
  const auto* whole = std::get_if<Replacement>(&update.change);
  return whole != nullptr ? whole->is_shared : std::holds_alternative<TokenRows>(update.change);
}

/// False for a model that only gives embeddings. Throws if llama.cpp might ignore such a head.
bool needs_own_head(const Model& base, const gguf::Header& header) {
  const std::string name = text_of_key(header, "general.architecture");
  const auto all = families::all_families();
  const auto family = std::ranges::find(all, name, &families::Family::gguf);
  if (name.empty() || family == all.end() ||
      (*family)->tied_head == families::TiedHead::required_to_be_tied) {
    fail(ErrorCode::unsupported,
         "the base's head is tied to its embedding, and this tensor adapts only one of them. "
         "llama.cpp's {} is not known to take a head of its own, so the two cannot be untied",
         quote(name));
  }
  const families::Architecture architecture(config_from_gguf(header, base.checkpoint.tensors),
                                            "{}");
  return has_head(architecture.layout()) && header.find(name + ".pooling_type") == nullptr;
}

/// A GGUF model with no head uses its embedding for that. Where an update is for only one of the
/// two, the head starts as a copy of the embedding.
void untie_head(const Model& base, const gguf::Header& header, std::vector<Update>& updates) {
  const TensorMap& tensors = base.checkpoint.tensors;
  if (tensors.find(gguf_head) != nullptr) return;
  const auto own = std::ranges::find_if(updates, [](const Update& update) {
    return is_of_vocabulary(update) && !is_for_both(update);
  });
  const bool unties = own != updates.end() &&
                      (with_tensor(own->source, [&] { return needs_own_head(base, header); }) ||
                       std::ranges::count(updates, gguf_head, &Update::weight) > 0);
  std::vector<Update> result;
  if (unties) result.push_back({own->source, gguf_head, Replacement{tensors.at(gguf_embedding)}});
  // A trained copy takes the place of the base's own weight, and so comes after it.
  std::ranges::stable_sort(updates, {}, [](const Update& update) {
    return std::pair(update.change.index(), !is_for_both(update));
  });
  for (Update& update : updates) {
    if (is_of_vocabulary(update) && is_for_both(update)) {
      if (unties) result.push_back({update.source, gguf_head, update.change});
      update.weight = gguf_embedding;
    }
    result.push_back(std::move(update));
  }
  updates = std::move(result);
}

Adapter read_for_gguf(const Model& adapter, const Model& base, bool has_factors) {
  const TensorMap& tensors = base.checkpoint.tensors;
  const gguf::Header header = gguf_header_of(base);
  Adapter result;
  if (has_factors) {
    std::map<std::string, Shape, std::less<>> shapes;
    for (const auto& [name, tensor] : tensors) shapes.emplace(name, tensor.shape());
    if (const Tensor* embedding = tensors.find(gguf_embedding))
      shapes.emplace(gguf_head, embedding->shape());
    result = unpack_lora(adapter, text_of_key(header, "general.architecture"), shapes);
  } else {
    const LinkedBase linked(base, adapter);
    result.left_alone = linked.adapter().left_alone;
    for (const Update& update : linked.adapter().updates) {
      const auto& [link, expert] = linked.weight_of(update);
      std::ranges::move(updates_in_gguf(link, expert, update), std::back_inserter(result.updates));
    }
  }
  untie_head(base, header, result.updates);
  for (Update& update : result.updates) {
    const Tensor* stored = tensors.find(update.weight);
    fit_to_stored(update, stored != nullptr ? *stored : tensors.at(gguf_embedding));
  }
  return result;
}

/// Where a GGUF tensor is in a model of Transformers.
struct PlaceInBase {
  Link link;
  std::size_t position;
};

Adapter read_for_transformers(const Model& adapter, const Model& base) {
  const auto architecture = gguf_architecture_in(base.folder.get());
  const BaseWeights weights(base);
  std::map<std::string, std::string> by_short_name;
  for (const NamedTensor& entry : base.checkpoint.tensors)
    by_short_name.emplace(architecture->short_name(entry.name), entry.name);
  // A tied head need not be stored.
  if (!weights.head().empty())
    by_short_name.emplace(architecture->short_name(weights.head()), weights.head());
  const auto has_weight = [&](const std::string& short_name, const Link& link) {
    const auto found = by_short_name.find(short_name);
    return found != by_short_name.end() && weights.find(found->second)->shape() == link.shape();
  };
  const auto fit_of = [&](const Link& link) {
    if (!has_weight(link.name(), link)) return Fit::absent;
    const bool is_adapted = Words(".lora_a .lora_b").any([&](std::string_view ending) {
      return adapter.checkpoint.tensors.find(link.gguf_names().front().append(ending)) != nullptr;
    });
    return is_adapted ? Fit::exact : Fit::misshapen;
  };

  std::map<std::string, Shape, std::less<>> shapes;
  std::map<std::string, PlaceInBase> places;
  for (const Link& link : links_of(architecture->layout(), fit_of)) {
    if (fit_of(link) == Fit::absent || link.shape().size() < 2) continue;
    const std::vector<std::string> names = link.gguf_names();
    const std::vector<Shape> own = gguf_shapes_of(link);
    for (std::size_t at = 0; at < names.size(); ++at) {
      shapes.emplace(names[at], own.at(at));
      places.emplace(names[at], PlaceInBase{link, at});
    }
  }

  Adapter result = unpack_lora(adapter, architecture->family().gguf, shapes);
  for (Update& update : result.updates) {
    const auto& [link, position] = places.at(update.weight);
    if (!keeps_factors(link)) {
      throw Error(ErrorCode::unsupported,
                  "Transformers stores this weight in another layout, which the factors cannot "
                  "follow. Merge the adapter into the base's GGUF file")
          .in_tensor(update.source);
    }
    update = update_in_transformers(link, position, update);
    if (!has_weight(update.weight, link)) {
      throw make_error(ErrorCode::not_found,
                       "the base has no weight {} of {}, which its config calls for",
                       quote(update.weight), format_shape(link.shape()))
          .in_tensor(update.source);
    }
    update.weight = by_short_name.at(update.weight);
  }
  return result;
}

}  // namespace

Adapter read_gguf_adapter(const Model& adapter, const Model& base) {
  const bool has_factors = adapter.format == "gguf" && has_gguf_factors(adapter.checkpoint.tensors);
  // Other programs, such as ComfyUI, keep a model's own names in GGUF.
  const bool has_gguf_names =
      base.format == "gguf" && base.checkpoint.tensors.find(gguf_embedding) != nullptr;
  if (!has_factors && !has_gguf_names) return read_adapter(adapter, base);
  return with_file(history_of(adapter).input.name, [&] {
    return base.format == "gguf" ? read_for_gguf(adapter, base, has_factors)
                                 : read_for_transformers(adapter, base);
  });
}

}  // namespace tensorkeep::adapters
