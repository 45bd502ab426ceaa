#include <fmt/format.h>

#include "formats/code/in_formats.hpp"
#include "formats/code/searches.hpp"
#include "formats/containers/gguf.hpp"

namespace tensorkeep::code {

void find_in_gguf(const SourcePtr& source, Findings& out) {
  out.checked("chat templates");
  for (const auto& [key, value] : gguf::read_header(source).fields) {
    if (key.find("chat_template") == std::string::npos) continue;
    const std::string place = fmt::format("the key '{}'", key.substr(0, 200));
    const auto search = [&](const gguf::Value& text) {
      if (text.kind != gguf::Kind::text) return;
      const std::string_view bytes = std::string_view(text.bytes).substr(sizeof(std::uint64_t));
      find_in_template(bytes, place, out);
    };
    search(value);
    for (const gguf::Value& item : value.items()) search(item);
  }
}

}  // namespace tensorkeep::code
