#include "formats/code/template_values.hpp"

#include <algorithm>
#include <utility>

#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

constexpr unsigned max_passes = 24;
constexpr std::size_t longest_constant = 4096;

/// Frames, code and classes can also be reached by names that have no underscore first.
bool is_frame_part(std::string_view name) {
  static const Words names(R"(
      mro gi_frame gi_code gi_yieldfrom cr_frame cr_code cr_await ag_frame ag_code ag_await tb_frame
      f_back f_builtins f_code f_globals f_locals func_globals func_code func_closure im_func)");
  return names.has(name);
}

bool is_internal(std::string_view name) { return name.starts_with('_') || is_frame_part(name); }

/// What templates call on strings, lists and maps. None of them calls its arguments.
bool is_plain_method(std::string_view name) {
  static const Words names(R"(
      get items keys values append pop strip lstrip rstrip split rsplit splitlines lower upper title
      capitalize startswith endswith find rfind index count replace join isdigit isalpha isspace)");
  return names.has(name);
}

/// The rest of what strings, lists, maps, dates and Jinja's `loop` have.
bool is_rarer_method(std::string_view name) {
  static const Words names(R"(
      add casefold center changed clear copy cycle decode encode expandtabs extend format format_map
      insert isalnum isascii isdecimal isidentifier islower isnumeric isprintable istitle isupper
      ljust partition remove removeprefix removesuffix reverse rindex rjust rpartition setdefault
      sort strftime swapcase update zfill)");
  return names.has(name);
}

/// A new string keeps nothing of an object but its text.
Origin text_from(Origin parts) {
  return may_be(parts, Origin::hinted) ? Origin::hinted : Origin::built;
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
  if (text.find("__") != std::string_view::npos || text.find("%c") != std::string_view::npos)
    return Origin::hinted;
  Origin origin = Origin::literal;
  for_each_step(text, [&](std::string_view name) {
    if (name == "_" || is_frame_part(name)) origin |= Origin::hinted;
    if (is_internal(name) || is_builder(name) || is_mutator(name)) origin |= Origin::built;
  });
  return origin;
}

Origin worst_of(Origin origin, const TemplateArguments& arguments) {
  for (const TemplateArgument& argument : arguments) origin |= argument.value.origin;
  return origin | Origin::input;
}

/// Where among a filter's arguments its `attribute` is.
std::optional<std::size_t> attribute_position(std::string_view filter) {
  static const Words first("attr selectattr rejectattr groupby sum"), second("join unique min max");
  if (first.has(filter)) return 0;
  if (second.has(filter)) return 1;
  return filter == "sort" ? std::optional<std::size_t>(2) : std::nullopt;
}

}  // namespace

TemplateValues::TemplateValues(std::string_view source)
    : printed_(source.find("__") != std::string_view::npos ? Origin::hinted : Origin::built) {}

Origin TemplateValues::entry(const Value& key, Origin value) {
  if (key.constant && key.constant->starts_with('_'))
    has_changed_ |= own_keys_.insert(*key.constant).second;
  const bool may_be_method = key.constant
                                 ? is_plain_method(*key.constant) || is_internal(*key.constant)
                                 : key.origin != Origin::number;
  if (may_be_method && may_be(value, Origin::object)) value |= Origin::disguised;
  return key.origin | value | Origin::input;
}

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
  has_changed_ |= !may_be(known, origin);
  known |= origin;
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
    for (const std::string_view parameter : macro->second)
      assign(parameter, {Origin::hinted | Origin::disguised});
    return {Origin::built};
  }
  // The special tokens are the model's own text, and so is what a function may be made to give.
  static const Words open("strftime_now caller varargs kwargs dict namespace");
  const auto found = variables_.find(name);
  Origin origin = found != variables_.end() ? found->second : Origin::input;
  if (name == "loop") origin |= loop_items_;
  if (open.has(name)) origin |= Origin::built;
  if (name.ends_with("_token") || name.ends_with("_tokens"))
    origin |= found == variables_.end() ? Origin::hinted : Origin::built;
  return {origin == Origin::number ? origin : origin | stored_};
}

