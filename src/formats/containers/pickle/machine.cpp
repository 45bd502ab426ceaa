#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/pickle/builder.hpp"
#include "formats/containers/pickle/editing.hpp"
#include "formats/containers/pickle/imports.hpp"
#include "formats/containers/pickle/joblib_wrappers.hpp"
#include "formats/containers/pickle/literals.hpp"
#include "formats/containers/pickle/machine.hpp"
#include "formats/containers/pickle/opcodes.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::uint64_t max_line_bytes = 1024 * mib;
constexpr std::uint64_t max_word_bytes = 64 * kib;
// Longer strings are data, and are left in the source.
constexpr std::uint64_t kept_text_bytes = 4 * kib;
constexpr std::uint64_t kept_bytes = kib;
constexpr std::uint64_t steps_for_an_array = 16;

/// Whether Python could take a value for a `str`. Most calls could give one.
bool may_be_text(Value value) {
  if (value.kind() != Kind::object) return value.is_string();
  const std::string maker = value.callable().global_name();
  if (value.form() == Form::made_new) return maker.empty() || maker == "builtins.str";
  return maker != "collections.OrderedDict" && maker != "collections.defaultdict";
}

/// Reads each opcode's argument, and has the builder do what it says.
class Machine {
 public:
  Machine(Cursor& cursor, Imports& imports) : in_(cursor), out_(imports) {
    out_.graph().source = cursor.source();
  }

  Graph run(std::uint64_t free_steps_for_a_byte = 0) {
    run_to_stop(free_steps_for_a_byte);
    return out_.finish();
  }

  Graph run_as_joblib() {
    is_joblib_ = true;
    return run();
  }
  /// For the part of joblib's file that `pickle.load` misreads, where only what Python would
  /// reach is news.
  void run_as_far_as_python() {
    stops_with_python_ = true;
    run();
  }
  bool has_met_arrays() const { return has_met_arrays_; }

 private:
  void run_to_stop(std::uint64_t free_steps_for_a_byte) {
    // Some operations take no step, but each of those that a pickler writes follows one that does.
    const std::uint64_t max_operations = 3 * get_limit(Limit::pickle_steps);
    while (operations_++ < max_operations || free_steps_for_a_byte > 0) {
      const std::uint64_t start = in_.position();
      out_.set_free_steps(free_steps_for_a_byte * start);
      const auto op = in_.read<Op>();
      if (op == Op::stop) return;
      if (const auto id = make(op)) {
        out_.push(*id);
      } else if (!act(op)) {
        fail_pickle(fmt::format("byte {} is {:#04x}, which is no opcode", with_commas(start),
                                static_cast<unsigned>(op)));
      }
      // Python's two unpicklers read such an operation differently, which could hide a call.
      if (start < frame_end_ && in_.position() > frame_end_)
        fail_irregular("a frame ends too early");
    }
    fail_limit(Limit::pickle_steps,
               fmt::format("its pickle has more than {} operations", with_commas(max_operations)));
  }

  std::optional<Id> make(Op op) {
    if (const auto id = make_number(op)) return id;
    if (const auto id = make_string(op)) return id;
    if (const auto id = make_container(op)) return id;
    return make_reference(op);
  }

  std::optional<Id> make_number(Op op) {
    switch (op) {
      case Op::none:
        return none_id;
      case Op::newtrue:
        return out_.add({Kind::boolean, false, 1});
      case Op::newfalse:
        return out_.add({Kind::boolean, false, 0});
      case Op::binint1:
        return integer(in_.read<std::uint8_t>());
      case Op::binint2:
        return integer(in_.read<std::uint16_t>());
      case Op::binint:
        return integer(in_.read<std::int32_t>());
      case Op::long1:
        return binary_integer(in_.read<std::uint8_t>());
      case Op::long4:
        return binary_integer(in_.read<std::uint32_t>());
      case Op::int_text:
      case Op::long_text:
        return decimal_or_boolean(word());
      case Op::float_text:
        return out_.with_form(Form::float_text, out_.add_string(Kind::number, word()));
      case Op::binfloat:
        return real(in_.read<std::uint64_t>(std::endian::big));
      default:
        return std::nullopt;
    }
  }

