#include "formats/pickle/values.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/containers/pickle/literals.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::size_t max_searched_pairs = 256;

}  // namespace

void fail_field(std::string_view field) { fail_damaged("the pickle gives it no valid {}", field); }

Value entry_of(Value dict, std::string_view key) {
  for (std::size_t index = std::min(dict.pair_count(), max_searched_pairs); index-- > 0;) {
    if (dict.key(index).text() == key) return dict.value(index);
  }
  return dict[dict.size()];
}

std::uint64_t size_from(Value value, std::string_view field) {
  const std::int64_t size = value.integer().value_or(-1);
  if (size < 0) fail_field(field);
  return static_cast<std::uint64_t>(size);
}

Shape sizes_from(Value value, std::string_view field) {
  if (maker_of(value) == "torch.Size") value = value.arguments()[0];
  if (!value.is_sequence()) fail_field(field);
  check_limit(Limit::rank, value.size());
  Shape sizes(value.size());
  for (std::size_t d = 0; d < sizes.size(); ++d) sizes[d] = size_from(value[d], field);
  return sizes;
}

std::shared_ptr<const Source> ByteStrings::of(Value value) {
  const auto is_bytes_type = [](Value each) {
    return maker_of(each) == "builtins.bytearray" || maker_of(each) == "builtins.bytes";
  };
  if (is_bytes_type(value) && value.arguments().size() == 1) value = value.arguments()[0];
  if (is_bytes_type(value) && value.arguments().size() == 0) return memory_source({});
  if (is_bytes_type(value) || maker_of(value) == "_codecs.encode") {
    const std::string_view codec = value.arguments()[1].text();
    if (codec != "latin1" && codec != "latin-1") fail_field("data");
    value = value.arguments()[0];
  }
  if (value.kind() == Kind::persistent) {
    fail(ErrorCode::unsupported,
         "its data is outside the pickle. Save it without `buffer_callback`");
  }
  if (!value.is_string()) fail_field("data");
  auto& made = made_[value.id()];
  if (!made)
    made = value.kind() == Kind::text ? latin1_bytes(value.as_source()) : value.as_source();
  return made;
}

}  // namespace tensorkeep::pickle
