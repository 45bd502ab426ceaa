#include "formats/pickle/packed_modules.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/text.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::string_view packed_name = "_packed_params";
constexpr std::string_view cells_name = "_all_weight_values";

/// An object of one of torch's C++ classes.
struct Native {
  /// Such as "LinearPackedParamsBase"; empty for any other value.
  std::string kind;
  Value state;
};

Native native_of(Value value) {
  constexpr std::string_view start = "__torch__.torch.classes.";
  std::string type = maker_of(value);
  Value state = value.state();
  if (type.starts_with("torch.") && type.ends_with(".ScriptObject")) {
    type = state[1].text();
    state = state[0];
  }
  const bool is_known = type.starts_with(std::string(start) + "quantized.") ||
                        type.starts_with(std::string(start) + "rnn.");
  return {is_known ? std::string(split_module(type).second) : "", state};
}

/// TorchScript wraps a list in a call that gives its type.
Value untagged(Value list) {
  return maker_of(list).starts_with("torch.jit._pickle.") ? list.arguments()[0] : list;
}

/// A module's attribute or submodule, in Python or in TorchScript.
Value member_of(Value module, std::string_view name) {
  const Value own = entry_of(module.state(), name);
  return own.kind() != Kind::none ? own : entry_of(entry_of(module.state(), "_modules"), name);
}

bool is_quantized_module(std::string_view type) {
  return (type.starts_with("torch.") || type.starts_with("__torch__.torch.")) &&
         type.find(".quantized.") != std::string_view::npos;
}

/// A dimension of a tensor, be it quantized or not; -1 if it has none.
std::int64_t dimension_of(Value tensor, std::size_t d) {
  return tensor.arguments()[2][d].integer().value_or(-1);
}

bool is_one_number(Value value) {
  const Value shape = value.arguments()[2];
  return is_tensor(value) && shape.is_sequence() &&
         (shape.size() == 0 || (shape.size() == 1 && shape[0].integer() == 1));
}

std::string below(std::string_view module, std::string_view leaf) {
  return module.empty() ? std::string(leaf) : fmt::format("{}.{}", module, leaf);
}

/// `name` without any `_packed_params` at its end.
std::string_view owner_name(std::string_view name) {
  while (split_module(name).second == packed_name) name = split_module(name).first;
  return name;
}

struct Layer {
  Value weight;
  Value bias;
};

/// The three versions of a packed convolution, and the one of the others.
std::optional<Layer> layer_in(const Native& packed) {
  const Value state = packed.state;
  const Value none = state[state.size()];
  std::optional<Layer> layer;
  if (packed.kind == "EmbeddingPackedParamsBase") {
    layer = {untagged(state[1])[0], none};
  } else if (packed.kind.starts_with("Conv") && state[0].text() == "2") {
    layer = {untagged(state[1])[1], untagged(state[2])[0]};
  } else if (packed.kind.starts_with("Conv") && state[0].integer() == 3) {
    layer = {untagged(state[2])[1], untagged(state[2])[2]};
  } else if (packed.kind.starts_with("Conv") || packed.kind == "LinearPackedParamsBase") {
    layer = {state[0], state[1]};
  }
  return layer && is_tensor(layer->weight) ? layer : std::nullopt;
}

/// The input's and the hidden state's halves of a recurrent layer.
using Cell = std::pair<Layer, Layer>;

std::optional<Cell> cell_in(Value value) {
  const Native cell = native_of(value);
  const std::string_view kind = cell.state[0].text();
  if (cell.kind != "CellParamsBase" || (kind != "quantized_dynamic" && kind != "quantized_fp16"))
    return std::nullopt;
  const Value halves = untagged(cell.state[4]);
  const auto input = layer_in(native_of(halves[0]));
  const auto hidden = layer_in(native_of(halves[1]));
  return input && hidden ? std::optional(Cell{*input, *hidden}) : std::nullopt;
}

class Renamer {
 public:
  explicit Renamer(Value owner) : owner_(owner), type_(maker_of(owner)) {}

  FloatChildren rename(std::vector<Child> children) {
    const Value state = owner_.state();
    if (const auto layer = layer_in(native_of(owner_))) {
      add_layer("", *layer);
    } else if (is_quantized_module(type_) && state.size() == 15 && is_tensor(state[10])) {
      // A convolution pickles its settings and its weights as one tuple.
      add_layer("", {state[10], state[11]});
    } else {
      // Some attributes of a TorchScript module only mean something together with its class.
      if (is_quantized_module(type_) && type_.starts_with("__torch__.") &&
          state.kind() == Kind::dict)
        children = children_of(state);
      for (Child& child : children) {
        if (child.name && take(*child.name, child.value)) continue;
        // A recurrent cell has its biases as attributes too, before its packed weights.
        if (is_quantized_module(type_) && (child.name == "bias_ih" || child.name == "bias_hh") &&
            !native_of(member_of(owner_, "_packed_weight_ih")).kind.empty())
          continue;
        result_.children.push_back(std::move(child));
      }
      for (const auto& [module, cells] : cells_) add_cells(module, cells);
    }
    result_.cost += result_.children.size();
    return std::move(result_);
  }