  std::optional<Id> make_string(Op op) {
    switch (op) {
      case Op::short_binunicode:
        return string(Kind::text, in_.read<std::uint8_t>());
      case Op::binunicode:
        return string(Kind::text, in_.read<std::uint32_t>());
      case Op::binunicode8:
        return string(Kind::text, in_.read<std::uint64_t>());
      case Op::short_binstring:
        return python2(string(Kind::bytes, in_.read<std::uint8_t>()));
      case Op::short_binbytes:
        return string(Kind::bytes, in_.read<std::uint8_t>());
      case Op::binstring:
        return python2(string(Kind::bytes, in_.read<std::uint32_t>()));
      case Op::binbytes:
        return string(Kind::bytes, in_.read<std::uint32_t>());
      case Op::binbytes8:
        return string(Kind::bytes, in_.read<std::uint64_t>());
      case Op::bytearray8:
        return out_.with_form(Form::bytearray, string(Kind::bytes, in_.read<std::uint64_t>()));
      case Op::string:
        return python2(out_.add_string(Kind::bytes, unescape_bytes(in_.line(max_line_bytes))));
      case Op::unicode:
        return out_.add_string(Kind::text, unescape_text(in_.line(max_line_bytes)));
      default:
        return std::nullopt;
    }
  }

  std::optional<Id> make_container(Op op) {
    switch (op) {
      case Op::empty_tuple:
        return out_.add_content(Kind::tuple);
      case Op::empty_list:
        return out_.add_content(Kind::list);
      case Op::empty_dict:
        return out_.add_content(Kind::dict);
      case Op::empty_set:
        return out_.add_content(Kind::set);
      case Op::tuple1:
        return tuple(out_.pop(1));
      case Op::tuple2:
        return tuple(out_.pop(2));
      case Op::tuple3:
        return tuple(out_.pop(3));
      case Op::tuple:
        return tuple(out_.pop_to_mark());
      case Op::list:
        return out_.add_content(Kind::list, {.items = out_.pop_to_mark()});
      case Op::frozenset:
        return out_.with_form(Form::frozenset,
                              out_.add_content(Kind::set, {.items = out_.pop_to_mark()}));
      case Op::dict:
        return out_.add_content(Kind::dict, {.pairs = even(out_.pop_to_mark())});
      default:
        return std::nullopt;
    }
  }

  std::optional<Id> make_reference(Op op) {
    switch (op) {
      case Op::dup:
        return out_.top();
      case Op::get:
        return out_.recall(out_.has_memo() ? text_key() : 0);
      case Op::binget:
        return out_.recall(in_.read<std::uint8_t>());
      case Op::long_binget:
        return out_.recall(in_.read<std::uint32_t>());
      case Op::global:
        return text_global();
      case Op::stack_global:
        return stack_global();
      case Op::ext1:
        return extension(in_.read<std::uint8_t>());
      case Op::ext2:
        return extension(in_.read<std::uint16_t>());
      case Op::ext4:
        return extension(in_.read<std::uint32_t>());
      case Op::reduce:
        return call(out_.pop(2));
      case Op::newobj:
        return out_.with_form(Form::made_new, call(out_.pop(2)));
      case Op::newobj_ex:
        return out_.with_form(Form::made_new, call(out_.pop(3)));
      case Op::inst:
        return instance();
      case Op::obj:
        return marked_call();
      case Op::persid:
        return persistent(out_.add_string(Kind::text, word()));
      case Op::binpersid:
        return persistent(out_.pop());
      case Op::next_buffer:
        return persistent(none_id);
      default:
        return std::nullopt;
    }
  }

  /// The opcodes that push nothing. False for a byte that is no opcode.
  bool act(Op op) {
    switch (op) {
      case Op::mark:
        out_.mark();
        break;
      case Op::pop:
        out_.discard();
        break;
      case Op::pop_mark:
        out_.pop_to_mark();
        break;
      case Op::put:
        out_.top();
        out_.remember(text_key());
        break;
      case Op::binput:
        out_.remember(in_.read<std::uint8_t>());
        break;
      case Op::long_binput:
        out_.remember(in_.read<std::uint32_t>());
        break;
      case Op::memoize:
        out_.remember_next();
        break;
      case Op::append:
        extend(Kind::list, out_.pop(1));
        break;
      case Op::appends:
        extend(Kind::list, out_.pop_to_mark());
        break;
      case Op::additems:
        extend(Kind::set, out_.pop_to_mark());
        break;
      case Op::setitem:
        extend(Kind::dict, out_.pop(2));
        break;
      case Op::setitems:
        extend(Kind::dict, even(out_.pop_to_mark()));
        break;
      case Op::build:
        set_state(out_.pop());
        break;
      case Op::readonly_buffer:
        out_.top();
        break;
      case Op::frame:
        begin_frame();
        break;
      case Op::proto:
        if (in_.read<std::uint8_t>() > 5) fail_pickle("its protocol is none of 0 to 5");
        break;
      default:
        return false;
    }
    return true;
  }

