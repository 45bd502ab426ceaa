#include "formats/code/template_values.hpp"

#include <algorithm>
#include <utility>

#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

constexpr unsigned max_passes = 24;
constexpr std::size_t longest_constant = 4096;

/// Frames, code and classes can also be reached by names that have no underscore first.
bool is_internal(std::string_view name) {
  static const Words names(R"(
      mro gi_frame gi_code gi_yieldfrom cr_frame cr_code cr_await ag_frame ag_code ag_await tb_frame
      f_back f_builtins f_code f_globals f_locals func_globals func_code func_closure im_func)");
  return name.starts_with('_') || names.has(name);
}

/// The methods that make a new string out of others.
bool is_builder(std::string_view name) {
  static const Words names(
      "join replace format format_map translate center ljust rjust zfill encode decode to_bytes");
  return names.has(name);
}

bool is_mutator(std::string_view name) {
  static const Words names("append extend insert update setdefault add");
  return names.has(name);
}

/// Filters take such paths as "a.b,c".
template <class Visit>
void for_each_step(std::string_view path, const Visit& visit) {
  for (std::size_t at = 0, end = 0; at < path.size(); at = end + 1) {
    end = std::min(path.find_first_of(".,", at), path.size());
    visit(path.substr(at, end - at));
  }
}

Origin origin_of_text(std::string_view text) {
  bool is_risky = false;
  for_each_step(text, [&](std::string_view name) {
    is_risky |= is_internal(name) || is_builder(name) || is_mutator(name);
  });
  return is_risky ? Origin::built : Origin::literal;
}

Origin worst_of(Origin origin, const TemplateArguments& arguments) {
  for (const TemplateArgument& argument : arguments)
    origin = std::max(origin, argument.value.origin);
  return std::max(origin, Origin::input);
}

/// Where among a filter's arguments its `attribute` is.
std::optional<std::size_t> attribute_position(std::string_view filter) {
  static const Words first("attr selectattr rejectattr groupby sum"), second("join unique min max");
  if (first.has(filter)) return 0;
  if (second.has(filter)) return 1;
  return filter == "sort" ? std::optional<std::size_t>(2) : std::nullopt;
}

}  // namespace

bool TemplateValues::start_pass() {
  if (!std::exchange(has_changed_, false)) return false;
  if (++passes_ > max_passes) {
    reaches_unknown_ = true;
    return false;
  }
  reached_.clear();
  reaches_unknown_ = false;
  return true;
}

void TemplateValues::raise(Origin& known, Origin origin) {
  has_changed_ |= origin > known;
  known = std::max(known, origin);
}

TemplateValue TemplateValues::string(std::string text) {
  const Origin origin = origin_of_text(text);
  return {origin, std::move(text)};
}

void TemplateValues::check_name(std::string_view name) {
  static const Words globals("self lipsum cycler");
  // Python takes some different letters in a name for the same.
  const bool is_ascii = std::ranges::all_of(name, is_name_letter);
  if (!is_ascii || globals.has(name) ||
      (name.starts_with("__") && name.ends_with("__") && name.size() > 4))
    reach(name);
}

TemplateValue TemplateValues::variable(std::string_view name) {
  static const Words constants("true false none True False None");
  if (constants.has(name)) return {Origin::number};
  check_name(name);
  if (const auto macro = macros_.find(name); macro != macros_.end()) {
    // Whoever gets the macro can call it with anything.
    for (const std::string_view parameter : macro->second) assign(parameter, {Origin::built});
    return {Origin::built};
  }
  // The special tokens are the model's own text, and so is what a function may be made to give.
  if (name.ends_with("_token") || name.ends_with("_tokens") || name == "strftime_now" ||
      name == "caller" || name == "varargs" || name == "kwargs" || name == "dict" ||
      name == "namespace")
    return {Origin::built};
  const auto found = variables_.find(name);
  Origin origin = found != variables_.end() ? found->second : Origin::input;
  if (name == "loop") origin = std::max(origin, loop_items_);
  return {origin == Origin::number ? origin : std::max(origin, stored_)};
}

