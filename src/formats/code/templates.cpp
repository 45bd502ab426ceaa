#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/base/limits.hpp"
#include "core/digests/sha.hpp"
#include "formats/code/jinja_tokens.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/template_values.hpp"
#include "formats/code/words.hpp"

// Jinja's grammar. Nothing is rendered: each operation is only shown to `TemplateValues`.
namespace tensorkeep::code {
namespace {

constexpr std::size_t most_parameters = 256;

class TemplatePass {
 public:
  using Kind = JinjaToken::Kind;
  using Value = TemplateValue;

  TemplatePass(const std::vector<JinjaToken>& tokens, TemplateValues& values)
      : tokens_(tokens), values_(values) {}

  void read_all() {
    while (at_ < tokens_.size()) {
      if (tokens_[at_++].kind == Kind::statement) read_statement();
      while (here().kind != Kind::close) {
        if (!take(":")) read_tuple();
      }
      ++at_;
    }
  }

 private:
  /// Every tag has its `close`, and nothing but `read_all` steps over one.
  const JinjaToken& here(std::size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }
  bool is(std::string_view word, std::size_t ahead = 0) const {
    return here(ahead).kind != Kind::text && here(ahead).text == word;
  }
  bool take(std::string_view word) {
    if (!is(word)) return false;
    ++at_;
    return true;
  }
  void expect(std::string_view word) {
    if (!take(word)) reject();
  }
  [[noreturn]] void reject() const {
    reject_template(fmt::format("{} {}", tokens_[at_ - 1].text, here().text));
  }
  std::string_view read_name() {
    if (here().kind != Kind::name) reject();
    return tokens_[at_++].text;
  }

  void read_statement() {
    static const Words importing("include import from extends");
    const std::string_view keyword = read_name();
    if (importing.has(keyword)) {
      values_.reach(keyword);
      while (here().kind != Kind::close) ++at_;
    } else if (keyword == "set") {
      read_assignment(true);
    } else if (keyword == "with") {
      while (here().kind != Kind::close) {
        read_assignment(false);
        take(",");
      }
    } else if (keyword == "for") {
      read_loop();
    } else if (keyword == "macro") {
      const std::string_view name = read_name();
      values_.define_macro(name, read_parameters(Origin::number));
    } else if (keyword == "call" && is("(")) {
      read_parameters(values_.given_to_caller());
    } else if (keyword == "filter") {
      read_filters(read_filter({values_.printed()}));
    }
  }

  /// The names before "=" or "in". A member of a namespace is its name, and true.
  std::vector<std::pair<std::string_view, bool>> read_targets() {
    std::vector<std::pair<std::string_view, bool>> targets;
    while (!is("=") && !is("|") && here().kind != Kind::close && (targets.empty() || !is("in"))) {
      if (take(",") || take("(") || take(")") || take(":")) continue;
      const std::string_view name = read_name();
      const bool is_member = take(".");
      targets.emplace_back(is_member ? read_name() : name, is_member);
    }
    return targets;
  }

  void read_assignment(bool takes_tuple) {
    const std::size_t start = at_;
    const auto targets = read_targets();
    if (targets.empty()) reject();
    const bool is_unpacked = at_ - start > (targets[0].second ? 3 : 1);
    Value value{values_.printed()};
    if (take("=")) {
      value = takes_tuple ? read_tuple() : read_expression();
    } else {
      value = read_filters(value);
    }
    if (is_unpacked) value = {value.origin | Origin::input};
    for (const auto& [name, is_member] : targets) {
      if (is_member) values_.assign_member(name, value.origin);
      if (!is_member) values_.assign(name, value);
    }
  }

  void read_loop() {
    const auto targets = read_targets();
    expect("in");
    const Value items = read_tuple(false);
    if (take("if")) read_expression();
    Origin origin =
        items.form == Value::Form::range ? Origin::number : items.origin | Origin::input;
    if (take("recursive")) origin |= values_.recursion();
    values_.enter_loop(origin);
    for (const auto& target : targets) values_.assign(target.first, {origin});
  }

  std::vector<std::string_view> read_parameters(Origin origin) {
    std::vector<std::string_view> names;
    for (expect("("); !take(")"); take(",")) {
      // Each use of a macro visits all its parameters.
      if (names.size() == most_parameters)
        reject_template(fmt::format("parameter {}", names.size()));
      names.push_back(read_name());
      values_.assign(names.back(), {take("=") ? origin | read_expression().origin : origin});
    }
    return names;
  }

  Value read_tuple(bool takes_condition = true) {
    Value value = read_expression(takes_condition);
    while (take(",")) {
      value = {value.origin | Origin::input};
      if (here().kind == Kind::close || is(")")) break;
      value.origin |= read_expression(takes_condition).origin;
    }
    return value;
  }

  Value read_expression(bool takes_condition = true) {
    check_limit(Limit::nesting, ++depth_);
    Value value = read_binary(0);
    while (takes_condition && take("if")) {
      read_binary(0);
      value = {take("else") ? value.origin | read_binary(0).origin : value.origin};
    }
    --depth_;
    return value;
  }

  /// How tightly the next token binds as an operator, from 1; 0 if it is none.
  unsigned binding() const {
    static const std::array levels{Words("or"),  Words("and"), Words("== != < <= > >= in not"),
                                   Words("+ -"), Words("~"),   Words("* / // %"),
                                   Words("**")};
    if (here().kind == Kind::text || (is("not") && !is("in", 1))) return 0;
    const auto* found =
        std::ranges::find_if(levels, [&](const Words& signs) { return signs.has(here().text); });
    return found == levels.end() ? 0 : static_cast<unsigned>(found - levels.begin()) + 1;
  }

