#include <fmt/ranges.h>

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/derive/derive.hpp"
#include "models/gguf/file_types.hpp"
#include "models/steps/dtype_rules.hpp"
#include "models/steps/floats.hpp"
#include "models/steps/translate_draft.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"

namespace tensorkeep {
namespace {

using gguf::Value;

constexpr std::size_t max_name_bytes = 63;
constexpr std::size_t max_rank = 4;

/// The keys of a model that is GGUF already.
gguf::Header stored_header(const Model& model) {
  const History& history = history_of(model);
  if (history.gguf) return *history.gguf;
  if (!history.input.open_gguf)
    fail(ErrorCode::invalid_argument, "a GGUF model must come from `open_model` or `to_gguf`");
  gguf::Header header = gguf::read_header(history.input.open_gguf());
  header.tensors.clear();
  return header;
}

/// Gives each tensor its type.
class TypeChooser {
 public:
  TypeChooser(const FileType* file_type, bool is_from_gguf, const QuantizeOptions& options)
      : file_type_(file_type),
        is_from_gguf_(is_from_gguf),
        wants_floats_(file_type != nullptr && block_type(file_type->base).dtype),
        wants_f32_(file_type != nullptr && file_type->base == BlockId::f32),
        kept_(options.keep_float),
        rules_(options.dtype_for) {}

  /// `mixed` is what the file's type gives it, or null. `names` are its own and its input's.
  void place(Weight& weight, const BlockType* mixed, const std::vector<std::string>& names,
             Draft& draft) {
    const Tensor tensor = weight.parts.front().tensor;
    if (weight.name().size() > max_name_bytes || tensor.shape().size() > max_rank) {
      fail(ErrorCode::unsupported,
           "llama.cpp takes names of up to {} bytes, and up to {} dimensions", max_name_bytes,
           max_rank);
    }
    const bool is_kept_float = kept_.has(names) && mixed != nullptr;
    // llama.cpp needs what the mix leaves alone, such as norms, as it is.
    const bool is_matrix =
        mixed != nullptr ||
        (file_type_ == nullptr && tensor.shape().size() > 1 && is_wide_float(tensor.dtype()));
    const auto asked = is_matrix ? rules_.find(names) : std::nullopt;
    const BlockType& type = asked ? block_type(float_file_type(*asked).base)
                            : mixed != nullptr && !is_kept_float ? *mixed
                                                                 : own_type(weight, is_kept_float);
    encode(weight, type, is_from_gguf_ && mixed == nullptr);
    if (is_from_gguf_ && file_type_ != nullptr && !wants_f32_ && mixed == nullptr &&
        tensor.shape().size() >= 2 && weight.name().ends_with(".weight")) {
      draft.skipped.push_back(
          {names.back(), fmt::format("it is written as {}: llama.cpp may need it so", type.name)});
    }
  }

  void finish(Draft& draft) const {
    kept_.check_used();
    rules_.report_unused(draft);
  }

 private:
  /// What a tensor gets that the file's type does not cover.
  const BlockType& own_type(const Weight& weight, bool is_kept_float) const {
    const DType dtype = weight.parts.front().tensor.dtype();
    const bool is_float = is_kept_float || (is_from_gguf_ && wants_floats_);
    if (weight.encoding && weight.encoding->blocks && !is_float)
      return *std::ranges::find(block_types(), weight.encoding->scheme, &BlockType::name);
    if (wants_f32_ && is_wide_float(dtype)) return block_type(BlockId::f32);
    const BlockType* own = plain_block_type(dtype);
    return own != nullptr && (is_from_gguf_ || (is_float && own->bytes == 2))
               ? *own
               : block_type(BlockId::f32);
  }

