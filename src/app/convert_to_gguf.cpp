#include "app/convert_to_gguf.hpp"

#include <algorithm>
#include <map>

#include "app/destination.hpp"
#include "app/model_folder.hpp"
#include "app/quantized_report.hpp"
#include "app/read_from.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/glob.hpp"
#include "core/base/text.hpp"
#include "core/tensor/text_tensor.hpp"
#include "models/gguf/file_types.hpp"
#include "transforms/blocks/block_tensor.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;
using gguf::Value;

constexpr std::size_t max_name_bytes = 63;
constexpr std::size_t max_rank = 4;

GgufModel describe_model(const Location& input, const Model& model, const Selection& selection) {
  if (model.format != "gguf") {
    const auto folder = folder_around(input);
    GgufModel result = translate_to_gguf(selection.checkpoint, *folder);
    result.header.set("general.name", Value::text(as_utf8(folder->name())));
    return result;
  }
  const std::string first = fs::path(model.files.front().name).filename();
  const auto file = first == input.leaf() ? source_at(input) : folder_around(input)->open(first);
  GgufModel result{gguf::read_header(file), selection.checkpoint, selection.input_names};
  result.header.tensors.clear();
  for (const char* key : {"split.no", "split.count", "split.tensors.count"})
    result.header.erase(key);
  return result;
}

const BlockType* plain_type(DType dtype) {
  const auto found = std::ranges::find(block_types(), dtype, &BlockType::dtype);
  return found == block_types().end() ? nullptr : &*found;
}

/// Null to keep the types of a GGUF input.
const FileType* file_type_for(const GgufModel& model, bool is_from_gguf,
                              const ConvertOptions& options) {
  if (!options.quantize.empty()) return find_file_type(options.quantize);
  if (options.dtype) {
    if (const FileType* type = find_file_type(dtype_name(*options.dtype))) return type;
    fail(ErrorCode::invalid_argument, "GGUF has no {}. Use f32, f16 or bf16",
         dtype_name(*options.dtype));
  }
  if (is_from_gguf) return options.input.dequantize ? find_file_type("F32") : nullptr;
  const FileType* own =
      find_file_type(dtype_name(model.checkpoint.tensors.at("token_embd.weight").dtype()));
  return own != nullptr ? own : find_file_type("F32");
}

/// Gives each tensor its type and its place in the file.
class Planner {
 public:
  Planner(GgufModel& model, const Model& input, std::string input_name,
          const ConvertOptions& options)
      : source_name_(std::move(input_name)),
        model_(model),
        options_(options),
        is_from_gguf_(input.format == "gguf") {
    for (const QuantizedWeight& weight : input.checkpoint.quantized) {
      if (is_from_gguf_) quantized_.emplace(weight.name, &weight);
    }
  }

