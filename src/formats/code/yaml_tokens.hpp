#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::code {

/// The tokens of YAML's grammar, in which indentation has become `block_list`, `block_map` and
/// `block_end`.
struct YamlToken {
  // clang-format off
  enum class Kind : std::uint8_t {
    end, document, block_list, block_map, block_end, block_entry,
    flow_list, flow_map, flow_end, flow_entry, key, value, alias, anchor, tag, plain, quoted,
  };
  // clang-format on

  Kind kind;
  std::size_t line;
  /// A scalar's value, an anchor's name, or a tag in full.
  std::string text = {};
};

/// The last token is `end`.
std::vector<YamlToken> yaml_tokens(std::string_view text);
[[noreturn]] void reject_yaml(std::size_t line);

}  // namespace tensorkeep::code