  static void encode(Weight& weight, const BlockType& type, bool may_be_infinite) {
    if (weight.encoding && weight.encoding->scheme == type.name) return;
    weight.encoding.reset();
    Part& part = weight.parts.front();
    const Tensor input = part.tensor;
    if (type.dtype == input.dtype()) {
      // A mask of another program's model may hold infinities.
      if (!may_be_infinite) part.tensor = finite_only(input);
    } else if (input.bytes() == 0) {
      part.tensor = memory_tensor({type.dtype.value_or(DType::f32), input.shape()}, {});
    } else if (type.dtype) {
      part.tensor = reinterpret(encoded_blocks(input, type, nullptr), {*type.dtype, input.shape()});
    } else {
      part.tally = std::make_shared<LossTally>();
      const Tensor blocks = encoded_blocks(input, type, part.tally);
      part.tensor = decoded_blocks(blocks, type, input.shape());
      weight.encoding = {
          .name = part.name(),
          .scheme = std::string(type.name),
          .type = part.tensor.type(),
          .decode = [values = part.tensor](DType dtype) { return cast(values, dtype); },
          .blocks = blocks};
    }
  }

  const FileType* file_type_;
  bool is_from_gguf_;
  bool wants_floats_;
  bool wants_f32_;
  KeptFloats kept_;
  DTypeRules rules_;
};

const FileType* file_type_named(std::string_view type) {
  const FileType* found = find_file_type(type);
  if (found != nullptr || type.empty()) return found;
  std::vector<std::string_view> names;
  for (const FileType& each : file_types()) names.push_back(each.name);
  fail(ErrorCode::invalid_argument, "GGUF has no type {}. Use one of {}", quote(type),
       fmt::join(names, ", "));
}

/// The keys of a GGUF input that steps have found to be no longer true leave its header too.
void follow_metadata(const Model& result, gguf::Header& header) {
  const auto& metadata = result.checkpoint.metadata;
  std::erase_if(header.fields, [&](const auto& field) {
    return !metadata || !metadata->contains(as_utf8(field.first));
  });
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
  const Model floats = is_from_gguf ? model : as_transformers_floats(model, DType::f32);

  gguf::Header header;
  Model result = derive(floats, [&](Draft& draft) {
    GgufModel described = is_from_gguf ? GgufModel{stored_header(floats), floats.checkpoint}
                                       : translate_draft(model, floats, draft);
    if (file_type == nullptr && !is_from_gguf) {
      const DType own = described.checkpoint.tensors.at("token_embd.weight").dtype();
      file_type = &float_file_type(own == DType::f16 || own == DType::bf16 ? own : DType::f32);
    }
    const auto mix = file_type != nullptr ? choose_types(described, *file_type)
                                          : std::vector<const BlockType*>(draft.weights.size());
    TypeChooser chooser(file_type, is_from_gguf, options);
    for (std::size_t index = 0; index < mix.size(); ++index) {
      Weight& weight = draft.weights[index];
      std::vector<std::string> names{weight.name()};
      if (const Part& part = weight.parts.front(); !part.is_new) {
        names.push_back(floats.checkpoint.tensors[part.origin].name);
        names.push_back(origin_of(floats, part.origin).input_name);
      }
      with_tensor(names.back(), [&] { chooser.place(weight, mix[index], names, draft); });
    }
    chooser.finish(draft);
    header = std::move(described.header);
  });

  if (is_from_gguf && !history_of(model).gguf) follow_metadata(result, header);
  // Steps that changed the types may have removed these.
  const bool has_type = header.find("general.file_type") != nullptr;
  if (file_type != nullptr) header.set("general.file_type", Value::count(file_type->number));
  if (file_type != nullptr || (!has_type && !result.checkpoint.quantized.empty()))
    header.set("general.quantization_version", Value::count(2));
  std::erase_if(result.checkpoint.skipped, [&](const Skipped& entry) {
    return entry.name.starts_with("general.") && header.find(entry.name) != nullptr && is_from_gguf;
  });
  result.format = "gguf";
  result.folder = nullptr;
  change_history(result).gguf = std::make_shared<gguf::Header>(std::move(header));
  return result;
}

}  // namespace tensorkeep
