#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "models/architectures/layout.hpp"
#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/folder.hpp"

// A config as GGUF's keys, and back. Both sides are JSON, and the keys lack the architecture's
// name.
namespace tensorkeep::families {

struct Family;

struct GgufExport {
  const Layout& model;
  Settings& config;
  /// The model's other files. Null while an import is checked.
  const Folder* folder;
  /// Whole numbers become U32, and others F32. Lists of whole numbers become I32.
  EditableJson keys = EditableJson::object();
  /// What llama.cpp takes as a tensor, and Transformers as a setting.
  TensorMap tensors = {};
  /// What llama.cpp does differently, where the model is still usable.
  std::vector<Skipped> notes = {};
  /// The whole config, for a part of a model that wraps others. Otherwise null.
  Settings* outer = nullptr;

  /// Refuses the model unless it `holds`. `key` is one of `config`, or of `settings`.
  void require(bool holds, std::string_view key, std::string_view supported,
               const Settings* settings = nullptr) const;
};

struct GgufImport {
  /// Reading a key does not answer for it: the config must export to the same value. The
  /// tokenizer's kind and padding token are here too, under their whole names.
  Settings keys;
  TensorMap tensors;
  /// Under the usual names, whatever the family's aliases. A key that starts with "_gguf_" tells
  /// the layout about the file, and is not written.
  EditableJson config = EditableJson::object();
  /// Keys and tensors that an export would give in another form, or not at all, and that the config
  /// has answered for.
  std::vector<std::string> settled = {};
  /// Tensors that Transformers does without, for the report. A name may end in `*`.
  std::vector<Skipped> left_out = {};
  /// Other JSON files of the folder, by their paths.
  EditableJson files = EditableJson::object();
  /// For each of `tensors` that the family has cut from one of the file's, the name of that one.
  std::map<std::string, std::string> cut_from = {};

  bool has_tensor(std::string_view name) const { return tensors.find(name) != nullptr; }
};

/// Throws unless llama.cpp would compute what the settings say.
GgufExport export_keys(const Family& family, const Layout& model, const Folder* folder,
                       Settings* outer = nullptr);
/// Fills `in.config`.
void import_keys(const Family& family, GgufImport& in);

}  // namespace tensorkeep::families
