#include "stores/aws/xml.hpp"

#include "core/base/text.hpp"
#include "stores/http/service.hpp"

namespace tensorkeep::remote {

std::string describe_xml_error(const Reply& reply, const Credentials& sent) {
  const Xml xml(reply.body);
  std::string text = std::to_string(reply.status);
  if (const std::string code = xml.text("Code"); !code.empty()) text += " " + abbreviate(code, 60);
  std::string words = xml.text("Message");
  // Google names the missing permission here.
  if (const std::string details = xml.text("Details"); !details.empty()) words += " " + details;
  return trimmed(words).empty() ? text : text + ": " + quoted_words(words, sent);
}

}  // namespace tensorkeep::remote
