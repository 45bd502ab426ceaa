#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/containers/pickle/graph.hpp"

// A pickle's numbers and strings as nodes of a saved state, and its keys as parts of names.
namespace tensorkeep::state::unpickling {

using pickle::Form;
using pickle::Kind;
using pickle::Value;

void append_integer_node(std::string& out, std::int64_t number);
/// For a value of `Kind::number`.
void append_number_node(std::string& out, Value number);
/// Throws unless `text` is UTF-8, in which surrogates may stand.
void append_text_node(std::string& out, std::string_view text);

/// As Python's `repr`, for the keys that people use. Long ones are cut.
std::string repr_of(Value key);
/// What a key adds to a tensor's name: a string itself, and otherwise its `repr`. It is UTF-8.
std::string name_part_of(Value key);

}  // namespace tensorkeep::state::unpickling
