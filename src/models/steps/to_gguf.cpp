#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/words.hpp"
#include "models/derive/derive.hpp"
#include "models/gguf/header_of.hpp"
#include "models/gguf/lora_file.hpp"
#include "models/gguf/type_mix.hpp"
#include "models/steps/floats.hpp"
#include "models/steps/merge.hpp"
#include "models/steps/translate_draft.hpp"
#include "models/steps/type_chooser.hpp"

namespace tensorkeep {
namespace {

using gguf::Value;

const FileType* file_type_named(std::string_view type) {
  const FileType* found = find_file_type(type);
  if (found != nullptr || type.empty()) return found;
  std::vector<std::string_view> names;
  for (const FileType& each : file_types()) names.push_back(each.name);
  fail(ErrorCode::invalid_argument, "GGUF has no type {}. Use one of {}", quote(type),
       fmt::join(names, ", "));
}

/// The keys of a GGUF input that steps have found to be no longer true leave its header too.
/// `has_old_types` says that a step took the blocks of some weights, and they have them again.
void follow_metadata(const Model& result, bool has_old_types, gguf::Header& header) {
  constexpr Words type_keys = "general.file_type general.quantization_version";
  const auto& metadata = result.checkpoint.metadata;
  std::erase_if(header.fields, [&](const auto& field) {
    if (has_old_types && type_keys.contains(field.first)) return false;
    return !metadata || !metadata->contains(as_utf8(field.first));
  });
}

/// The type of a model for which none is asked.
const FileType& own_file_type(const GgufModel& model) {
  const DType own = model.checkpoint.tensors.at("token_embd.weight").dtype();
  return float_file_type(own == DType::f16 || own == DType::bf16 ? own : DType::f32);
}

/// The weight's own name, and those that it had before.
std::vector<std::string> names_since_input(const Model& model, const Weight& weight) {
  std::vector<std::string> names{weight.name()};
  if (const Part& part = weight.parts.front(); !part.is_new) {
    names.push_back(model.checkpoint.tensors[part.origin].name);
    names.push_back(origin_of(model, part.origin).input_name);
  }
  return names;
}

/// `draft` is of `model`, and `mix` has a type or null for each of its weights.
void give_types(const Model& model, Draft& draft, const std::vector<const BlockType*>& mix,
                TypeChooser& chooser, WeightedEncoder& encoder) {
  for (std::size_t index = 0; index < mix.size(); ++index) {
    Weight& weight = draft.weights[index];
    const std::vector<std::string> names = names_since_input(model, weight);
    with_tensor(names.back(), [&] { chooser.place(weight, mix[index], names, encoder); });
  }
}

/// llama.cpp needs what it never quantizes, such as norms, in the type that it had.
void undo_casts(const History& history, const std::vector<const BlockType*>& mix, Draft& draft) {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < mix.size(); ++index) {
    Part& part = draft.weights[index].parts.front();
    const auto cast = history.casts.find(&part.tensor.type());
    if (mix[index] != nullptr || cast == history.casts.end()) continue;
    if (cast->second.before.dtype() != part.tensor.dtype()) names.push_back(part.name());
    part.tensor = cast->second.before;
  }
  if (names.empty()) return;
  draft.changed.push_back(
      {names.front(), fmt::format("llama.cpp needs norms and the like in their own type, so the "
                                  "cast does not reach {} such as this one",
                                  count_of(names.size(), "tensor"))});
}

void report_lack_of_experts(Draft& draft) {
  const auto is_mxfp4 = [](const Weight& weight) {
    return weight.encoding && weight.encoding->scheme == block_type(BlockId::mxfp4).name;
  };
  if (std::ranges::any_of(draft.weights, is_mxfp4)) return;
  draft.left_alone.push_back({"MXFP4_MOE",
                              "this type makes only experts MXFP4, and the model has none that "
                              "fit. Its matrices get the types of Q8_0"});
}

void set_file_type(gguf::Header& header, const FileType& type) {
  header.set("general.file_type", Value::count(type.number));
  header.set("general.quantization_version", Value::count(2));
}

/// For a GGUF model that is given no type, and whose blocks may have become floats.
void follow_floats(const Model& model, gguf::Header& header) {
  const History& history = history_of(model);
  if (!model.checkpoint.quantized.empty()) return;
  const auto was_encoded = [](const Origin& origin) { return origin.tally != nullptr; };
  if (history.origins && std::ranges::any_of(*history.origins, was_encoded)) {
    std::erase_if(header.fields, [](const auto& field) {
      return Words("general.file_type quantize.").has_start_of(field.first);
    });
  }
  if (history.dtype) set_file_type(header, float_file_type(*history.dtype));
}

/// The vision tower of `model`, in floats whatever the `file_type` of its text model is.
Model typed_projector(const Model& model, const GgufModel& text, const FileType& file_type,
                      TypeChooser& chooser) {
  const GgufModel& tower = *text.projector;
  const bool is_bf16 = own_file_type(text).base == BlockId::bf16;
  const FileType& type = block_type(file_type.base).dtype
                             ? file_type
                             : float_file_type(is_bf16 ? DType::bf16 : DType::f16);
  std::vector<const BlockType*> mix = choose_types(tower, type, false);
  std::vector<Origin> origins;
  for (const auto& [name, tensor] : tower.checkpoint.tensors) {
    // llama.cpp transposes Gemma's projection, and its convolutions take few types.
    if (name == "mm.input_projection.weight" || tensor.shape().size() > 2)
      mix[origins.size()] = nullptr;
    origins.push_back({name, tower.input_names.at(origins.size())});
  }
  Model floats{tower.checkpoint, "gguf", model.files};
  History& history = change_history(floats);
  history.input = history_of(model).input;
  history.origins = std::make_shared<std::vector<Origin>>(std::move(origins));

  WeightedEncoder encoder(nullptr, tower.checkpoint.tensors, nullptr);
  Model result =
      derive(floats, [&](Draft& draft) { give_types(floats, draft, mix, chooser, encoder); });
  auto header = std::make_shared<gguf::Header>(tower.header);
  set_file_type(*header, type);
  change_history(result).gguf = std::move(header);
  return result;
}

}  // namespace

