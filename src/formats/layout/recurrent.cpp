#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/base/text.hpp"
#include "formats/layout/layers.hpp"
#include "tensorkeep/transform.hpp"

// PyTorch's gates are in the order input, forget, cell, output in an LSTM, and reset, update, new
// in a GRU. It has one bias for the input and one for the state.
namespace tensorkeep::layout {
namespace {

constexpr const char* zero_bias = "PyTorch has a second bias, whose missing values are zeros";

struct Cell {
  std::string module;
  /// Such as "_l0_reverse"; empty for a cell by itself.
  std::string suffix;

  std::string name(std::string_view kind) const { return below(module, kind) + suffix; }
};

/// The module of a cell that lies in a recurrent layer, which may lie in a bidirectional one.
Cell layer_around(std::string_view module, const Layers& layers, Placer& out) {
  const auto [outer, own] = split_module(module);
  const bool is_backward = own.starts_with("backward_");
  // A model's own layers may have such names too.
  const bool may_be_half =
      (is_backward || own.starts_with("forward_")) && (!outer.empty() || own.ends_with("ward_rnn"));
  if (!may_be_half) return {std::string(module), "_l0"};
  const std::string other = below(outer, is_backward ? "forward_" : "backward_");
  if (const auto found = layers.lower_bound(other);
      found != layers.end() && found->first.starts_with(other))
    return {std::string(outer), is_backward ? "_l0_reverse" : "_l0"};
  out.advise(std::string(module),
             "no layer is named as the other direction of this one, so each is a module by itself. "
             "Reverse the input and the output of one that goes backwards");
  return {std::string(module), "_l0"};
}

void advise_of_settings(const Cell& cell, const LayerFacts& facts, std::uint64_t gates,
                        Placer& out) {
  const auto check = [&](std::string_view key, std::string_view usual) {
    const std::string_view value = facts.setting(key);
    if (value.empty() || value == usual) return;
    out.advise(cell.module, fmt::format("the layer's {} is {}, where PyTorch's default is '{}'",
                                        key, quote(value), usual));
  };
  check("activation", "tanh");
  if (gates > 1) check("recurrent_activation", "sigmoid");
  if (cell.suffix == "_l0" && facts.setting("go_backwards") == "true")
    out.advise(cell.module, "the layer goes backwards, so reverse its input");
}

/// Gives the reason if the layer cannot be placed.
const char* place_keras_cell(const Layers& layers, const std::string& module, Placer& out) {
  const Layer& layer = layers.at(module);
  const auto input = variable_of(layer, "kernel", out);
  const auto state = variable_of(layer, "recurrent_kernel", out);
  const auto bias = variable_of(layer, "bias", out);
  constexpr const char* unknown = "PyTorch has no recurrent module of this kind";
  if (!input || !state || input->tensor.shape().size() != 2 || state->tensor.shape().size() != 2 ||
      layer.facts.is_custom || has_text(lower_case(layer.facts.class_name), "cudnn") ||
      layer.variables.size() != (bias ? 3 : 2))
    return unknown;
  const std::uint64_t units = state->tensor.shape()[0];
  const std::uint64_t rows = state->tensor.shape()[1];
  const std::uint64_t gates = units == 0 || rows % units != 0 ? 0 : rows / units;
  if ((gates != 1 && gates != 3 && gates != 4) || input->tensor.shape()[1] != rows) return unknown;

  const bool is_gru = gates == 3;
  const bool resets_before =
      bias ? bias->tensor.shape() == Shape{rows} : layer.facts.setting("reset_after") == "false";
  if (is_gru && resets_before) return "PyTorch's GRU cannot compute one with reset_after=False";
  if (bias && bias->tensor.shape() != (is_gru ? Shape{2, rows} : Shape{rows})) return unknown;

  const auto [outer, own] = split_module(module);
  const bool is_inner = own == "cell" || (!outer.empty() && without_count(own).ends_with("_cell"));
  // The cells of a stack may differ in kind and size, so each is a module.
  const bool is_stacked =
      is_among(without_count(split_module(outer).second), "cells stacked_rnn_cells");
  const Cell cell =
      is_stacked ? Cell{module, ""} : layer_around(is_inner ? outer : module, layers, out);
  const auto ordered = [&](const Tensor& values) {
    return is_gru ? with_blocks_in_order(values, {1, 0, 2}) : values;
  };
  std::vector<Placed> entries{
      {cell.name("weight_ih"), ordered(transpose(input->tensor)), input->sources},
      {cell.name("weight_hh"), ordered(transpose(state->tensor)), state->sources}};
  if (bias && is_gru) {
    entries.push_back({cell.name("bias_ih"), ordered(row_of(bias->tensor, 0)), bias->sources});
    entries.push_back({cell.name("bias_hh"), ordered(row_of(bias->tensor, 1)), bias->sources});
  } else if (bias) {
    entries.push_back({cell.name("bias_ih"), bias->tensor, bias->sources});
    entries.push_back({cell.name("bias_hh"), filled(bias->tensor.type(), 0), {}});
    out.note(cell.module, zero_bias);
  } else if (is_gru && layer.facts.setting("reset_after").empty()) {
    out.advise(cell.module, "the file does not record reset_after, which was taken to be True");
  }
  advise_of_settings(cell, layer.facts, gates, out);
  out.put(std::move(entries));
  return nullptr;
}

/// The dense layers of one of Flax's cells, in PyTorch's order of gates.
struct GateNames {
  std::string_view of_input;
  std::string_view of_state;
};

constexpr auto flax_cells = std::to_array<GateNames>({
    {"ii if ig io", "hi hf hg ho"},
    {"ii if_ ig io", "hi hf hg ho"},
    {"ir iz in", "hr hz hn"},
    {"dense_i", "dense_h"},
    {"i", "h"},
});

struct Gates {
  Placed weight;
  Placed bias;
};

std::optional<Gates> joined_gates(const Layers& layers, std::string_view module,
                                  std::string_view names, const Placer& out) {
  std::vector<Tensor> weights, biases;
  std::vector<std::string> weight_sources, bias_sources;
  for (const std::string& name : parts_of(names, ' ')) {
    const auto layer = layers.find(below(module, name));
    if (layer == layers.end()) return std::nullopt;
    const auto kernel = variable_of(layer->second, "kernel", out);
    const auto bias = variable_of(layer->second, "bias", out);
    if (!kernel || kernel->tensor.shape().size() != 2) return std::nullopt;
    const TensorType bias_type{kernel->tensor.dtype(), {kernel->tensor.shape()[1]}};
    weights.push_back(transpose(kernel->tensor));
    if (weights.back().shape() != weights.front().shape() ||
        (bias && bias->tensor.shape() != bias_type.shape))
      return std::nullopt;
    biases.push_back(bias ? bias->tensor : filled(bias_type, 0));
    weight_sources.push_back(kernel->name);
    if (bias) bias_sources.push_back(bias->name);
  }
  return Gates{{{}, joined_rows(weights), weight_sources}, {{}, joined_rows(biases), bias_sources}};
}

bool place_flax_cell(const Layers& layers, std::string_view module, const GateNames& names,
                     Placer& out) {
  const auto input = joined_gates(layers, module, names.of_input, out);
  const auto state = joined_gates(layers, module, names.of_state, out);
  if (!input || !state) return false;
  const std::uint64_t rows = state->weight.tensor.shape()[0];
  const std::uint64_t units = state->weight.tensor.shape()[1];
  if (input->weight.tensor.shape()[0] != rows ||
      (rows != units && rows != 3 * units && rows != 4 * units))
    return false;
  const auto [outer, own] = split_module(module);
  const Cell cell =
      own == "cell" ? layer_around(outer, layers, out) : Cell{std::string(module), ""};
  const auto named = [&](std::string_view kind, const Placed& entry) {
    return Placed{cell.name(kind), entry.tensor, entry.sources};
  };
  out.put({named("weight_ih", input->weight), named("weight_hh", state->weight),
           named("bias_ih", input->bias), named("bias_hh", state->bias)});
  out.note(cell.module, zero_bias);
  return true;
}

}  // namespace

void place_keras_recurrent(Layers& layers, Placer& out) {
  const auto is_recurrent = [](const auto& each) {
    return each.second.variables.contains("recurrent_kernel");
  };
  for (const auto& each : layers) {
    if (!is_recurrent(each)) continue;
    if (const char* reason = place_keras_cell(layers, each.first, out))
      leave_layer(each.second, reason, out);
  }
  std::erase_if(layers, is_recurrent);
}

void place_flax_recurrent(Layers& layers, Placer& out) {
  std::vector<std::string> done;
  for (const auto& each : layers) {
    const auto [module, own] = split_module(each.first);
    for (const GateNames& names : flax_cells) {
      if (own != names.of_input.substr(0, names.of_input.find(' ')) ||
          !place_flax_cell(layers, module, names, out))
        continue;
      for (const std::string_view list : {names.of_input, names.of_state}) {
        for (const std::string& name : parts_of(list, ' ')) done.push_back(below(module, name));
      }
      break;
    }
  }
  for (const std::string& module : done) layers.erase(module);
}

}  // namespace tensorkeep::layout
