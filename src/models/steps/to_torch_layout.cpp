#include <algorithm>
#include <map>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/layout/placer.hpp"
#include "formats/onnx/float_names.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/config/words.hpp"
#include "models/derive/derive.hpp"
#include "tensorkeep/steps.hpp"
#include "transforms/views/crosswise.hpp"

namespace tensorkeep {
namespace {

constexpr Words torch_formats = "torch safetensors deepspeed dtensor executorch";
constexpr const char* quantized_reason = "the weight is quantized. Add --dequantize to place it";

/// For a model whose format has given no roles.
std::string why_nothing_changes(const Model& model) {
  const Metadata metadata = model.checkpoint.metadata.value_or(Metadata());
  const auto label = metadata.find("format");
  const bool is_labelled = label != metadata.end();
  if (is_labelled ? label->second == "pt" : torch_formats.contains(model.format))
    return "the model is taken to have PyTorch's layout already, so nothing changes";
  if (!model.components.empty() || model.format == "archive")
    return "the tensors stay as they are stored, as the input holds several models. Convert each "
           "by itself";
  if (model.format == "gguf")
    return "GGUF's names stay as they are. Use --layout transformers to get PyTorch's";
  return fmt::format(
      "the tensors stay as they are stored, as the layout of {} is not known. Those of ONNX, "
      "Keras, TensorFlow, Flax and Orbax are",
      is_labelled && model.format == "safetensors" ? "a file for " + quote(label->second)
                                                   : "the format " + quote(model.format));
}

/// Replaces a draft's weights by what their format makes of them.
class Relayout {
 public:
  Relayout(const Model& model, const layout::StoredRoles& roles, Draft& draft)
      : roles_(roles), draft_(draft), before_(std::move(draft.weights)) {
    draft.weights.clear();
    for (const OtherScale& scale : model.checkpoint.other_scales) {
      fixed_.insert(scale.name);
      fixed_.insert(scale.codes);
    }
    for (const Weight& weight : before_) {
      const Part& codes = weight.parts.front();
      std::string stored = origin_of(model, codes.origin).input_name;
      // Dequantizing gives ONNX's weights the names that they had as floats.
      const std::string floats = model.format == "onnx" ? onnx::float_name(stored) : stored;
      const std::string& name = codes.name();
      if (codes.names.size() > 1 ||
          (name != stored && name != floats && name != onnx::untransposed_name(floats))) {
        throw Error(ErrorCode::invalid_argument,
                    "the tensor was renamed or tied before the layout, which goes by the stored "
                    "names. Change the layout first")
            .in_tensor(codes.name());
      }
      if (weight.encoding) fixed_.insert(stored);
      if (weight.encoding || name != stored) float_names_[stored] = weight.encoding ? floats : name;
      present_.emplace(stored, &weight);
      stored_names_.push_back(std::move(stored));
    }
  }

  void run() {
    layout::Placer placer(tensors_as_stored(), float_names_);
    roles_.place(placer);
    std::uint64_t bytes = 0;
    for (const NamedTensor& entry : placer.tensors()) bytes += entry.tensor.bytes();
    bytes_left_ = expansion_allowance(bytes);
    for (const auto& module : placer.modules()) add_module(module);
    for (std::size_t at = 0; at < before_.size(); ++at) {
      if (!used_.contains(stored_names_[at])) add_unplaced(stored_names_[at], before_[at], placer);
    }
    std::vector<Note> advice = placer.advice();
    // What is said of whole modules comes first, as a long list of warnings is cut.
    draft_.left_alone.insert(draft_.left_alone.begin(), advice.begin(), advice.end());
    draft_.changed.push_back(
        {"layout",
         fmt::format("{} of PyTorch's modules, from {} of {} stored", count_of(made_, "tensor"),
                     with_commas(used_.size()), with_commas(before_.size()))});
    std::ranges::move(placer.notes(), std::back_inserter(draft_.changed));
  }

 private:
  /// With those that a selection has left out, so that a layer is still known by all of its parts.
  TensorMap tensors_as_stored() const {
    TensorMap tensors;
    for (const auto& [name, tensor] : roles_.tensors) {
      const auto found = present_.find(name);
      if (found == present_.end()) {
        tensors.add(name, tensor);
      } else if (const Weight& weight = *found->second; weight.encoding) {
        tensors.add(name, layout::filled(weight.encoding->type, 0));
      } else {
        tensors.add(name, weight.parts.front().tensor);
      }
    }
    return tensors;
  }