Model to_gguf(const Model& model, std::string_view type, const QuantizeOptions& options) {
  const FileType* file_type = file_type_named(type);
  const bool is_from_gguf = model.format == "gguf";
  if (!model.components.empty()) {
    throw make_error(
        ErrorCode::unsupported,
        "a pipeline cannot be written as GGUF. Choose one component, as with --root {}",
        printable(model.components.front().name))
        .in_file(history_of(model).input.name);
  }
  const auto matrix =
      options.imatrix.empty() ? nullptr : std::make_shared<const ImportanceMatrix>(options.imatrix);
  const Model floats = is_from_gguf ? model : as_transformers_floats(model, DType::f32);

  gguf::Header header;
  bool is_weighted = false;
  OldBlockTypes old_types(history_of(floats), matrix != nullptr);
  std::shared_ptr<const Model> projector = history_of(model).projector;
  Model result = derive(floats, [&](Draft& draft) {
    GgufModel described = is_from_gguf ? GgufModel{gguf_header_of(floats), floats.checkpoint}
                                       : translate_draft(model, floats, draft);
    if (file_type == nullptr && !is_from_gguf) file_type = &own_file_type(described);
    TypeChooser chooser(file_type, is_from_gguf, options, old_types);
    WeightedEncoder encoder(matrix, described.checkpoint.tensors, file_type);
    // With no file type, the mix only says which tensors can be quantized.
    const FileType& mixed = file_type != nullptr ? *file_type : float_file_type(DType::f32);
    const auto mix = text_of_key(described.header, "general.type") == "adapter"
                         ? adapters::choose_factor_types(described, mixed)
                         : choose_types(described, mixed, matrix != nullptr);
    if (is_from_gguf) undo_casts(history_of(floats), mix, draft);
    give_types(floats, draft, mix, chooser, encoder);
    if (described.projector)
      projector = std::make_shared<Model>(typed_projector(floats, described, mixed, chooser));
    if (mixed.base == BlockId::mxfp4) report_lack_of_experts(draft);
    chooser.finish(draft);
    encoder.finish(draft);
    is_weighted = encoder.has_used_matrix();
    header = std::move(described.header);
  });

  if (is_from_gguf && !history_of(model).gguf)
    follow_metadata(result, old_types.has_restored_all(), header);
  if (file_type == nullptr) follow_floats(result, header);
  // Steps that changed the types may have removed these.
  if (file_type != nullptr) {
    set_file_type(header, *file_type);
  } else if (header.find("general.file_type") == nullptr && !result.checkpoint.quantized.empty()) {
    header.set("general.quantization_version", Value::count(2));
  }
  if (is_weighted) matrix->describe_in(header);
  std::erase_if(result.checkpoint.skipped, [&](const Skipped& entry) {
    return is_from_gguf && Words("general. quantize.").has_start_of(entry.name) &&
           header.find(entry.name) != nullptr;
  });
  // So that no output replaces it.
  if (matrix) result.files.push_back(matrix->file());
  result.format = "gguf";
  result.folder = nullptr;
  if (!type.empty()) withdraw_narrowing(result);
  History& history = change_history(result);
  history.gguf = std::make_shared<gguf::Header>(std::move(header));
  history.projector = std::move(projector);
  history.block_types.clear();
  history.casts.clear();
  history.dtype.reset();
  if (!is_from_gguf) history.gguf_tensors = std::make_shared<TensorMap>(result.checkpoint.tensors);
  return result;
}

}  // namespace tensorkeep
