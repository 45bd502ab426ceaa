#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "models/architectures/changes.hpp"
#include "models/architectures/roles.hpp"
#include "models/architectures/settings.hpp"

namespace tensorkeep::families {

enum class Need : std::uint8_t {
  never,
  optional,
  /// Transformers wants it, and llama.cpp does not: it is zero where it is absent.
  zero_if_absent,
  always
};

/// A stretch of the dimension that ranks split.
struct Stretch {
  /// 0 for an equal share.
  std::uint64_t size = 0;
  /// If not 0, it is made of this many heads, which stay whole.
  std::uint64_t heads = 0;
  /// Ranks that outnumber the heads share them.
  bool shares_heads = false;
};

/// A run of layers, such as "layers.{}".
struct Stack {
  std::string pattern;
  std::string gguf_pattern;
};

/// A weight of the model, and perhaps its bias. The methods are for a family's file.
struct Module {
  /// Within its layer, if it has one. `{}` stands for the number of an expert.
  std::string name;
  Role role;
  /// With outputs before inputs, however it is stored. That of one expert, if `name` has `{}`.
  Shape shape;
  /// Null outside the layers.
  const Stack* stack = nullptr;
  std::uint64_t layer = 0;
  /// How many `{}` stands for.
  std::uint64_t experts = 0;
  /// For one of several ways to store the same weights: which choice, from 1, and which way.
  std::size_t choice = 0;
  std::size_t way = 0;

  Need weight_need = Need::always;
  Need bias_need = Need::never;
  std::string weight_ending = ".weight";
  std::string bias_ending = ".bias";
  std::string gguf_ending = ".weight";
  bool has_inputs_first = false;
  /// Its name does not start with the model's prefix.
  bool is_outside = false;
  /// Other names of the weight, under which it may be stored instead or as well.
  std::vector<std::string> tied_names = {};
  std::vector<Stretch> stretches = {};
  /// What plans call it, in the place of the shortest ending that tells it apart.
  std::string plan_name = {};
  /// They see outputs first, and experts stacked.
  std::vector<Change> weight_changes = {};
  std::vector<Change> bias_changes = {};

  Module& optional() { return weight_need = Need::optional, *this; }
  Module& bias(Need need = Need::always) { return bias_need = need, *this; }
  /// A parameter whose name has no ".weight". Its bias, if any, ends in "_bias".
  Module& bare() { return weight_ending = "", bias_ending = "_bias", *this; }
  Module& in_gguf_ends(const char* ending) { return gguf_ending = ending, *this; }
  Module& inputs_first() { return has_inputs_first = true, *this; }
  Module& outside() { return is_outside = true, *this; }
  Module& tied_to(const char* other) { return tied_names.emplace_back(other), *this; }
  Module& heads(std::uint64_t count) { return made_of({{0, count}}); }
  Module& kv_heads(std::uint64_t count) { return made_of({{0, count, true}}); }
  Module& made_of(std::vector<Stretch> parts) { return stretches = std::move(parts), *this; }
  Module& in_plans_as(const char* glob) { return plan_name = glob, *this; }
  Module& change_weight(Change how) { return weight_changes.push_back(std::move(how)), *this; }
  /// For the weight and the bias.
  Module& change(const Change& how) { return bias_changes.push_back(how), change_weight(how); }

  /// With its layer, and with no ending.
  std::string full_name() const;
  Shape stored_shape() const;
};

/// Tensors that are no part of the text model, such as a vision tower. They stay in floats, and
/// whole on each rank.
struct Apart {
  /// How their names start, after the model's prefix.
  std::string start;
  /// For the report of a GGUF export. Empty if they are known to be harmless to leave out.
  std::string reason;
  bool is_input = false;
};

/// The tensors that a config calls for. Building one refuses nothing that only llama.cpp lacks.
class Layout {
 public:
  /// Reads the usual sizes, and fills in `num_key_value_heads` and `head_dim`.
  explicit Layout(Settings& settings);
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;

  Settings& config;
  const std::uint64_t layers;
  const std::uint64_t width;
  /// 0 if the config has none, as with `vocabulary`.
  const std::uint64_t inner;
  const std::uint64_t heads;
  const std::uint64_t kv_heads;
  const std::uint64_t head;
  const std::uint64_t vocabulary;

  /// The result stays valid.
  Module& add(std::string name, const Role& role, Shape shape);
  /// Calls `add_layer` for each layer; what it adds lies in that layer.
  void stack(Stack stack, std::uint64_t count, const std::function<void(std::uint64_t)>& add_layer);
  /// The same for "layers.{}", which GGUF calls "blk.{}".
  void each_layer(const std::function<void(std::uint64_t)>& add_layer);
  /// Each function adds the modules of one way to store the same weights. The first way that fits
  /// the input is taken, in either direction.
  void either(std::initializer_list<std::function<void()>> ways);
  void apart(Apart part) { apart_.push_back(std::move(part)); }

  /// For a family that is another with a few changes.
  std::deque<Module>& modules() { return modules_; }
  const std::deque<Module>& modules() const { return modules_; }
  const std::deque<Stack>& stacks() const { return stacks_; }
  const std::vector<Apart>& parts_apart() const { return apart_; }

 private:
  std::deque<Module> modules_;
  std::deque<Stack> stacks_;
  std::vector<Apart> apart_;
  /// Where the next module goes.
  Module place_{};
  std::size_t choices_ = 0;
};

/// `pattern` with a number in the place of its first `{}`.
std::string numbered(std::string_view pattern, std::uint64_t number);

}  // namespace tensorkeep::families