std::optional<TemplateValue> TemplateValues::known_member(std::string_view name,
                                                          std::string_view member) {
  static const Words counters("index index0 revindex revindex0 length depth depth0 first last");
  if (name == "loop" && counters.has(member) && !variables_.contains(name))
    return Value{Origin::number};
  if (!variables_.contains(name) || not_spaces_.contains(name) || macros_.contains(name) ||
      name == "loop" || !members_.contains(member) || member.starts_with("__"))
    return std::nullopt;
  const Origin origin = std::max(members_[member], unnamed_members_);
  return Value{origin == Origin::number ? origin : std::max(origin, stored_)};
}

void TemplateValues::assign(std::string_view name, const Value& value) {
  check_name(name);
  const auto [known, is_new] = variables_.emplace(name, Origin::number);
  has_changed_ |= is_new;
  raise(known->second, value.origin);
  if (value.form != Value::Form::space) has_changed_ |= not_spaces_.insert(name).second;
}

void TemplateValues::assign_member(std::string_view member, Origin origin) {
  const auto [known, is_new] = members_.emplace(member, Origin::number);
  has_changed_ |= is_new;
  raise(known->second, origin);
  raise(any_member_, std::max(origin, origin_of_text(member)));
}

void TemplateValues::define_macro(std::string_view name,
                                  const std::vector<std::string_view>& parameters) {
  check_name(name);
  const auto [known, is_new] = macros_.emplace(name, parameters);
  has_changed_ |= is_new;
  // Calls are matched only with the first macro of a name.
  const Origin origin = known->second == parameters ? Origin::number : Origin::built;
  for (const std::string_view parameter : parameters) assign(parameter, {origin});
}

void TemplateValues::check_key(const Value& key) {
  if (!key.constant) {
    reaches_unknown_ |= key.origin == Origin::built;
    return;
  }
  for_each_step(*key.constant, [&](std::string_view name) {
    if (is_internal(name)) reach(name);
    if (is_mutator(name)) raise(stored_, Origin::built);
  });
}

/// A field such as "{0.name}" reads an attribute.
void TemplateValues::check_format(const Value& format) {
  if (!format.constant) {
    reaches_unknown_ |= format.origin >= Origin::literal;
    return;
  }
  const std::string_view text = *format.constant;
  // An index can hold a brace, so all that follows the first one may be in a field.
  for (std::size_t at = text.find('{'); (at = text.find('.', at)) != std::string_view::npos;) {
    ++at;
    const std::string_view name = text.substr(at, text.find_first_of(".[!:}", at) - at);
    if (is_internal(name)) reach(name);
  }
}

TemplateValue TemplateValues::look_up(const Value& owner, const Value& key) {
  check_key(key);
  const bool is_method = key.constant && key.origin == Origin::built;
  // Schemas have a "format" too, so a string that is only held in a variable is left alone here.
  if (is_method && owner.constant && key.constant->starts_with("format")) check_format(owner);
  return {is_method ? Origin::built : std::max(owner.origin, Origin::input)};
}

TemplateValue TemplateValues::part_of(const Value& whole) {
  return {whole.origin >= Origin::literal ? Origin::built : Origin::input};
}

TemplateValue TemplateValues::combine(std::string_view sign, Value left, const Value& right) {
  const Origin worst = std::max(left.origin, right.origin);
  const bool has_number = std::min(left.origin, right.origin) == Origin::number;
  if ((sign == "+" || sign == "~") && left.constant && right.constant &&
      left.constant->size() + right.constant->size() <= longest_constant)
    return string(std::move(*left.constant) + *right.constant);
  if (sign == "~") return {Origin::built};
  if (sign == "%") return {left.origin == Origin::number ? Origin::number : Origin::built};
  if (sign == "+") {
    if (left.form == Value::Form::list || right.form == Value::Form::list)
      return {worst, {}, Value::Form::list};
    return {has_number ? Origin::number : Origin::built};
  }
  if (sign == "-") return {has_number ? Origin::number : worst};  // sets have a difference
  if (sign == "*") return {worst == Origin::literal ? Origin::built : worst};
  return {sign == "and" || sign == "or" ? worst : Origin::number};
}

