#include "models/gguf/header_of.hpp"

#include "core/base/fail.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {

gguf::Header gguf_header_of(const Model& model) {
  const History& history = history_of(model);
  if (history.gguf) return *history.gguf;
  if (!history.input.open_gguf)
    fail(ErrorCode::invalid_argument, "a GGUF model must come from `open_model` or `to_gguf`");
  gguf::Header header = gguf::read_header(history.input.open_gguf());
  header.tensors.clear();
  return header;
}

std::string text_of_key(const gguf::Header& header, std::string_view key) {
  const gguf::Value* value = header.find(key);
  return value != nullptr ? value->as_text() : "";
}

}  // namespace tensorkeep