  FilePlan plan(ConvertReport& report) {
    const FileType* file_type = file_type_for(model_, is_from_gguf_, options_);
    const TensorMap& tensors = model_.checkpoint.tensors;
    const auto chosen = file_type != nullptr ? choose_types(model_, *file_type)
                                             : std::vector<const BlockType*>(tensors.size());
    if (file_type != nullptr) {
      model_.header.set("general.file_type", Value::count(file_type->number));
      model_.header.set("general.quantization_version", Value::count(2));
    }
    for (const auto& [key, value] : options_.metadata) set_text(key, value);
    wants_floats_ =
        options_.input.dequantize || (file_type != nullptr && block_type(file_type->base).dtype);
    wants_f32_ = file_type != nullptr && file_type->base == BlockId::f32;

    FilePlan file;
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const std::string& input_name = model_.input_names[index];
      const Tensor bytes = with_tensor(
          input_name, [&] { return place(tensors[index], input_name, chosen[index], file.size); });
      file.placements.push_back({read_from(source_name_, bytes), input_name, file.size});
      report.tensors.push_back(
          {tensors[index].name,
           input_name,
           {find_block_type(model_.header.tensors.back().type)->dtype.value_or(DType::f32),
            tensors[index].tensor.shape()}});
      report.bytes += bytes.bytes();
      if (is_from_gguf_ && file_type != nullptr && !wants_f32_ && chosen[index] == nullptr &&
          tensors[index].tensor.shape().size() >= 2 && input_name.ends_with(".weight")) {
        report.skipped.push_back(
            {input_name, fmt::format("it is written as {}: llama.cpp may need it so",
                                     find_block_type(model_.header.tensors.back().type)->name)});
      }
      // As a placement, so that a pipe gets it too.
      const std::uint64_t end = file.size + bytes.bytes();
      file.size = round_up(end, model_.header.alignment());
      file.placements.push_back(
          {text_tensor(std::string(file.size - end, '\0')), std::nullopt, end});
    }
    const Tensor header = text_tensor(gguf::header_bytes(model_.header));
    for (Placement& placement : file.placements) placement.offset += header.bytes();
    file.placements.insert(file.placements.begin(), {header});
    file.size += header.bytes();
    return file;
  }

  const std::vector<EncodedWeight>& encoded() const { return encoded_; }

 private:
  void set_text(const std::string& key, const std::string& text) {
    const Value* old = model_.header.find(key);
    if ((old != nullptr && old->kind != gguf::Kind::text) || key == "general.alignment" ||
        key.starts_with("split.") || key.empty())
      fail(ErrorCode::invalid_argument, "the GGUF key {} is not text, and only text can be set",
           quote(key));
    model_.header.set(key, Value::text(text));
  }

  /// What a tensor gets that the file's type does not cover.
  const BlockType& own_type(const Tensor& tensor, const QuantizedWeight* stored,
                            bool is_kept_float) const {
    if (stored != nullptr)
      return is_kept_float ? block_type(BlockId::f32)
                           : *std::ranges::find(block_types(), stored->scheme, &BlockType::name);
    if (wants_f32_ && is_wide_float(tensor.dtype())) return block_type(BlockId::f32);
    const BlockType* own = plain_type(tensor.dtype());
    return own != nullptr && (is_from_gguf_ || (is_kept_float && own->bytes == 2))
               ? *own
               : block_type(BlockId::f32);
  }

  Tensor place(const NamedTensor& entry, const std::string& input_name, const BlockType* chosen,
               std::uint64_t offset) {
    const auto& [name, tensor] = entry;
    if (name.size() > max_name_bytes || tensor.shape().size() > max_rank)
      fail(ErrorCode::unsupported,
           "llama.cpp takes names of up to {} bytes, and up to {} dimensions", max_name_bytes,
           max_rank);
    const auto found = quantized_.find(input_name);
    const QuantizedWeight* stored = found == quantized_.end() ? nullptr : found->second;
    const bool is_kept_float =
        chosen != nullptr && (is_any_glob_match(options_.keep_float, name) ||
                              is_any_glob_match(options_.keep_float, input_name));
    const BlockType& type =
        chosen != nullptr && !is_kept_float
            ? *chosen
            : own_type(tensor, stored, is_kept_float || (is_from_gguf_ && wants_floats_));
    model_.header.tensors.push_back(
        {name, tensor.shape(), static_cast<std::uint32_t>(type.id), offset});
    if (stored != nullptr && stored->scheme == type.name && stored->blocks) return *stored->blocks;
    if (tensor.bytes() == 0 || (type.dtype == tensor.dtype() && !is_wide_float(tensor.dtype())))
      return tensor;
    // A mask of another program's model may hold infinities.
    if (type.dtype == tensor.dtype())
      return is_from_gguf_ && chosen == nullptr ? tensor : finite_only(tensor);
    if (type.dtype) return encoded_blocks(tensor, type, nullptr);
    return encoded_blocks(
        tensor, type,
        encoded_
            .emplace_back(EncodedWeight{name, std::string(type.name), tensor.shape(),
                                        type.size_of(tensor.shape())})
            .tally);
  }

  std::string source_name_;
  GgufModel& model_;
  const ConvertOptions& options_;
  bool is_from_gguf_;
  bool wants_floats_ = false;
  bool wants_f32_ = false;
  std::map<std::string, const QuantizedWeight*> quantized_;
  std::vector<EncodedWeight> encoded_;
};

void check_output(const Model& model, const Location& output, const ConvertOptions& options) {
  if (options.max_shard_bytes)
    fail(ErrorCode::invalid_argument, "GGUF is written as one file. Cut it with llama-gguf-split");
  for (const ModelFile& file : model.files) {
    if (is_same_place(file.name, output))
      fail(ErrorCode::invalid_argument,
           "it is the input, which would be lost. Choose another output");
  }
  if (!options.force) refuse_existing(output);
}

}  // namespace

void convert_to_gguf(const Location& input, const Model& model, const Selection& selection,
                     const Location& output, const ConvertOptions& options, ConvertReport& report) {
  with_file(output.text(), [&] { check_output(model, output, options); });
  GgufModel described =
      with_file(input.text(), [&] { return describe_model(input, model, selection); });
  report.skipped = described.checkpoint.skipped;
  Planner planner(described, model, input.text(), options);
  FilePlan plan = with_file(input.text(), [&] { return planner.plan(report); });
  check_globs_match(options.keep_float, report);
  if (!options.dry_run) {
    stage_file(std::move(plan), output, {options.durable, options.transfer}).commit();
  }
  report.quantized = report_on(planner.encoded());
}

}  // namespace tensorkeep