  bool is_usable(const std::string& stored) const {
    return present_.contains(stored) && !fixed_.contains(stored);
  }

  void add_module(const std::vector<layout::Placed>& entries) {
    const auto is_whole = [&](const layout::Placed& entry) {
      return std::ranges::all_of(entry.sources, [&](const auto& name) { return is_usable(name); });
    };
    const bool is_complete = std::ranges::all_of(entries, is_whole);
    for (const layout::Placed& entry : entries) {
      const bool is_new = entry.sources.empty();
      if (is_new ? !is_complete : !is_whole(entry)) continue;
      used_.insert(entry.sources.begin(), entry.sources.end());
      const std::size_t origin =
          is_new ? 0 : present_.at(entry.sources.front())->parts.front().origin;
      draft_.weights.emplace_back().parts.push_back(
          {{{as_utf8(entry.name)}}, streamed(entry), origin, is_new});
      ++made_;
      count_bytes(entry);
    }
  }

  /// A tile of a transposed matrix would otherwise take a read for each stored row.
  Tensor streamed(const layout::Placed& entry) const {
    if (entry.sources.empty() || entry.tensor.shape().size() < 2 || entry.tensor.extent() ||
        entry.tensor.is_same_as(present_.at(entry.sources.front())->parts.front().tensor))
      return entry.tensor;
    return read_crosswise(entry.tensor, cache_);
  }

  /// A small graph can give one large tensor any number of names.
  void count_bytes(const layout::Placed& entry) {
    if (entry.tensor.bytes() > bytes_left_) {
      with_tensor(entry.name, [] {
        fail_limit(Limit::expansion,
                   "the layout gives the tensors so many names that they far outweigh the file");
      });
    }
    bytes_left_ -= entry.tensor.bytes();
  }

  void add_unplaced(const std::string& stored, const Weight& weight, const layout::Placer& placer) {
    const bool is_fixed = fixed_.contains(stored);
    const auto dropped = placer.dropped().find(stored);
    if (!is_fixed && !placer.is_placed(stored) && dropped != placer.dropped().end()) {
      draft_.skipped.push_back({weight.name(), dropped->second});
      return;
    }
    std::string reason = "the file does not say which of PyTorch's parameters this tensor is";
    if (is_fixed) {
      reason = quantized_reason;
    } else if (placer.is_placed(stored)) {
      reason = "PyTorch joins this tensor with others that were left out";
    } else if (const auto left = placer.left().find(stored); left != placer.left().end()) {
      reason = left->second;
    }
    draft_.left_alone.push_back({weight.name(), "kept as stored: " + reason});
    draft_.weights.push_back(weight);
  }

  const layout::StoredRoles& roles_;
  Draft& draft_;
  std::vector<Weight> before_;
  /// For each of `before_`.
  std::vector<std::string> stored_names_;
  std::map<std::string, const Weight*> present_;
  /// Codes and scales, which mean nothing in another order.
  std::set<std::string> fixed_;
  std::map<std::string, std::string> float_names_;
  std::set<std::string> used_;
  std::shared_ptr<DecodeCache> cache_ = make_decode_cache();
  std::uint64_t made_ = 0;
  std::uint64_t bytes_left_ = 0;
};

}  // namespace

Model to_torch_layout(const Model& model) {
  const auto roles = history_of(model).input.roles;
  Model result = derive(model, [&](Draft& draft) {
    if (!roles) return draft.left_alone.push_back({"layout", why_nothing_changes(model)});
    Relayout(model, *roles, draft).run();
    if (draft.weights.empty())
      fail(ErrorCode::not_found, "the file holds no weights, only constants or training state");
    if (!draft.metadata) draft.metadata.emplace();
    (*draft.metadata)["format"] = "pt";
  });
  change_history(result).input.roles = nullptr;
  std::erase_if(change_history(result).left_alone,
                [&](const Note& note) { return roles && note.name == onnx::gemm_note; });
  // A config beside such weights names PyTorch's modules, so it has nothing to follow.
  result.folder = model.folder;
  // For the same reason it fits, though dequantizing has renamed the codes.
  if (roles && model.format == "onnx" && history_of(model).deselected == 0) {
    result.folder = edited(result.folder, [](FolderEdit& edit) {
      edit.withdraw(config_name, "it describes the input's weights");
    });
  }
  return result;
}

}  // namespace tensorkeep
