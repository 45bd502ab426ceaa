#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>

#include "core/platform/numbers.hpp"

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace tensorkeep::platform {

std::from_chars_result parse_double(std::string_view text, double& value) {
  // The program's own locale may have a decimal comma. With no "x", nothing is read as hexadecimal.
  static const locale_t plain = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string word(text.substr(0, text.find_first_not_of("0123456789+-.eEiInNfFtTyYaA()")));
  char* end = nullptr;
  errno = 0;
  const double parsed = ::strtod_l(word.c_str(), &end, plain);
  if (end == word.c_str() || word.starts_with('+'))
    return {text.data(), std::errc::invalid_argument};
  const char* past = text.data() + (end - word.c_str());
  if (errno == ERANGE && (parsed == 0 || std::isinf(parsed)))
    return {past, std::errc::result_out_of_range};
  value = parsed;
  return {past, std::errc()};
}

}  // namespace tensorkeep::platform
