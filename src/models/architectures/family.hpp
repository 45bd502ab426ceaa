#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "models/architectures/gguf_keys.hpp"
#include "models/architectures/layout.hpp"

// The table of architectures. GGUF export and import, rank plans and quantization all follow it.
namespace tensorkeep::families {

/// Whether llama.cpp wants `output.weight` where the config ties it to the embedding.
enum class TiedHead : std::uint8_t { left_out, copied, required_to_be_tied };

/// One `model_type` of Transformers. JSON and lists add to those of the family that it is `like`,
/// and a function that is null is that family's.
struct Family {
  /// For the docs.
  std::string_view title = {};
  Words model_types = {};
  /// Transformers' class, for a config that is made from GGUF. Empty if none is made of this type.
  std::string_view class_name = {};
  /// llama.cpp's name. Empty if it cannot be written as GGUF.
  std::string_view gguf = {};
  const Family* like = nullptr;
  /// What a user should know, for the docs.
  std::string_view caveat = {};

  /// "key=other": the config calls a usual key by another name.
  Words aliases = {};
  /// JSON: what Transformers takes for a key that is absent.
  std::string_view defaults = "{}";
  /// JSON: for each key, the one value that llama.cpp computes, or a list of such. `{}` allows any.
  std::string_view fixed = "{}";
  /// Keys that change no result, or whose effect the tensors show.
  Words harmless = {};
  /// "key=gguf.key": settings that are copied in both directions. Null is not written.
  Words counts = {};
  Words reals = {};
  Words flags = {};

  /// What may precede each name, besides the usual. The first is Transformers' own.
  Words prefixes = {};
  TiedHead tied_head = TiedHead::left_out;
  void (*tensors)(Layout& model) = nullptr;
  /// Writes the other keys, and refuses what llama.cpp would compute differently.
  void (*to_gguf)(GgufExport& out) = nullptr;
  /// Sets the other keys of the config. The result is checked by exporting it again.
  void (*from_gguf)(GgufImport& in) = nullptr;
  /// Where families share a GGUF name: whether a file is of this one, and not the first.
  bool (*is_in)(const GgufImport& in) = nullptr;

  /// For a model that wraps a text model: the `model_type` that its `text_config` has by default.
  /// Then `defaults` and `harmless` are for the outer config, and `tensors` adds what is apart.
  std::string_view wraps = {};
  /// For such a model: its vision tower, whose settings are `vision_config`.
  const Family* projector = nullptr;
  /// For a text model that Transformers cannot load alone: the family that computes the same for
  /// text, as which it comes back from GGUF.
  const Family* comes_back_as = nullptr;
};

/// The family and those that it is like, the most general first.
std::vector<const Family*> lineage(const Family& family);

/// Null if no family of the lineage has one.
template <class Function>
Function inherited(const Family& family, Function Family::* member) {
  for (const Family* each = &family; each != nullptr; each = each->like) {
    if (each->*member != nullptr) return each->*member;
  }
  return nullptr;
}

/// Calls `visit(key, other)` for each "key=other" of a family and those that it is like.
void each_pair(const Family& family, Words Family::* list,
               const std::function<void(const std::string&, const std::string&)>& visit);
/// `defaults` or `fixed`, with those of the families that it is like.
EditableJson merged(const Family& family, std::string_view Family::* json);
/// Gives the settings the family's aliases and defaults.
void prepare(const Family& family, Settings& settings);

std::span<const Family* const> all_families();
/// Null if there is none.
const Family* find_family(std::string_view model_type);

}  // namespace tensorkeep::families