  /// A number or a name, as a line of text.
  std::string word() {
    std::string text;
    for (char next = in_.read<char>(); next != '\n'; next = in_.read<char>()) {
      // Python's C parser takes a number only up to a NUL, and goes on after its line.
      if (next == '\0') {
        in_.line(max_line_bytes);
        return text + next;
      }
      if (next == '"') fail_pickle("a number or a name has a quotation mark");
      if (text.size() == max_word_bytes) fail_irregular("a number or a name does not end");
      text += next;
    }
    return text;
  }

  Id integer(std::int64_t value) {
    return out_.add({Kind::integer, false, static_cast<std::uint64_t>(value)});
  }
  Id real(std::uint64_t bits) {
    return out_.with_form(Form::float_bits, out_.add({Kind::number, false, bits}));
  }
  Id python2(Id string) { return out_.with_form(Form::python2_string, string); }
  Id tuple(std::vector<Id> items) { return out_.add_content(Kind::tuple, {std::move(items)}); }
  Id persistent(Id id) { return out_.add_content(Kind::persistent, {.items = {id}}); }
  Id extension(std::uint32_t code) { return out_.add_global(fmt::format("<extension {}>", code)); }

  Id decimal(std::string_view text) {
    const auto value = parse_decimal(text);
    return value ? integer(*value) : out_.add_string(Kind::number, text);
  }

  Id decimal_or_boolean(std::string_view text) {
    if (text == "00" || text == "01")
      return out_.add({Kind::boolean, false, text == "01" ? 1U : 0U});
    return decimal(text.substr(0, text.size() - (text.ends_with('L') ? 1 : 0)));
  }

  Id binary_integer(std::uint64_t size) {
    if (size > sizeof(__int128_t))
      return out_.with_form(Form::integer_bytes, string(Kind::number, size));
    const std::string_view bytes = in_.take(size);
    if (const auto value = parse_decimal(decimal_of(bytes))) return integer(*value);
    return out_.with_form(Form::integer_bytes, out_.add_string(Kind::number, bytes));
  }

  Id string(Kind kind, std::uint64_t size) {
    if (size <= (kind == Kind::text ? kept_text_bytes : kept_bytes)) {
      return out_.add_string(kind, in_.take(size));
    }
    return out_.add({kind, true, in_.skip(size).offset, size});
  }

  std::uint64_t text_key() {
    const auto key = parse_decimal(word());
    if (!key || *key < 0) fail_irregular("a key of its memo is not a number");
    return static_cast<std::uint64_t>(*key);
  }

  Id text_global() {
    const std::string module = word();
    return out_.add_global(module, word());
  }

  Id stack_global() {
    const Value name = out_.value(out_.pop());
    const Value module = out_.value(out_.pop());
    if (stops_with_python_ && (!may_be_text(module) || module.text() == "NumpyArrayWrapper"))
      fail_pickle("an import names no module");
    const auto is_plain = [](Value part) { return part.is_string() && !part.text().empty(); };
    if (!is_plain(module) || !is_plain(name)) return out_.add_global(computed_name);
    return out_.add_global(std::string(module.text()), std::string(name.text()));
  }

  Id call(const std::vector<Id>& parts) {
    return out_.add_call(parts[0], parts[1], parts.size() > 2 ? parts[2] : none_id);
  }

  Id instance() {
    const Id callable = text_global();
    return old_instance(callable, out_.pop_to_mark());
  }

  Id marked_call() {
    const std::vector<Id> parts = out_.pop_to_mark();
    if (parts.empty()) fail_pickle("an object lacks its class");
    return old_instance(parts.front(), {parts.begin() + 1, parts.end()});
  }

  /// Of one of Python 2's classic classes, which is called only if there are arguments.
  Id old_instance(Id callable, std::vector<Id> arguments) {
    const Form form = arguments.empty() ? Form::made_new : Form::plain;
    return out_.with_form(form, out_.add_call(callable, tuple(std::move(arguments))));
  }

  static std::vector<Id> even(std::vector<Id> pairs) {
    if (pairs.size() % 2 != 0) fail_pickle("a key lacks its value");
    return pairs;
  }

  void extend(Kind kind, const std::vector<Id>& added) {
    if (added.empty()) return;
    Graph::Content& content = out_.change_top(kind);
    std::vector<Id>& ids = kind == Kind::dict ? content.pairs : content.items;
    ids.insert(ids.end(), added.begin(), added.end());
  }

