#include "formats/tensorflow/roles.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/keras/roles.hpp"
#include "formats/layout/layers.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::tensorflow {
namespace {

using layout::has_text;
using layout::is_among;
using Path = std::vector<std::string>;

/// Where a model has variables, a function's constants are never its weights.
std::set<std::string> constants_of(const Evidence& evidence, const TensorMap& tensors) {
  std::set<std::string> names;
  const auto add = [&](const std::string& scope, const Message& node, bool is_any) {
    if (node.text(2) != "Const") return;
    std::string name = as_utf8(scope + node.text(1));
    const Tensor* tensor = tensors.find(name);
    if (tensor == nullptr || is_any || layout::is_small_constant(*tensor))
      names.insert(std::move(name));
  };
  for (const auto& each : evidence.graphs) {
    each.second.for_each(1, [&](const Message& node) { add(each.first, node, false); });
    each.second.for_each(2, [&](const Message& library) {
      library.for_each(1, [&](const Message& function) {
        const std::string scope = each.first + abbreviate(function.message(1).text(1), 1000) + "/";
        function.for_each(
            3, [&](const Message& node) { add(scope, node, !evidence.own_names.empty()); });
      });
    });
  }
  return names;
}

/// TensorFlow 1 keeps an optimizer's slots below their variables.
bool is_slot(const std::string& stored, const Path& path, const TensorMap& tensors) {
  if (is_among(layout::without_count(path.back()),
               "beta1_power beta2_power global_step save_counter"))
    return true;
  return is_among(layout::without_count(path.back()),
                  "Adam Adamax adam_m adam_v AdamWeightDecayOptimizer Momentum RMSProp Adagrad "
                  "Adadelta Ftrl") &&
         tensors.find(stored.substr(0, stored.rfind('/'))) != nullptr;
}

/// Such as "rnn.basic_lstm_cell" or "lstm_fused_cell", but not NASNet's "normal_cell_1".
bool is_recurrent_cell(std::string_view module) {
  return has_text(module, "_cell") &&
         std::ranges::any_of(std::array{"lstm", "gru", "rnn", "sru"},
                             [&](const char* kind) { return has_text(module, kind); });
}

/// Google's BERT and ELECTRA, whose names differ from Transformers' in a few more ways.
void follow_bert(Path& path) {
  if (!is_among(path.front(), "bert electra cls")) return;
  for (std::string& part : path) {
    if (layout::without_count(part) == "layer" && part != "layer") part[part.find('_')] = '.';
  }
  if (path.back().ends_with("_embeddings")) path.emplace_back("embeddings");
  if (path.back() == "output_bias") path.back() = "bias";
  if (path.back() == "output_weights") path.back() = "weight";
}

class VariablePlacer {
 public:
  VariablePlacer(const Evidence& evidence, const FolderPtr& folder, layout::Placer& out)
      : evidence_(evidence), out_(out) {
    if (!evidence.graphs.empty()) uses_ = uses_in(evidence.graphs.front().second);
    if (!folder) return;
    read_beside(*folder, evidence.meta_name,
                [&](const Message& meta) { uses_ = uses_in(meta.message(2)); });
    read_beside(*folder, evidence.is_saved_model ? "keras_metadata.pb" : "",
                [&](const Message& all) {
                  all.for_each(1, [&](const Message& object) { known_.add(object.text(5)); });
                });
  }

  void run() {
    const std::set<std::string> constants = constants_of(evidence_, out_.tensors());
    for (const auto& [stored, tensor] : out_.tensors()) {
      const Path path = layout::parts_of(stored, '/');
      if (constants.contains(stored)) {
        out_.drop(stored, layout::constant_reason);
      } else if (keras::is_training_state(path) ||
                 (!path.empty() && is_slot(stored, path, out_.tensors()))) {
        out_.drop(stored, layout::training_reason);
      } else if (!path.empty() && layout::is_float(tensor)) {
        add(stored, path, tensor);
      }
    }
    known_.advise(out_);
    if (is_transformers_) keras::place_transformers_weights(layers_, out_);
    std::erase_if(layers_, [&](const auto& each) {
      const bool is_fused = is_recurrent_cell(each.first) &&
                            each.second.variables.contains("kernel") &&
                            !each.second.variables.contains("recurrent_kernel");
      if (is_fused)
        leave_layer(each.second, "PyTorch has no module like TensorFlow 1's cells", out_);
      return is_fused;
    });
    const bool may_be_keras3 = !evidence_.own_names.empty() && !is_keras2_;
    place_layers(std::move(layers_),
                 may_be_keras3 ? layout::Framework::keras3 : layout::Framework::keras2, out_);
  }