std::optional<TemplateValue> TemplateValues::known_member(std::string_view name,
                                                          std::string_view member) {
  static const Words counters("index index0 revindex revindex0 length depth depth0 first last");
  if (name == "loop" && counters.has(member) && !variables_.contains(name))
    return Value{Origin::number};
  if (!variables_.contains(name) || not_spaces_.contains(name) || macros_.contains(name) ||
      name == "loop" || !members_.contains(member) || member.find("__") != std::string_view::npos)
    return std::nullopt;
  const Origin origin = members_[member] | unnamed_members_;
  return Value{origin == Origin::number ? origin : origin | stored_};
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
  raise(any_member_, entry(string(std::string(member)), origin));
}

void TemplateValues::define_macro(std::string_view name,
                                  const std::vector<std::string_view>& parameters) {
  check_name(name);
  const auto [known, is_new] = macros_.emplace(name, parameters);
  has_changed_ |= is_new;
  // Calls are matched only with the first macro of a name.
  const Origin origin =
      known->second == parameters ? Origin::number : Origin::hinted | Origin::disguised;
  for (const std::string_view parameter : parameters) assign(parameter, {origin});
}

bool TemplateValues::check_key(const Value& key) {
  if (!key.constant) {
    reaches_unknown_ |= may_be(key.origin, Origin::hinted);
    return !may_be(key.origin, Origin::built);
  }
  bool is_plain = true;
  for_each_step(*key.constant, [&](std::string_view name) {
    if (is_mutator(name)) raise(stored_, Origin::built);
    if (!is_internal(name)) return;
    is_plain = false;
    if (name.find("__") != std::string_view::npos || !own_keys_.contains(std::string(name)))
      reach(name);
  });
  return is_plain;
}