  void set_state(Id state) {
    const Kind kind = out_.value(out_.top()).kind();
    if (is_joblib_ && is_joblib_wrapper(out_.value(out_.top()))) return take_joblib_array(state);
    if (state == none_id && kind != Kind::global) return;
    if (std::exchange(out_.change_top(Kind::object).state, state) != none_id)
      out_.note_side_effect("sets an object's state twice");
  }

  void take_joblib_array(Id state) {
    has_met_arrays_ = true;
    const JoblibArray array = joblib_array(out_.value(out_.top()), out_.value(state));
    out_.change_top(Kind::object).state = state;
    out_.pop();
    check_outside_frame();
    if (array.has_objects) {
      is_joblib_ = false;
      out_.push(out_.with_own_stack([&] { run_to_stop(0); }));
      is_joblib_ = true;
      check_outside_frame();
    } else {
      if (array.is_padded) in_.skip(in_.read<std::uint8_t>());
      const Id data = out_.add({Kind::bytes, true, in_.skip(array.bytes).offset, array.bytes});
      out_.count_steps(steps_for_an_array);
      out_.push(add_array(out_.graph(), out_.with_form(Form::bytearray, data), array.dtype,
                          array.shape, array.fortran_order));
    }
    frame_end_ = 0;
  }

  /// Python has read ahead to the frame's end, and joblib reads from the file itself.
  void check_outside_frame() const {
    if (in_.position() < frame_end_) fail_irregular("an array of joblib lies inside a frame");
  }

  void begin_frame() {
    if (in_.position() <= frame_end_) fail_irregular("a frame starts inside another");
    const auto size = in_.read<std::uint64_t>();
    // A frame that the file is too short for fails where its data runs out.
    frame_end_ = in_.position() + std::min(size, in_.remaining());
  }

  Cursor& in_;
  Builder out_;
  std::uint64_t frame_end_ = 0;
  std::uint64_t operations_ = 0;
  bool is_joblib_ = false;
  bool stops_with_python_ = false;
  bool has_met_arrays_ = false;
};

/// `pickle.load` takes the values of joblib's first array for operations. It stops at once at the
/// padding, but joblib wrote none before its release 1.2.
void add_imports_of_plain_reading(Cursor cursor, Imports& imports) {
  Imports found;
  try {
    Machine(cursor, found).run_as_far_as_python();
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    if (error.code() != ErrorCode::corrupt)
      found.emplace(unread_operations, Import{.called = true, .where = cursor.source()->name()});
  }
  // Numbers spell an import by chance, but never one that could succeed.
  std::erase_if(found, [](const auto& entry) {
    const std::string& name = entry.first;
    return name.starts_with("<extension ") || !is_utf8(name) ||
           std::ranges::any_of(name, [](unsigned char each) { return each < ' '; });
  });
  // An array of objects is a pickle with a memo of its own. Read with the outer one, it looks for
  // NumPy's `dtype` in whichever string has that place there.
  std::erase_if(found, [&](const auto& entry) {
    if (!entry.first.ends_with(".dtype") || entry.first == "numpy.dtype") return false;
    const std::string start = entry.first.substr(0, entry.first.rfind('.') + 1);
    const auto next = imports.lower_bound(start);
    return std::ranges::count(start, '.') == 1 ||
           (next != imports.end() && next->first.starts_with(start));
  });
  merge(imports, found);
}

}  // namespace

Graph read(Cursor& cursor, Imports& imports) {
  return with_file(cursor.source()->name(), [&] { return Machine(cursor, imports).run(); });
}

Graph read_as_joblib(Cursor& cursor, Imports& imports) {
  return with_file(cursor.source()->name(), [&] {
    const Cursor from_start(cursor.source(), cursor.position());
    Machine machine(cursor, imports);
    Graph graph;
    try {
      graph = machine.run_as_joblib();
    } catch (const Error& error) {
      if (is_fault_of_content(error) && machine.has_met_arrays())
        add_imports_of_plain_reading(from_start, imports);
      throw;
    }
    if (machine.has_met_arrays()) add_imports_of_plain_reading(from_start, imports);
    const auto is_wrapper = [](const auto& entry) {
      return is_joblib_class(entry.first, "NumpyArrayWrapper");
    };
    if (std::ranges::any_of(imports, is_wrapper)) check_joblib_graph(graph);
    return graph;
  });
}

Graph read_index(const std::shared_ptr<const Source>& source, Imports& imports) {
  return with_file(source->name(), [&] {
    check_limit(Limit::header_bytes, source->size());
    Cursor cursor(source);
    return Machine(cursor, imports).run(2);
  });
}

}  // namespace tensorkeep::pickle
