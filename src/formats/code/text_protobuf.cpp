#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "core/base/fail.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/words.hpp"
#include "formats/containers/archive.hpp"

// Protobuf's text form. Only which field has which string matters, so nesting is not followed.
namespace tensorkeep::code {
namespace {

void judge_text_field(std::string_view field, const std::string& value, Findings& out) {
  if (field == "metadata" && value.find_first_of("{\\") != std::string::npos) {
    fail(ErrorCode::unsupported,
         "Keras's configs in a graph in text cannot be examined. Save the model in binary");
  }
  if (field == "op") return judge_tensorflow_operation(value, tensorflow_loader, {}, out);
  // Escapes are left as they are, and could spell anything.
  const bool has_escape = value.find('\\') != std::string::npos;
  if (field == "filename" && (has_escape || leaves_archive(value)))
    out.add({"outside_file", value, std::string(tensorflow_loader), "an asset"});
  if (field == "module") out.add({"caffe_python", value, std::string(caffe_loader)});
}

}  // namespace

void find_in_text_protobuf(std::string_view text, Findings& out) {
  out.checked("TensorFlow's operations and Caffe's Python layers");
  std::string_view field;
  std::optional<std::string> value;
  const auto finish_field = [&] {
    if (value) judge_text_field(field, *value, out);
    value.reset();
  };
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    const char first = text[at];
    end = at + 1;
    if (first == '#') {
      end = std::min(text.find('\n', at), text.size());
    } else if (first == '"' || first == '\'') {
      while (end < text.size() && text[end] != first) end += text[end] == '\\' ? 2 : 1;
      if (end >= text.size()) fail_damaged("the text ends inside a string");
      // Neighbouring strings are one.
      if (!value) value.emplace();
      value->append(text.substr(at + 1, end++ - at - 1));
    } else if (is_name_letter(first)) {
      finish_field();
      while (end < text.size() && is_name_letter(text[end])) ++end;
      field = text.substr(at, end - at);
    } else if (first == '\0') {
      fail(ErrorCode::unsupported, "the file is named as a protobuf in text, but is not text");
    }
  }
  finish_field();
}

}  // namespace tensorkeep::code