TemplateValue TemplateValues::call(std::string_view name, const TemplateArguments& arguments) {
  check_name(name);
  for (const TemplateArgument& argument : arguments) {
    if (argument.name != "*") check_name(argument.name);
  }
  if (const auto macro = macros_.find(name); macro != macros_.end()) {
    const std::vector<std::string_view>& parameters = macro->second;
    for (std::size_t at = 0; at < arguments.size(); ++at) {
      const auto& [keyword, value] = arguments[at];
      if (keyword == "*") return variable(name);
      if (!keyword.empty() || at < parameters.size())
        assign(keyword.empty() ? parameters[at] : keyword, {value.origin});
    }
    return {Origin::built};
  }
  if (name == "loop") raise(recursion_, worst_of(Origin::input, arguments));
  if (variables_.contains(name)) return call_value(variable(name));
  if (name == "range") return {Origin::input, {}, Value::Form::range};
  if (name != "namespace" && name != "dict") return {Origin::built};
  Origin origin = worst_of(Origin::input, arguments);
  for (const auto& [keyword, value] : arguments) {
    origin = std::max(origin, origin_of_text(keyword));
    if (name == "dict") continue;
    if (keyword.empty() || keyword == "*")
      raise(unnamed_members_, std::max(value.origin, Origin::input));
    assign_member(keyword, value.origin);
  }
  return name == "dict" ? Value{origin} : Value{any_member_, {}, Value::Form::space};
}

TemplateValue TemplateValues::call_value(const Value& callee) {
  // It may be a string's `format`.
  reaches_unknown_ |= callee.origin == Origin::built;
  return {Origin::built};
}

TemplateValue TemplateValues::call_method(const Value& owner, std::string_view name,
                                          const TemplateArguments& arguments) {
  static const Words selectors("get items keys values copy pop");
  static const Words cutters("strip lstrip rstrip split rsplit splitlines lower upper");
  if (is_internal(name) || !std::ranges::all_of(name, is_name_letter)) reach(name);
  if (name == "format" || name == "format_map") check_format(owner);
  if (is_mutator(name)) {
    raise(stored_, worst_of(Origin::input, arguments));
    for (const TemplateArgument& argument : arguments) {
      if (!argument.name.empty()) raise(stored_, origin_of_text(argument.name));
    }
  }
  if (cutters.has(name)) return part_of(owner);
  if (!selectors.has(name)) return {Origin::built};
  // The first argument is a key, and only the others can come back.
  const bool has_key = !arguments.empty() && arguments[0].name.empty();
  return {worst_of(owner.origin, {arguments.begin() + (has_key ? 1 : 0), arguments.end()})};
}

TemplateValue TemplateValues::filter(const Value& input, std::string_view name,
                                     TemplateArguments arguments) {
  static const Words counters("length count wordcount abs");
  static const Words choosers("select reject selectattr rejectattr sort dictsort unique min max");
  static const Words passers("default d first last list items batch slice random groupby map");
  static const Words cutters("trim lower upper reverse from_json fromjson");
  bool is_mapped = false;
  std::size_t first = 0;
  // `map` applies the filter that its first argument names.
  for (; name == "map" && first < arguments.size() && arguments[first].name.empty(); ++first) {
    reaches_unknown_ |= !arguments[first].value.constant;
    name =
        arguments[first].value.constant ? std::string_view(*arguments[first].value.constant) : "";
    is_mapped = true;
  }
  if (name == "attr") reach(name);
  const std::optional<std::size_t> position = attribute_position(name);
  Origin origin = std::max(input.origin, Origin::input), given = Origin::number;
  for (std::size_t at = first; at < arguments.size(); ++at) {
    const auto& [keyword, value] = arguments[at];
    if (keyword != "*") check_name(keyword);
    reaches_unknown_ |= keyword == "*" && (position || name == "map");
    if (keyword == "attribute" || (keyword.empty() && position == at - first)) {
      origin = std::max(origin, look_up(input, value).origin);
    } else {
      given = std::max(given, value.origin);
    }
  }
  const Origin least = is_mapped ? Origin::input : Origin::number;
  if (counters.has(name)) return {least};
  if (name == "int" || name == "float") return {std::max(least, given)};
  if (choosers.has(name)) return {origin};
  if (passers.has(name)) return {std::max(origin, given)};
  return cutters.has(name) ? part_of({origin}) : Value{Origin::built};
}

}  // namespace tensorkeep::code