 private:
  void add(std::string name, Value value) {
    if (value.kind() != Kind::none) result_.children.push_back({std::move(name), value});
  }

  void add_layer(std::string_view module, const Layer& layer, std::string_view ending = "") {
    add(below(module, "weight").append(ending), layer.weight);
    add(below(module, "bias").append(ending), layer.bias);
  }

  /// False if it is no part of a packed module.
  bool take(const std::string& name, Value value) {
    const auto [module, leaf] = split_module(name);
    if (leaf == packed_name) return take_packed(owner_name(module), value);
    if (leaf == "_packed_weight_ih" || leaf == "_packed_weight_hh") {
      const auto layer = layer_in(native_of(value));
      if (layer) add_layer(module, *layer, leaf.substr(leaf.size() - 3));
      return layer.has_value();
    }
    if (leaf == cells_name) return take_cells(module, value);
    const auto [list, position] = split_module(module);
    if (leaf == "param" && split_module(list).second == cells_name) {
      const auto cell = cell_in(value);
      const auto index = parse_count(position);
      if (cell && index) cells_[std::string(split_module(list).first)].emplace(*index, *cell);
      return cell && index;
    }
    const bool is_weight = position == packed_name
                               ? leaf == "_packed_weight" || leaf == "weight" || leaf == "bias"
                               : is_quantized_module(type_) && name == "weight";
    if (!is_weight || !is_tensor(value)) return false;
    add(below(owner_name(module), leaf == "bias" ? leaf : "weight"), value);
    return true;
  }

  bool take_packed(std::string_view module, Value value) {
    for (const std::string_view inner : {packed_name, std::string_view("_packed_weight")}) {
      if (const Value held = member_of(value, inner); held.kind() != Kind::none) value = held;
    }
    auto layer = layer_in(native_of(value));
    // A state dict has a linear layer's as a plain pair.
    if (value.kind() == Kind::tuple && value.size() == 2 && is_tensor(value[0]))
      layer = {value[0], value[1]};
    if (layer) add_layer(module, *layer);
    return layer.has_value();
  }

  bool take_cells(std::string_view module, Value list) {
    std::map<std::uint64_t, Cell> cells;
    for (Value holder = member_of(list, "0"); holder.kind() != Kind::none;
         holder = member_of(list, std::to_string(cells.size()))) {
      const auto cell = cell_in(member_of(holder, "param"));
      if (!cell) return false;
      cells.emplace(cells.size(), *cell);
      result_.cost += cells.size();
    }
    if (cells.empty()) return false;
    cells_[std::string(module)] = std::move(cells);
    return true;
  }

  /// A state dict does not say, but a second direction has the inputs of the first, and a second
  /// layer has the outputs of all directions.
  bool has_two_directions(const std::string& module, const std::map<std::uint64_t, Cell>& cells) {
    if (const auto stated = member_of(owner_, "bidirectional").integer()) return *stated != 0;
    if (cells.size() % 2 != 0 || cells.rbegin()->first + 1 != cells.size()) return false;
    const auto inputs = [&](std::uint64_t at) {
      return dimension_of(cells.at(at).first.weight, 1);
    };
    const std::int64_t hidden = dimension_of(cells.at(0).second.weight, 1);
    if (cells.size() > 2) return inputs(2) != hidden;
    if (inputs(0) == hidden && inputs(1) == hidden) result_.doubtful.push_back(module);
    return inputs(1) != hidden;
  }

  void add_cells(const std::string& module, const std::map<std::uint64_t, Cell>& cells) {
    const std::uint64_t directions = has_two_directions(module, cells) ? 2 : 1;
    for (const auto& [at, cell] : cells) {
      const std::string layer =
          fmt::format("_l{}{}", at / directions, at % directions == 1 ? "_reverse" : "");
      add_layer(module, cell.first, "_ih" + layer);
      add_layer(module, cell.second, "_hh" + layer);
    }
  }

  Value owner_;
  std::string type_;
  FloatChildren result_;
  std::map<std::string, std::map<std::uint64_t, Cell>> cells_;
};

}  // namespace

bool has_packed_modules(const Graph& graph) {
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    if (value.kind() != Kind::global && value.kind() != Kind::text) continue;
    const std::string_view text = value.text();
    if (text.ends_with("_rebuild_qtensor") || text.ends_with(packed_name) ||
        text.ends_with("PackedParamsBase"))
      return true;
  }
  return false;
}

FloatChildren as_in_float_model(Value owner, std::vector<Child> children) {
  return Renamer(owner).rename(std::move(children));
}

void leave_out_activation_scales(std::vector<Child>& children) {
  constexpr std::string_view zero = "zero_point";
  std::map<std::string_view, Child*> numbers;
  for (Child& child : children) {
    if (child.name && is_one_number(child.value)) numbers.emplace(*child.name, &child);
  }
  for (const auto& [name, child] : numbers) {
    const std::size_t at = name.rfind(zero);
    if (at == std::string_view::npos) continue;
    const auto scale = numbers.find(std::string(name).replace(at, zero.size(), "scale"));
    if (scale != numbers.end()) child->left_out = scale->second->left_out = activations_only;
  }
}

}  // namespace tensorkeep::pickle
