#include "models/gguf/linked_base.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "models/adapters/adapter_tensors.hpp"
#include "models/config/text_folder.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/header_of.hpp"
#include "models/gguf/translate_back.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::adapters {
namespace {

constexpr std::string_view unknown_base =
    "the layout that llama.cpp wants for the architecture {} is not known. `tensorkeep families` "
    "lists those for which it is";

/// Whether it was trained on experts that were modules of their own, as in Transformers 4.
bool has_single_experts(const Model& adapter) {
  return std::ranges::any_of(adapter.checkpoint.tensors, [](const NamedTensor& entry) {
    constexpr std::string_view experts = ".experts.";
    const std::size_t at = entry.name.find(experts);
    return at != std::string::npos && parse_count(entry.name.substr(at + experts.size(), 1));
  });
}

void check_in_text_model(const Model& adapter, const families::Architecture& architecture) {
  for (const NamedTensor& entry : adapter.checkpoint.tensors) {
    const std::string name = architecture.short_name(unwrapped(entry.name));
    for (const families::Apart& part : architecture.layout().parts_apart()) {
      if (!name.starts_with(part.start)) continue;
      throw make_error(ErrorCode::unsupported,
                       "this tensor adapts {}, which is no part of the GGUF file of a text model. "
                       "Merge the adapter into the base's Transformers checkpoint with --adapter",
                       quote(part.start + "*"))
          .in_tensor(entry.name);
    }
  }
}

/// Makes `next` a part of `last`, if it is the other half of the same matrix. `read_adapter` cuts
/// a LoRA on fused experts into the gate's half and the rest, which share their other factor. As
/// two updates they would double the rank.
bool join_halves(Update& last, const Update& next, const Link& link) {
  auto* first = std::get_if<LowRank>(&last.change);
  const auto* second = std::get_if<LowRank>(&next.change);
  if (first == nullptr || second == nullptr || last.source != next.source ||
      last.weight != next.weight || link.shape().size() != 3)
    return false;
  const std::uint64_t rows = link.shape()[1];
  if (first->first_row / rows != second->first_row / rows) return false;
  if (link.module->has_inputs_first) {
    first->down = concatenate({first->down, second->down}, 1);
  } else {
    first->up = concatenate({first->up, second->up}, 0);
  }
  return true;
}

}  // namespace

bool has_head(const families::Layout& layout) {
  return std::ranges::any_of(layout.modules(), [](const families::Module& module) {
    return Link{&module}.is(families::roles::head);
  });
}

std::unique_ptr<families::Architecture> gguf_architecture_in(const Folder* folder) {
  const auto config = ModelConfig::in(folder);
  if (!config) {
    throw Error(ErrorCode::not_found,
                "the base has no config.json, which says how llama.cpp lays out its weights. Name "
                "the folder of the model that the adapter was trained on")
        .in_file(folder != nullptr ? folder->path_of("") : "");
  }
  return with_file(config->file(), [&] {
    auto architecture = std::make_unique<families::Architecture>(*config, unknown_base);
    if (architecture->family().gguf.empty())
      fail(ErrorCode::unsupported, unknown_base, quote(config->model_type()));
    return architecture;
  });
}

LinkedBase::LinkedBase(const Folder& folder, const Model& adapter)
    : architecture_(gguf_architecture_in(&folder)),
      gguf_name_(architecture_->family().gguf),
      shares_embedding_(has_head(architecture_->layout()) && architecture_->is_tied() &&
                        architecture_->family().tied_head != families::TiedHead::copied) {
  read(adapter, json_text(editable_copy(*ModelConfig::in(&folder))), nullptr);
}

LinkedBase::LinkedBase(const Model& gguf, const Model& adapter) {
  const TensorMap& tensors = gguf.checkpoint.tensors;
  const gguf::Header header = gguf_header_of(gguf);
  gguf_name_ = text_of_key(header, "general.architecture");
  const EditableJson config = with_file(history_of(gguf).input.name, [&] {
    if (std::ranges::count(families::all_families(), gguf_name_, &families::Family::gguf) == 0 ||
        gguf_name_.empty())
      fail(ErrorCode::unsupported, unknown_base, quote(gguf_name_));
    EditableJson made = config_from_gguf(header, tensors);
    architecture_ = std::make_unique<families::Architecture>(made, unknown_base);
    return made;
  });
  shares_embedding_ = has_head(architecture_->layout()) && tensors.find("output.weight") == nullptr;
  read(adapter, json_text(config), &tensors);
}

void LinkedBase::read(const Model& adapter, const std::string& config, const TensorMap* gguf) {
  with_file(history_of(adapter).input.name, [&] {
    check_in_text_model(adapter, *architecture_);
    const auto is_in_base = [&](const Link& link) {
      return gguf == nullptr || gguf->find(link.gguf_names().front()) != nullptr;
    };
    // Either way of storing experts takes either kind of adapter, but its own takes the least room.
    const bool prefers_single = has_single_experts(adapter);
    const auto fit_of = [&](const Link& link) {
      if (!is_in_base(link)) return Fit::absent;
      const bool is_expert = link.module->role.split == families::Split::experts;
      return !is_expert || (link.module->experts > 0) == prefers_single ? Fit::exact
                                                                        : Fit::misshapen;
    };
    Model stand_in{.format = "safetensors", .folder = text_folder("base", {{config_name, config}})};
    for (const Link& link : links_of(architecture_->layout(), fit_of)) {
      if (!is_in_base(link) && !link.is(families::roles::head)) continue;
      check_limit(Limit::tensors, weights_.size() + link.count());
      const Tensor zeros = families::zeros({DType::f32, link.shape()});
      const std::string prefix = link.module->is_outside ? "" : architecture_->prefix();
      for (std::uint64_t expert = 0; expert < link.count(); ++expert) {
        stand_in.checkpoint.tensors.add(prefix + link.name(expert), zeros);
        weights_.emplace(prefix + link.name(expert), LinkedWeight{link, expert});
      }
    }

    adapter_ = read_adapter(adapter, stand_in);
    std::vector<Update>& updates = adapter_.updates;
    for (Update& update : std::exchange(updates, {})) {
      const Link& link = weight_of(update).link;
      if (element_count(link.shape()) == 0) {
        throw make_error(ErrorCode::corrupt,
                         "the base's config gives this weight the shape {}, which has no values. "
                         "Check that it is the config of the model",
                         format_shape(link.shape()))
            .in_tensor(update.source);
      }
      if (updates.empty() || !join_halves(updates.back(), update, link))
        updates.push_back(std::move(update));
    }
  });
}

const LinkedWeight& LinkedBase::weight_of(const Update& update) const {
  const auto found = weights_.find(update.weight);
  if (found != weights_.end()) return found->second;
  throw make_error(
      ErrorCode::unsupported,
      "this tensor adds the weight {}, which the base lacks in GGUF. Merge the adapter "
      "into the base's Transformers checkpoint with --adapter",
      quote(update.weight))
      .in_tensor(update.source);
}

}  // namespace tensorkeep::adapters