/// A field such as "{0.name}" reads an attribute.
void TemplateValues::check_format(const Value& format) {
  if (!format.constant) {
    reaches_unknown_ |= may_be(format.origin, Origin::literal);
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
  if (!check_key(key)) return {owner.origin | Origin::object};
  // A method that is not called at once can be stored, and then be called by any name.
  const bool is_method = key.constant && may_be(key.origin, Origin::built);
  // Schemas have a "format" too, so a string that is only held in a variable is left alone here.
  if (is_method && owner.constant && key.constant->starts_with("format")) check_format(owner);
  return {owner.origin | (is_method ? Origin::object : Origin::input)};
}

TemplateValue TemplateValues::part_of(const Value& whole) {
  return {whole.origin | (may_be(whole.origin, Origin::literal) ? Origin::built : Origin::input)};
}

TemplateValue TemplateValues::combine(std::string_view sign, Value left, const Value& right) {
  const Origin worst = left.origin | right.origin;
  // A variable that is only ever set to numbers may still have the caller's value.
  const bool has_number = left.form == Value::Form::numeral || right.form == Value::Form::numeral ||
                          ((left.origin == Origin::number || right.origin == Origin::number) &&
                           !may_be(worst, Origin::literal));
  if ((sign == "+" || sign == "~") && left.constant && right.constant &&
      left.constant->size() + right.constant->size() <= longest_constant)
    return string(std::move(*left.constant) + *right.constant);
  if (sign == "~") return {text_from(worst)};
  if (sign == "%")
    return {left.origin == Origin::number && has_number ? Origin::number : text_from(worst)};
  if (sign == "+") {
    if (left.form == Value::Form::items && right.form == left.form) return {worst, {}, left.form};
    if (left.form == Value::Form::list || right.form == Value::Form::list)
      return {worst, {}, Value::Form::list};
    return {has_number ? Origin::number : worst | Origin::built};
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
  // A name can be a macro, a variable and a function of the loader, each at some time.
  const auto macro = macros_.find(name);
  if (macro != macros_.end()) {
    const std::vector<std::string_view>& parameters = macro->second;
    for (std::size_t at = 0; at < arguments.size(); ++at) {
      const auto& [keyword, value] = arguments[at];
      if (keyword == "*") variable(name);
      if (keyword.empty()) {
        assign(at < parameters.size() ? parameters[at] : "varargs", {value.origin});
      } else if (std::ranges::find(parameters, keyword) != parameters.end()) {
        assign(keyword, {value.origin});
      } else {
        assign("kwargs", {entry({Origin::hinted}, value.origin)});
      }
    }
  }
  Origin origin = worst_of(Origin::input, arguments);
  if (name == "loop") raise(recursion_, origin);
  if (name == "caller") raise(given_to_caller_, origin);
  Origin result = macro != macros_.end() ? printed_ : Origin::number;
  if (const auto held = variables_.find(name); held != variables_.end())
    result |= call_value({held->second == Origin::number ? held->second : held->second | stored_},
                         arguments)
                  .origin;
  if (name == "range" && result == Origin::number) return {Origin::input, {}, Value::Form::range};
  if (name != "namespace" && name != "dict")
    return {macro != macros_.end() ? result : result | printed_ | text_from(origin)};
  for (const auto& [keyword, value] : arguments) {
    const bool is_named = !keyword.empty() && keyword != "*";
    const Value key = is_named ? string(std::string(keyword)) : Value();
    const bool has_old_keys = keyword.empty() && value.form == Value::Form::items;
    const Origin member = has_old_keys ? value.origin : entry(key, value.origin);
    origin |= member;
    if (name == "dict") continue;
    if (!is_named) raise(unnamed_members_, member);
    assign_member(keyword, is_named ? value.origin : member);
  }
  if (name == "dict" || result != Origin::number) return {origin | result};
  return {any_member_, {}, Value::Form::space};
}

TemplateValue TemplateValues::call_value(const Value& callee, const TemplateArguments& arguments) {
  reaches_unknown_ |= callee.origin != Origin::number;
  return {worst_of(callee.origin | Origin::built, arguments)};
}

TemplateValue TemplateValues::call_method(const Value& owner, std::string_view name,
                                          const TemplateArguments& arguments) {
  static const Words selectors("get items keys values copy pop");
  static const Words cutters("strip lstrip rstrip split rsplit splitlines lower upper");
  if (!is_plain_method(name) && !is_rarer_method(name)) reach(name);
  reaches_unknown_ |=
      may_be(owner.origin, is_plain_method(name) ? Origin::disguised : Origin::object);
  if (name == "format" || name == "format_map") check_format(owner);
  const Origin given = worst_of(Origin::input, arguments);
  // Apart from `append`, these may put a value under any key.
  const Origin kept = name == "append" ? given : entry({Origin::built}, given);
  if (is_mutator(name)) raise(stored_, kept);
  if (cutters.has(name)) return part_of(owner);
  if (!is_plain_method(name) && !selectors.has(name)) return {owner.origin | kept};
  // The first argument of these is only looked for.
  const bool has_key = name != "join" && !arguments.empty() && arguments[0].name.empty();
  const Origin origin =
      worst_of(owner.origin, {arguments.begin() + (has_key ? 1 : 0), arguments.end()});
  return {selectors.has(name) ? origin : text_from(origin)};
}

TemplateValue TemplateValues::filter(const Value& input, std::string_view name,
                                     TemplateArguments arguments) {
  static const Words counters("length count wordcount abs");
  static const Words choosers("select reject selectattr rejectattr sort dictsort unique min max");
  static const Words passers("default d first last items batch slice random groupby map");
  static const Words cutters("trim lower upper reverse from_json fromjson");
  static const Words printers("string join replace format tojson title capitalize indent");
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
  Origin origin = input.origin | Origin::input, given = Origin::number, found = Origin::number;
  for (std::size_t at = first; at < arguments.size(); ++at) {
    const auto& [keyword, value] = arguments[at];
    if (keyword != "*") check_name(keyword);
    reaches_unknown_ |= keyword == "*" && (position || name == "map");
    if (keyword == "attribute" || (keyword.empty() && position == at - first)) {
      found |= look_up(input, value).origin;
    } else if (name != "replace" || at != first) {
      given |= value.origin;
    }
  }
  const Origin least = is_mapped ? Origin::input : Origin::number;
  if (counters.has(name)) return {least};
  if (name == "int" || name == "float") return {least | given};
  if (name == "items" && !is_mapped) return {origin, {}, Value::Form::items};
  const bool keeps_items = !is_mapped && input.form == Value::Form::items;
  if (choosers.has(name) || name == "list")
    return {origin,
            {},
            keeps_items && name != "min" && name != "max" ? input.form : Value::Form::other};
  origin |= given | found;
  if (passers.has(name)) return {origin};
  if (cutters.has(name)) return part_of({origin});
  return {printers.has(name) ? text_from(origin) : origin | Origin::built};
}

}  // namespace tensorkeep::code
