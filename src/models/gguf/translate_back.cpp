#include "models/gguf/translate_back.hpp"

#include <cmath>
#include <set>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/architectures/architecture.hpp"
#include "models/gguf/header_of.hpp"
#include "models/gguf/links.hpp"
#include "models/gguf/pooling.hpp"
#include "models/tokenizers/from_gguf.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

using families::Family;
using families::GgufImport;

/// They describe the file, or the tokenizer's files answer for them.
constexpr Words answered_starts =
    "general.architecture general.type general.file_type general.quantization_version "
    "general.alignment general.sampling. tokenizer. split. quantize.";

bool is_close(const EditableJson& left, const EditableJson& right) {
  if (left.is_array() && right.is_array())
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), is_close);
  // A value for each layer may be given once.
  if (left.is_array() || right.is_array()) {
    const EditableJson& list = left.is_array() ? left : right;
    return std::all_of(list.begin(), list.end(), [&](const EditableJson& item) {
      return is_close(item, left.is_array() ? right : left);
    });
  }
  if (left.is_number_float() || right.is_number_float()) {
    return left.is_number() && right.is_number() &&
           std::abs(left.get<double>() - right.get<double>()) <=
               1e-4 * std::abs(left.get<double>());
  }
  return left == right;
}

EditableJson keys_of(const gguf::Header& header, const std::string& architecture) {
  EditableJson keys = EditableJson::object();
  for (const auto& [key, value] : header.fields) {
    if (key.starts_with(architecture + "."))
      append_member(keys, as_utf8(key.substr(architecture.size() + 1)), json_of(value));
  }
  return keys;
}

/// These tell apart the families that differ only in their tokenizers.
EditableJson with_tokenizer_keys(EditableJson keys, const gguf::Header& header) {
  for (const char* key : {"tokenizer.ggml.model", "tokenizer.ggml.padding_token_id"}) {
    if (const gguf::Value* value = header.find(key)) keys[key] = json_of(*value);
  }
  return keys;
}

GgufImport import_of(const gguf::Header& header, const std::string& architecture,
                     const EditableJson& keys, const TensorMap& tensors) {
  return {families::Settings(with_tokenizer_keys(keys, header), architecture + ".", "the file"),
          tensors};
}

const Family& family_in(const std::string& architecture, const GgufImport& in) {
  const Family* usual = nullptr;
  for (const Family* family : families::all_families()) {
    if (family->gguf != architecture) continue;
    if (family->comes_back_as != nullptr) return *family->comes_back_as;
    if (family->class_name.empty()) continue;
    if (family->is_in != nullptr && family->is_in(in)) return *family;
    if (family->is_in == nullptr && usual == nullptr) usual = family;
  }
  if (usual != nullptr) return *usual;
  if (architecture == "clip") {
    fail(ErrorCode::unsupported,
         "this file is a vision projector (mmproj), which Transformers cannot load by itself. "
         "Without --layout, the tensors keep their GGUF names");
  }
  fail(ErrorCode::unsupported,
       "the GGUF architecture {} has no known layout in Transformers. `tensorkeep families` lists "
       "those that do. Without --layout, the tensors keep their GGUF names",
       quote(architecture));
}

/// That of its largest tensor.
DType main_dtype(const TensorMap& tensors) {
  const auto elements = [](const NamedTensor& entry) { return entry.tensor.type().elements(); };
  return std::ranges::max_element(tensors, {}, elements)->tensor.dtype();
}

EditableJson config_of(const Family& family, GgufImport& in) {
  const Tensor* embedding = in.tensors.find("token_embd.weight");
  if (embedding == nullptr || embedding->shape().size() != 2)
    fail(ErrorCode::not_found, "the file has no matrix 'token_embd.weight'. Get the whole model");
  std::string_view type;
  family.model_types.any([&](std::string_view first) { return type = first, true; });
  in.config = {{"architectures", {family.class_name}},
               {"model_type", type},
               {"dtype", framework_name(main_dtype(in.tensors))},
               {"vocab_size", embedding->shape()[0]},
               {"tie_word_embeddings", !in.has_tensor("output.weight")}};
  // A class's default ids belong to another vocabulary.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) in.config[key] = nullptr;
  families::import_keys(family, in);
  EditableJson config = in.config;
  families::each_pair(family, &Family::aliases,
                      [&](const std::string& key, const std::string& own) {
                        if (!config.contains(key)) return;
                        EditableJson value = config[key];
                        config.erase(key);
                        config[own] = std::move(value);
                      });
  return config;
}

class Importer {
 public:
  Importer(const GgufImport& in, const families::Architecture& architecture, TransformersModel& out)
      : in_(in),
        architecture_(architecture),
        out_(out),
        used_(in.settled.begin(), in.settled.end()) {}

  /// The config is right if it exports to what the file has.
  void check_settings(const EditableJson& keys) {
    const families::GgufExport again =
        families::export_keys(architecture_.family(), architecture_.layout(), nullptr);
    for (const auto& [key, value] : keys.items()) {
      const std::string name = in_.keys.path_of(key);
      if (used_.contains(key) || key == "vocab_size") continue;
      if (!again.keys.contains(key)) {
        // Zero and false stand for a part that the model lacks, but attention is usually causal.
        if (key == "attention.causal" ? value != true : value != 0 && value != false)
          skip(name, "this key has no setting in Transformers, and is not written");
      } else if (!is_close(value, again.keys[key])) {
        fail(ErrorCode::unsupported,
             "the key {} is {}, which Transformers' {} would not compute. It would take {}",
             quote(name), abbreviate(json_text(value), 60), architecture_.family().class_name,
             abbreviate(json_text(again.keys[key]), 60));
      }
    }
    const auto numbers = [](const Tensor& tensor) {
      return EditableJson(cast(tensor, DType::f64).values<double>());
    };
    for (const auto& [name, made] : again.tensors) {
      const Tensor* stored = in_.tensors.find(name);
      if (stored != nullptr && stored->shape() == made.shape() &&
          is_close(numbers(*stored), numbers(made)))
        used_.insert(name);
    }
    std::ranges::copy(in_.left_out, std::back_inserter(out_.checkpoint.skipped));
  }

