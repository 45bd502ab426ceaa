#include "formats/containers/pickle/builder.hpp"

#include <limits>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::uint64_t steps_for_a_container = 4;
constexpr std::uint64_t steps_for_a_stray_memo = 2;
constexpr std::uint64_t text_bytes_in_a_step = 12;
constexpr std::uint64_t max_string_bytes = 1024 * mib;
constexpr std::uint64_t max_imports = 100'000;
constexpr std::uint64_t max_name_bytes = 4 * kib;

void check_bound(std::uint64_t count, std::uint64_t limit, std::string_view things) {
  if (count <= limit) return;
  fail(ErrorCode::limit_exceeded,
       "its pickle has more than {} {}. If you trust it, load it and save only its tensors",
       with_commas(limit), things);
}

}  // namespace

void fail_pickle(std::string_view fault) { fail_damaged("its pickle is damaged: {}", fault); }

void fail_irregular(std::string_view fault) {
  fail(ErrorCode::unsupported,
       "its pickle is damaged or made by hand: {}. Download or save it again", fault);
}

Builder::Builder(Imports& imports)
    : imports_(imports), max_steps_(get_limit(Limit::pickle_steps)) {}

void Builder::count_steps(std::uint64_t count) {
  if ((steps_ += count) > max_steps_ + free_steps_) check_limit(Limit::pickle_steps, steps_);
}

Id Builder::add(Graph::Node node) {
  check_bound(graph_.nodes.size(), std::numeric_limits<Id>::max(), "values");
  graph_.nodes.push_back(node);
  return static_cast<Id>(graph_.nodes.size() - 1);
}

Id Builder::add_string(Kind kind, std::string_view text) {
  // Longer ones are the arrays of protocol 0.
  if (text.size() <= max_name_bytes) count_steps(text.size() / text_bytes_in_a_step);
  check_bound(graph_.strings.size() + text.size(), max_string_bytes, "bytes of strings");
  graph_.strings += text;
  return add({kind, false, graph_.strings.size() - text.size(), text.size()});
}

Id Builder::add_content(Kind kind, Graph::Content content) {
  graph_.contents.push_back(std::move(content));
  count_steps(steps_for_a_container);
  return add({kind, false, graph_.contents.size() - 1});
}

Import& Builder::import_named(std::string_view name) {
  auto found = imports_.find(name);
  if (found == imports_.end()) {
    found = imports_.emplace(name, Import{.where = graph_.source->name()}).first;
    check_bound(imports_.size(), max_imports, "imports");
  }
  return found->second;
}

Id Builder::add_global(std::string_view name) {
  if (Import& use = import_named(name.substr(0, max_name_bytes)); !use.called)
    maybe_uncalled_.insert(&use);
  check_bound(name.size(), max_name_bytes, "bytes in an imported name");
  return add_string(Kind::global, name);
}

Id Builder::add_global(std::string_view module, std::string_view name) {
  const Id id = add_global(fmt::format("{}.{}", module, name));
  if (name.find('.') != std::string_view::npos) {
    graph_.module_lengths[id] = module.size();
    import_named(value(id).text()).has_dotted_attribute = true;
  }
  return id;
}

Id Builder::with_form(Form form, Id id) {
  graph_.nodes[id].form = form;
  return id;
}

void Builder::note_call(Value callable, Value arguments) {
  // torch's maker of tensor subclasses calls its first argument.
  const auto passes_call_on = [](Value each) {
    return each.kind() == Kind::global &&
           each.text().find("._rebuild_from_type") != std::string_view::npos;
  };
  if (callable.kind() == Kind::global) import_named(callable.text()).called = true;
  if (passes_call_on(callable) && arguments.kind() == Kind::tuple) callable = arguments[0];
  if (callable.kind() == Kind::global && !passes_call_on(callable)) {
    import_named(callable.text()).called = true;
  } else {
    // What is called was computed, so it can be anything that was imported.
    for (Import* each : std::exchange(maybe_uncalled_, {})) each->called = true;
  }
}

Id Builder::add_call(Id callable, Id arguments, Id keywords) {
  // torch's older layouts give a module's class with its source text, which is only compared.
  if (const Value outer = value(callable); outer.kind() == Kind::persistent) {
    const Value saved = outer[0];
    callable = saved[saved[0].text() == "module" ? 1 : 0].id();
  }
  note_call(value(callable), value(arguments));
  return add_content(Kind::object,
                     {.callable = callable, .arguments = arguments, .keywords = keywords});
}

Graph::Content& Builder::change_top(Kind kind) {
  const Value target = value(top());
  if (target.kind() == kind || target.kind() == Kind::object) {
    return graph_.contents[graph_.nodes[target.id()].value];
  }
  if (target.kind() != Kind::global) fail_irregular("it adds to a value that cannot take it");
  import_named(target.text()).changed = true;
  if (graph_.side_effect.empty()) note_side_effect("changes the imported " + quote(target.text()));
  return ignored_ = {};
}

void Builder::note_side_effect(std::string_view what) {
  if (graph_.side_effect.empty()) graph_.side_effect = what;
}

Graph Builder::finish() {
  graph_.root = pop();
  graph_.steps = steps_;
  return std::move(graph_);
}

void Builder::push(Id id) {
  count_steps();
  stack_.push_back(id);
}

Id Builder::top() const {
  if (stack_.size() == floor()) fail_pickle("an operation lacks its operand");
  return stack_.back();
}

Id Builder::pop() {
  const Id id = top();
  stack_.pop_back();
  return id;
}

std::vector<Id> Builder::pop(std::size_t count) {
  if (stack_.size() - floor() < count) fail_pickle("an operation lacks its operands");
  std::vector<Id> ids(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return ids;
}

void Builder::mark() {
  count_steps();
  marks_.push_back(stack_.size());
}

std::vector<Id> Builder::pop_to_mark() {
  if (marks_.empty()) fail_pickle("an operation lacks its mark");
  std::vector<Id> ids = pop(stack_.size() - floor());
  marks_.pop_back();
  return ids;
}

void Builder::discard() {
  if (!marks_.empty() && stack_.size() == floor()) {
    marks_.pop_back();
  } else if (const Value given = value(pop()).arguments();
             given.size() == 2 && given[0].kind() == Kind::object) {
    // What a pickler writes for a class that has a `state_setter`.
    note_side_effect("sets an object's state by calling a function");
  }
}

void Builder::remember(std::uint64_t key) {
  count_steps();
  if (key < dense_memo_.size()) {
    dense_memo_[key] = top();
  } else if (key == dense_memo_.size() && !sparse_memo_.contains(key)) {
    dense_memo_.push_back(top());
  } else {
    sparse_memo_[key] = top();
    count_steps(steps_for_a_stray_memo);
  }
}

Id Builder::recall(std::uint64_t key) const {
  if (key < dense_memo_.size()) return dense_memo_[key];
  const auto found = sparse_memo_.find(key);
  if (found == sparse_memo_.end()) fail_pickle("it refers to a value that it never defined");
  return found->second;
}

}  // namespace tensorkeep::pickle
