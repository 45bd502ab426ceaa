#include <algorithm>
#include <cctype>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/to_torch/state_pickler.hpp"

namespace tensorkeep::to_torch {
namespace {

/// A line break in a name would start opcodes of the file's choosing.
bool is_dotted_identifier(std::string_view name) {
  const auto is_letter = [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '_' || each == '.' || each >= 0x80;
  };
  return std::ranges::all_of(name, is_letter) && !name.starts_with('.') && !name.ends_with('.') &&
         name.find("..") == std::string_view::npos;
}

/// Pickles each instance by its recipe, as `torch.save` would have.
class ClassPickler final : public StatePickler {
 public:
  explicit ClassPickler(const state::SavedState& state) : StatePickler(state) {
    has_plain_keys_ = false;
  }

 private:
  void add_global(std::string_view name) override {
    if (name != "builtins:NoneType") return add_import(name, false);
    // No module has it under that name.
    add_call("builtins:type", [&] { out_.add(Op::none); });
  }

  void add_import(std::string_view name, bool is_called) {
    const std::size_t colon = name.find(':');
    if (!is_dotted_identifier(name.substr(0, colon)) ||
        !is_dotted_identifier(name.substr(colon + 1)))
      refuse(fmt::format("a pickle cannot import {}. Leave out --keep-classes", quote(name)));
    // Protocol 2 reaches a name inside a class through `getattr`.
    std::string_view rest = name.substr(std::min(name.size(), name.find('.', colon)));
    const std::string_view outer = name.substr(0, name.size() - rest.size());
    const auto depth = std::ranges::count(rest, '.');
    for (auto level = depth; level > 0; --level) {
      add_import("builtins:getattr", true);
      out_.add(Op::mark);
    }
    if (!is_allowed_by_torch(outer)) result_.imports[dotted(outer)].called |= is_called;
    if (depth > 0) result_.imports[dotted(name)].called |= is_called;
    out_.add_global(outer);
    while (!rest.empty()) {
      const std::string_view part = rest.substr(1, rest.find('.', 1) - 1);
      out_.add_text(part);
      out_.add(Op::tuple);
      out_.add(Op::reduce);
      rest.remove_prefix(part.size() + 1);
    }
  }

  template <class AddArguments>
  void add_call(std::string_view name, const AddArguments& add_arguments) {
    add_import(name, true);
    out_.add_tuple(add_arguments);
    out_.add(Op::reduce);
  }

  void add_huge_integer(const Value& value) override {
    result_.needs_full_pickle.insert("an integer of more than 255 bytes");
    out_.add_long(twos_complement(value.hexadecimal()));
  }

  void add_numpy_dtype(DType dtype) {
    add_call("numpy:dtype", [&] {
      const std::string_view name = framework_name(dtype);
      if (!name.starts_with("bfloat") && !name.starts_with("float8")) return out_.add_text(name);
      add_global(fmt::format("ml_dtypes:{}", name));
    });
  }

  void add_numpy(const Value& value) override {
    const Tensor values = value.tensor().value();
    if (framework_name(values.dtype()).empty()) {
      places_.remark("a NumPy array of packed values is now a tensor");
      return add_tensor(value.tensor_node().value());
    }
    if (value.kind() == Kind::numpy_scalar) {
      return add_call("numpy._core.multiarray:scalar", [&] {
        add_numpy_dtype(values.dtype());
        add_bytes(values);
      });
    }
    add_call("numpy._core.multiarray:_reconstruct", [&] {
      add_global("numpy:ndarray");
      out_.add_sizes({0});
      out_.add_text("b");
    });
    out_.add_tuple([&] {
      out_.add_integer(1);
      out_.add_sizes(values.shape());
      add_numpy_dtype(values.dtype());
      out_.add_flag(false);
      add_bytes(values);
    });
    out_.add(Op::build);
  }

  /// Torch fills only plain lists and dicts, so these two get their contents as an argument.
  bool add_filled(const Value& instance) {
    const std::vector<Value> arguments = instance.arguments();
    const bool is_deque = instance.name() == "collections:deque" && !instance.items().empty();
    if (instance.has_state() || instance.id() ||
        (!is_deque && (instance.name() != "collections:defaultdict" || arguments.size() > 1)))
      return false;
    add_call(instance.name(), [&] {
      if (is_deque) {
        add_list(instance.items());
        return add(arguments.size() > 1 ? arguments[1] : Value());
      }
      add(arguments.empty() ? Value() : arguments[0]);
      add_dict(instance.pairs());
    });
    return true;
  }

  void add_empty(const Value& instance) {
    const Pairs keywords = instance.keywords();
    if (keywords.empty()) {
      add_import(instance.name(), true);
      add_tuple(instance.arguments());
      return out_.add(instance.is_new() ? Op::newobj : Op::reduce);
    }
    if (!instance.is_new())
      refuse("a pickle cannot call a function with keywords. Leave out --keep-classes");
    add_call("copyreg:__newobj_ex__", [&] {
      add_import(instance.name(), true);
      add_tuple(instance.arguments());
      add_dict(keywords);
    });
  }

  void add_instance(const Value& instance) override {
    const Value state = instance.state();
    if (const auto node = instance.tensor_node())
      return add_tensor_as(*node, instance.name(), instance.has_state() ? &state : nullptr);
    if (add_filled(instance)) return;
    add_empty(instance);
    remember(instance);
    const std::vector<Value> items = instance.items();
    const Pairs pairs = instance.pairs();
    if ((!items.empty() || !pairs.empty()) && instance.name() != "collections:OrderedDict")
      result_.needs_full_pickle.insert("the contents of a " + abbreviate(dotted(instance.name())));
    if (!items.empty()) {
      out_.add(Op::mark);
      add_each(items);
      out_.add(Op::appends);
    }
    add_pairs(pairs);
    if (state.is_none()) return;
    add(state);
    out_.add(Op::build);
    // Torch looks the object's own class up before it sets a state.
    const bool is_made_by_other = instance.name().starts_with("numpy") && !instance.is_new() &&
                                  !instance.name().ends_with(":_reconstruct");
    result_.has_unnamed_classes |= is_made_by_other;
  }
};

}  // namespace

StateArchive with_classes(const state::SavedState& state) { return ClassPickler(state).run(); }

}  // namespace tensorkeep::to_torch