  void add_tensors() {
    const auto fit_of = [&](const Link& link) {
      return in_.has_tensor(link.gguf_names().front()) ? Fit::exact : Fit::absent;
    };
    for (const Link& link : links_of(architecture_.layout(), fit_of)) {
      if (fit_of(link) == Fit::exact ||
          (link.need() == families::Need::always && !link.is(families::roles::head))) {
        add_link(link);
      } else if (link.need() == families::Need::zero_if_absent) {
        add(link, 0, families::zeros({DType::f32, link.shape()}), "");
      }
    }
    for (const NamedTensor& entry : in_.tensors) {
      const auto covers = [&](const Skipped& part) {
        return entry.name.starts_with(part.name.substr(0, part.name.find('*')));
      };
      if (used_.contains(entry.name) || std::ranges::any_of(in_.left_out, covers)) continue;
      throw make_error(ErrorCode::unsupported,
                       "Transformers' {} has no place for this tensor. Without --layout, the "
                       "tensors keep their GGUF names",
                       architecture_.family().class_name)
          .in_tensor(entry.name);
    }
  }

 private:
  void skip(std::string name, const char* reason) {
    out_.checkpoint.skipped.push_back({std::move(name), reason});
  }

  void add(const Link& link, std::uint64_t expert, Tensor tensor, const std::string& input_name) {
    const std::string prefix = link.module->is_outside ? "" : architecture_.prefix();
    out_.checkpoint.tensors.add(prefix + link.name(expert), std::move(tensor));
    const auto whole = in_.cut_from.find(input_name);
    out_.input_names.push_back(whole != in_.cut_from.end() ? whole->second : input_name);
  }

  void add_link(const Link& link) {
    const std::vector<std::string> names = link.gguf_names();
    // Changing stand-ins gives the shapes that the file must have, and the way back.
    families::Tensors tensors(link.count(), families::zeros({DType::f32, link.shape()}));
    const families::Undo undo = with_tensor(names.front(), [&] { return link.apply(tensors); });
    for (std::size_t at = 0; at < names.size(); ++at) {
      const Tensor* stored = in_.tensors.find(names[at]);
      if (stored == nullptr) {
        throw Error(ErrorCode::not_found, "this tensor is missing. Get the whole model")
            .in_tensor(names[at]);
      }
      if (!is_wide_float(stored->dtype()) ||
          without_ones(stored->shape()) != without_ones(tensors[at].shape())) {
        throw make_error(ErrorCode::corrupt,
                         "this tensor is {} {}, and the file's keys call for floats of {}",
                         dtype_name(stored->dtype()), format_shape(stored->shape()),
                         format_shape(tensors[at].shape()))
            .in_tensor(names[at]);
      }
      tensors[at] = stored->shape() == tensors[at].shape()
                        ? *stored
                        : reinterpret(*stored, {stored->dtype(), tensors[at].shape()});
      used_.insert(names[at]);
    }
    undo(tensors);
    for (std::size_t expert = 0; expert < tensors.size(); ++expert)
      add(link, expert, tensors[expert], names.front());
  }

  /// llama.cpp's programs drop the outer dimensions that are 1.
  static Shape without_ones(Shape shape) {
    std::erase(shape, 1);
    return shape;
  }

  const GgufImport& in_;
  const families::Architecture& architecture_;
  TransformersModel& out_;
  std::set<std::string> used_;
};

}  // namespace

EditableJson config_from_gguf(const gguf::Header& header, const TensorMap& tensors) {
  const std::string name = text_of_key(header, "general.architecture");
  GgufImport in = import_of(header, name, keys_of(header, name), tensors);
  return config_of(family_in(name, in), in);
}

TransformersModel translate_from_gguf(const gguf::Header& header, const TensorMap& tensors) {
  const std::string name = text_of_key(header, "general.architecture");
  const EditableJson keys = keys_of(header, name);
  GgufImport in = import_of(header, name, keys, tensors);
  EditableJson config = config_of(family_in(name, in), in);
  const families::Architecture architecture(config, "{}");
  for (auto each = config.begin(); each != config.end();)
    each = each.key().starts_with("_gguf_") ? config.erase(each) : std::next(each);
  import_pooling(in);

  TransformersModel result{.checkpoint = {.metadata = Metadata{{"format", "pt"}}}};
  Importer importer(in, architecture, result);
  importer.check_settings(keys);
  importer.add_tensors();
  for (const auto& [key, value] : header.fields) {
    if (!key.starts_with(name + ".") && !answered_starts.has_start_of(key))
      result.checkpoint.metadata->emplace(as_utf8(key), value.as_text());
  }
  result.files = tokenizers::tokenizer_files(header, config, result.checkpoint.skipped);
  for (const auto& [file, json] : in.files.items()) result.files[file] = json_file_text(json);
  result.files[config_name] = json_file_text(config);
  return result;
}

}  // namespace tensorkeep
