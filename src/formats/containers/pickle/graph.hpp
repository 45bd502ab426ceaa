#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/containers/cursor.hpp"

// Pickles as inert data. Nothing is imported or called: a call is kept as an `object`.
namespace tensorkeep::pickle {

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  /// A float, or an integer beyond 64 bits. Its `Form` says which.
  number,
  text,
  /// Python 2's `str` too.
  bytes,
  tuple,
  list,
  set,
  dict,
  global,
  object,
  /// A reference to something outside the pickle. Its one item is the id.
  persistent,
};

/// What tells apart values of one kind.
enum class Form : std::uint8_t {
  plain,
  /// Numbers: a float's bits, a float's text, and little-endian two's complement. A plain one is an
  /// integer's decimal text.
  float_bits,
  float_text,
  integer_bytes,
  python2_string,
  bytearray,
  frozenset,
  /// An object that its class's `__new__` makes, with no call of `__init__`.
  made_new,
};

using Id = std::uint32_t;
inline constexpr Id none_id = 0;

struct Graph {
  struct Node {
    Kind kind : 5 = Kind::none;
    Form form : 3 = Form::plain;
    /// A long string stays in the source, and a short one is in `strings`.
    bool in_source : 1 = false;
    /// A string's length. It shares a word with the fields above, as a pickle can have millions of
    /// nodes.
    std::uint64_t size : 55 = 0;
    /// A number, a string's offset, or an index into `contents`.
    std::uint64_t value = 0;

    Node() = default;
    Node(Kind of, bool is_in_source = false, std::uint64_t number = 0, std::uint64_t length = 0)
        : kind(of),
          in_source(is_in_source),
          size(length & (~std::uint64_t{0} >> 9U)),
          value(number) {}
  };
  struct Content {
    /// For an object, what was appended to it.
    std::vector<Id> items;
    /// Keys and values, in turn.
    std::vector<Id> pairs;
    Id callable = none_id;
    Id arguments = none_id;
    Id keywords = none_id;
    Id state = none_id;
  };

  std::shared_ptr<const Source> source;
  std::deque<Node> nodes{Node(Kind::none)};
  std::deque<Content> contents;
  std::string strings;
  Id root = none_id;
  /// For each global whose own name has a dot, the length of its module's.
  std::map<Id, std::size_t> module_lengths;
  /// The long strings that lie outside `source`.
  std::map<Id, std::shared_ptr<const Source>> other_sources;
  /// How much the pickle did, in the units of `Limit::pickle_steps`.
  std::uint64_t steps = 0;
  /// The first thing that the pickle does and the graph does not show; empty if there is none.
  std::string side_effect;
};

/// A node of a graph, which must outlive it. What a node lacks reads as none, or as empty.
class Value {
 public:
  Value(const Graph& graph, Id id) : graph_(&graph), id_(id) {}

  Id id() const { return id_; }
  Kind kind() const { return node().kind; }
  Form form() const { return node().form; }
  bool is_string() const { return kind() == Kind::text || kind() == Kind::bytes; }
  bool is_sequence() const { return kind() == Kind::tuple || kind() == Kind::list; }
  bool has_content() const;

  /// The value of an integer or a boolean.
  std::optional<std::int64_t> integer() const;
  /// The value of a float.
  std::optional<double> real() const;
  /// A number as text, for people.
  std::string number_text() const;
  /// The text of a short string or a global.
  std::string_view text() const;
  /// The length of a string, in bytes.
  std::uint64_t length() const { return node().size; }
  /// A string of any length, or what is stored of a number that is not in `float_bits`.
  std::string whole_text() const;
  /// A string of any length.
  std::shared_ptr<const Source> as_source() const;

  std::size_t size() const { return content().items.size(); }
  Value operator[](std::size_t index) const;
  std::size_t pair_count() const { return content().pairs.size() / 2; }
  Value key(std::size_t index) const { return at(content().pairs[2 * index]); }
  Value value(std::size_t index) const { return at(content().pairs[2 * index + 1]); }

  Value callable() const { return at(content().callable); }
  Value arguments() const { return at(content().arguments); }
  Value keywords() const { return at(content().keywords); }
  Value state() const { return at(content().state); }
  /// A global's name as today's Python and NumPy have it, such as "builtins.set".
  std::string global_name() const;
  /// A global's module and its name there, as the pickle has them. The module is empty for a name
  /// that the pickle computes.
  std::pair<std::string_view, std::string_view> module_and_name() const;

 private:
  const Graph::Node& node() const { return graph_->nodes[id_]; }
  const Graph::Content& content() const;
  Value at(Id id) const { return {*graph_, id}; }

  const Graph* graph_;
  Id id_;
};

/// A dotted name without the differences between releases of Python and NumPy.
std::string modern_name(std::string_view name);

struct Import {
  bool called = false;
  /// The pickle sets attributes or items of the imported thing itself.
  bool changed = false;
  /// The name of the first source that has it.
  std::string where;
  /// Its own name, after its module's, has a dot.
  bool has_dotted_attribute = false;
};
using Imports = std::map<std::string, Import, std::less<>>;

/// Reads one pickle. `imports` gets what it had reached even if this throws.
Graph read(Cursor& cursor, Imports& imports);

}  // namespace tensorkeep::pickle