 private:
  template <class Read>
  void read_beside(const Folder& folder, const std::string& name, const Read& read) {
    const SourcePtr file = name.empty() ? nullptr : folder.open_if_there(name);
    try {
      if (file) read(Message(file));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::corrupt) throw;
      out_.advise(name, "this file cannot be read, so the variables are placed by their names");
    }
  }

  void add(const std::string& stored, Path path, const Tensor& tensor) {
    const auto own = evidence_.own_names.find(stored);
    const bool has_own = own != evidence_.own_names.end() && has_text(own->second, "/");
    Path own_path = has_own ? layout::parts_of(own->second, '/') : path;
    if (own_path.empty()) return;
    // Keras lists layers by number. Other objects are reached by attributes, as PyTorch's are.
    const bool is_numbered = has_text(stored, "layer_with_weights-");
    is_keras2_ |= is_numbered;
    if (is_numbered || has_text(stored, "_operations/") || has_text(stored, "_layers/"))
      path = own_path;
    is_transformers_ |= has_text(stored, "_._") || (has_own && has_text(own->second, "_._"));
    const bool is_bert_head = path.back() == "output_weights";
    follow_bert(path);

    const auto found = uses_.find(has_own ? own->second : stored);
    const std::set<Use> uses = found != uses_.end() ? found->second : std::set<Use>();
    std::string name = path.back();
    path.pop_back();
    own_path.pop_back();
    const std::string module = keras::module_at(path);
    if (name == "_kernel" || name == "_embeddings") name.erase(0, 1);
    // The names of TF-Slim, whose matrices only a graph tells from those of other programs.
    if (name == "weights" && (uses.size() == 1 || tensor.shape().size() > 3)) name = "kernel";
    if (name == "depthwise_weights" || name == "pointwise_weights")
      name.replace(name.find('_') + 1, std::string::npos, "kernel");
    if (name == "biases") name = "bias";
    const bool has_rows = uses == std::set{Use::rows} && tensor.shape().size() == 2;
    if ((name == "kernel" && has_rows) || (name == "weight" && is_bert_head)) {
      out_.put({{layout::below(module, "weight"), tensor, {stored}}});
      return;
    }
    if (!is_among(name,
                  "kernel recurrent_kernel depthwise_kernel pointwise_kernel bias gamma beta "
                  "scale moving_mean moving_variance embeddings alpha") &&
        uses.size() == 1)
      return orient(stored, layout::below(module, name), tensor, *uses.begin());

    layout::add_variable(layers_, module, name, stored);
    layout::LayerFacts& facts = layers_[module].facts;
    if (facts.class_name.empty()) facts = known_.facts_of(own_path);
    if (name == "kernel" && uses.size() == 1 && (facts.class_name.empty() || facts.is_custom) &&
        !class_for(*uses.begin()).empty())
      facts = {std::string(class_for(*uses.begin()))};
  }

  static std::string_view class_for(Use use) {
    if (use == Use::matrix) return "Dense";
    if (use == Use::filter) return "Conv";
    if (use == Use::transposed_filter) return "ConvTranspose";
    return use == Use::depthwise_filter ? "DepthwiseConv" : "";
  }

  /// For a name that tells no module, such as "W1".
  void orient(const std::string& stored, const std::string& name, const Tensor& tensor, Use use) {
    const std::size_t rank = tensor.shape().size();
    Tensor values = tensor;
    if (use == Use::matrix && rank == 2) {
      values = transpose(tensor);
    } else if (use == Use::depthwise_filter && rank > 2) {
      values = layout::depthwise_first(tensor);
    } else if ((use == Use::filter || use == Use::transposed_filter) && rank > 2) {
      values = layout::channels_first(tensor);
    } else if (rank != (use == Use::rows ? 2 : use == Use::addend ? 1 : 0) || rank == 0) {
      return;
    }
    if (out_.put({{name, values, {stored}}}) && !name.ends_with(".weight")) {
      out_.advise(name,
                  "this tensor has PyTorch's orientation, as the graph uses it, but its name tells "
                  "no module. Give it one with --rename");
    }
  }

  const Evidence& evidence_;
  layout::Placer& out_;
  std::map<std::string, std::set<Use>> uses_;
  keras::KnownLayers known_;
  layout::Layers layers_;
  bool is_keras2_ = false;
  bool is_transformers_ = false;
};

}  // namespace

void set_roles(Evidence evidence, Collector& out) {
  const auto held = std::make_shared<const Evidence>(std::move(evidence));
  out.set_roles({[held, folder = out.shared_folder()](layout::Placer& placer) {
                   VariablePlacer(*held, folder, placer).run();
                 },
                 [held](const TensorMap& tensors) { return constants_of(*held, tensors); }});
}

}  // namespace tensorkeep::tensorflow