  /// Reads on while operators bind more tightly than `floor`.
  Value read_binary(unsigned floor) {
    constexpr unsigned of_and = 2;
    Value value{Origin::number};
    if (floor <= of_and && is("not")) {
      while (take("not")) continue;
      read_binary(of_and);
    } else {
      value = read_unary();
    }
    for (unsigned level = binding(); level > floor; level = binding()) {
      take("not");
      const std::string_view sign = tokens_[at_++].text;
      const Value right = read_binary(level);
      value = TemplateValues::combine(sign, std::move(value), right);
    }
    return value;
  }

  Value read_unary() {
    bool has_sign = false;
    while (take("-") || take("+")) has_sign = true;
    Value value = read_postfixes(read_primary());
    return read_filters(has_sign ? Value{Origin::number} : std::move(value));
  }

  Value read_primary() {
    if (here().kind == Kind::name) return read_variable();
    if (here().kind == Kind::number) {
      ++at_;
      return {Origin::number, {}, Value::Form::numeral};
    }
    if (here().kind == Kind::text) {
      std::string text;
      bool is_inexact = false;
      for (; here().kind == Kind::text; ++at_) {
        text += here().text;
        is_inexact |= here().is_inexact;
      }
      return is_inexact ? Value{Origin::hinted} : TemplateValues::string(std::move(text));
    }
    if (take("(")) {
      Value value = is(")") ? Value() : read_tuple();
      expect(")");
      return value;
    }
    const bool is_list = take("[");
    if (!is_list) expect("{");
    Value value{Origin::input, {}, is_list ? Value::Form::list : Value::Form::other};
    while (!take(is_list ? "]" : "}")) {
      const Value item = read_expression();
      value.origin |= take(":") ? values_.entry(item, read_expression().origin) : item.origin;
      take(",");
    }
    return value;
  }

  Value read_variable() {
    const std::string_view name = read_name();
    if (is("(")) return values_.call(name, read_arguments());
    if (is(".") && here(1).kind == Kind::name && !is("(", 2)) {
      if (auto member = values_.known_member(name, here(1).text)) {
        at_ += 2;
        return std::move(*member);
      }
    }
    return values_.variable(name);
  }

  TemplateArguments read_arguments() {
    TemplateArguments arguments;
    for (expect("("); !take(")"); take(",")) {
      std::string_view name;
      if (take("*") || take("**")) {
        name = "*";
      } else if (here().kind == Kind::name && is("=", 1)) {
        name = read_name();
        expect("=");
      }
      arguments.push_back({name, read_expression()});
    }
    return arguments;
  }

  Value read_member(const Value& owner, const Value& key) {
    if (key.constant && is("(")) return values_.call_method(owner, *key.constant, read_arguments());
    return values_.look_up(owner, key);
  }

  /// After "[".
  Value read_subscript(const Value& owner) {
    Value key;
    unsigned colons = 0;
    bool has_step = false;
    while (!take("]")) {
      if (take(":")) {
        ++colons;
      } else if (!take(",")) {
        has_step |= colons == 2 && !(is("-") && is("1", 1) && is("]", 2));
        key = read_expression();
      }
    }
    if (colons == 0) return read_member(owner, key);
    return has_step ? Value{owner.origin | Origin::built} : TemplateValues::part_of(owner);
  }

  Value read_postfixes(Value value) {
    while (true) {
      if (take(".")) {
        const bool is_index = here().kind == Kind::number;
        at_ += is_index ? 1 : 0;
        value = read_member(value, is_index ? Value{Origin::number}
                                            : TemplateValues::string(std::string(read_name())));
      } else if (take("[")) {
        value = read_subscript(value);
      } else if (is("(")) {
        value = values_.call_value(value, read_arguments());
      } else {
        return value;
      }
    }
  }

  Value read_filter(const Value& input) {
    const std::string_view name = read_name();
    return values_.filter(input, name, is("(") ? read_arguments() : TemplateArguments());
  }

  void read_test() {
    take("not");
    read_name();
    const bool has_operand = here().kind != Kind::close && !is("else") && !is("or") && !is("and") &&
                             (here().kind != Kind::sign || is("[") || is("{"));
    if (is("(")) {
      read_arguments();
    } else if (has_operand) {
      read_postfixes(read_primary());
    }
  }

  Value read_filters(Value value) {
    while (true) {
      if (take("|")) {
        value = read_filter(value);
      } else if (take("is")) {
        read_test();
        value = {Origin::number};
      } else if (is("(")) {
        value = values_.call_value(value, read_arguments());
      } else {
        return value;
      }
    }
  }

  const std::vector<JinjaToken>& tokens_;
  TemplateValues& values_;
  std::size_t at_ = 0;
  unsigned depth_ = 0;
};

}  // namespace

void find_in_template(std::string_view text, const std::string& place, Findings& out) {
  out.checked("chat templates");
  const std::vector<JinjaToken> tokens = jinja_tokens(text);
  TemplateValues values(text);
  while (values.start_pass()) TemplatePass(tokens, values).read_all();
  const auto add = [&](std::string name) {
    out.add(
        {"template", std::move(name),
         "Jinja without a sandbox, or with an old one, as in older releases of llama-cpp-python",
         place});
  };
  for (const std::string& name : values.reached()) add("jinja." + name);
  if (!values.reaches_unknown()) return;
  Sha digest(Sha::Kind::sha256);
  digest.add(std::as_bytes(std::span(text)));
  add("jinja.computed_name." + digest.finish().substr(0, 24));
}

}  // namespace tensorkeep::code
