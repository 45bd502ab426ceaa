#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// In Jinja, `x[name]` reads an attribute if there is no such item. So a template can reach Python's
// internals with a name that it puts together, and the search follows where each value comes from.
// Ordinary templates put names together too, but never call what they find under one. The search
// ignores order and scopes: a variable has the origins of all that is ever put in it.
namespace tensorkeep::code {

/// A set of bits. A container has the origins of what is in it, and is never a `number`.
enum class Origin : std::uint8_t {
  number = 0,
  /// From the caller, such as a message.
  input = 1,
  /// A harmless string of the template, of which a part may not be harmless.
  literal = input | 2,
  /// Any string that the template's author wants.
  built = literal | 4,
  /// Built from the makings of an internal name, such as "__".
  hinted = built | 8,
  /// Found under a name that was built, so it may be any object of Python.
  object = built | 16,
  /// Holds such an object under a name that may be a method's.
  disguised = object | 32,
};

constexpr Origin operator|(Origin left, Origin right) {
  return static_cast<Origin>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}
constexpr Origin& operator|=(Origin& left, Origin right) { return left = left | right; }
constexpr bool may_be(Origin origin, Origin wanted) { return (origin | wanted) == origin; }

struct TemplateValue {
  enum class Form : std::uint8_t { other, numeral, list, range, space, items };

  Origin origin = Origin::input;
  /// Its value, if it is a string that is the same on every run.
  std::optional<std::string> constant = {};
  /// `space` is a new `namespace()`, and `items` the pairs of maps that exist already.
  Form form = Form::other;
};

struct TemplateArgument {
  /// Empty if it is given by position, and "*" if it is unpacked.
  std::string_view name;
  TemplateValue value;
};
using TemplateArguments = std::vector<TemplateArgument>;

/// What each operation gives, and which of them are findings.
class TemplateValues {
 public:
  using Value = TemplateValue;

  explicit TemplateValues(std::string_view source);

  /// What a macro or a block prints.
  Origin printed() const { return printed_; }
  /// The origin of a map or a namespace that has `value` under `key`.
  Origin entry(const Value& key, Origin value);

  /// Starts a pass over the template. False if the last one learnt nothing new.
  bool start_pass();
  /// The internal names that the last pass reached.
  const std::set<std::string>& reached() const { return reached_; }
  /// Whether it may also reach one that the template builds.
  bool reaches_unknown() const { return reaches_unknown_; }
  void reach(std::string_view name) { reached_.emplace(name); }

  static Value string(std::string text);
  Value variable(std::string_view name);
  /// `name.member`, if that is known apart from the variable: for loops and namespaces.
  std::optional<Value> known_member(std::string_view name, std::string_view member);
  void assign(std::string_view name, const Value& value);
  void assign_member(std::string_view member, Origin origin);
  void enter_loop(Origin items) { raise(loop_items_, items); }
  /// What `loop(...)` is called with.
  Origin recursion() const { return recursion_; }
  /// What `caller(...)` is called with.
  Origin given_to_caller() const { return given_to_caller_; }
  void define_macro(std::string_view name, const std::vector<std::string_view>& parameters);

  Value look_up(const Value& owner, const Value& key);
  static Value part_of(const Value& whole);
  static Value combine(std::string_view sign, Value left, const Value& right);
  Value call(std::string_view name, const TemplateArguments& arguments);
  /// A call of anything but a variable or a method by its name.
  Value call_value(const Value& callee, const TemplateArguments& arguments);
  Value call_method(const Value& owner, std::string_view name, const TemplateArguments& arguments);
  Value filter(const Value& input, std::string_view name, TemplateArguments arguments);

 private:
  using Origins = std::map<std::string_view, Origin>;

  void raise(Origin& known, Origin origin);
  void check_name(std::string_view name);
  /// False if the key may name any attribute.
  bool check_key(const Value& key);
  void check_format(const Value& format);

  Origin printed_;
  /// The keys with an underscore first that the template gives to its own maps.
  std::set<std::string> own_keys_;
  Origins variables_, members_;
  /// The variables that hold something other than a namespace at some time.
  std::set<std::string_view> not_spaces_;
  std::map<std::string_view, std::vector<std::string_view>> macros_;
  Origin any_member_ = Origin::input, unnamed_members_ = Origin::number;
  Origin loop_items_ = Origin::input, recursion_ = Origin::number, given_to_caller_ = Origin::input;
  /// What `append` and the like have put in some container.
  Origin stored_ = Origin::input;
  bool has_changed_ = true;
  unsigned passes_ = 0;
  std::set<std::string> reached_;
  bool reaches_unknown_ = false;
};

}  // namespace tensorkeep::code
