#pragma once

#include <pugixml.hpp>

#include <string>
#include <string_view>

#include "stores/http/exchange.hpp"

namespace tensorkeep::remote {

/// A reply of S3's or STS's. What is not well-formed, such as a reply that was cut short, has no
/// elements.
class Xml {
 public:
  explicit Xml(std::string_view text) {
    // A key may be all spaces.
    constexpr unsigned options = pugi::parse_default | pugi::parse_ws_pcdata_single;
    if (!document_.load_buffer(text.data(), text.size(), options)) document_.reset();
  }

  /// Empty unless the outermost element has this name.
  pugi::xml_node root(const char* name) const { return document_.child(name); }
  /// The text of the first element of that name, at any depth; empty if there is none.
  std::string text(std::string_view name) const {
    const auto is_named = [&](const pugi::xml_node& node) { return node.name() == name; };
    return document_.find_node(is_named).child_value();
  }

 private:
  pugi::xml_document document_;
};

/// Such as `403 AccessDenied: "..."`. The rest of the reply can repeat the key and the token.
std::string describe_xml_error(const Reply& reply, const Credentials& sent);

}  // namespace tensorkeep::remote
