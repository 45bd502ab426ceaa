#include <simdjson.h>

#include <cctype>
#include <fstream>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

namespace dom = simdjson::dom;

/// Base 64 or base 16, by the size of the alphabet.
std::string decode(std::string_view text, std::string_view alphabet) {
  std::string bytes;
  unsigned pending = 0;
  int bits = 0;
  const int digit_bits = std::countr_zero(alphabet.size());
  for (const char digit : text.substr(0, text.find('='))) {
    pending = pending << digit_bits | static_cast<unsigned>(alphabet.find(digit));
    bits += digit_bits;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(pending >> bits);
  }
  return bytes;
}

constexpr std::string_view base16 = "0123456789abcdef";
constexpr std::string_view base64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void expect_content(const Checkpoint& checkpoint, dom::element row) {
  const dom::object tensors = row["tensors"];
  EXPECT_EQ(checkpoint.tensors.size(), tensors.size());
  for (const auto [name, expected] : tensors) {
    const Tensor& tensor = checkpoint.tensors.at(name);
    Shape shape;
    for (const dom::element size : dom::array(expected["shape"])) shape.push_back(size);
    EXPECT_EQ(tensor.shape(), shape);
    EXPECT_EQ(dtype_name(tensor.dtype()), std::string_view(expected["dtype"]));
    EXPECT_EQ(contents(tensor), decode(expected["data_hex"], base16));
  }
  std::optional<Metadata> metadata;
  if (!row["metadata"].is_null()) {
    metadata.emplace();
    for (const auto [key, value] : dom::object(row["metadata"])) {
      metadata->emplace(key, std::string_view(value));
    }
  }
  EXPECT_TRUE(checkpoint.metadata == metadata);
}

void expect_rejection(const std::shared_ptr<const Source>& source, dom::element row) {
  const Error error = error_of([&] { SafetensorsFile{source}; });
  EXPECT_EQ(error.code(), ErrorCode::corrupt);
  if (!row["hint"].is_array()) return;
  std::string message = error.what();
  for (char& each : message)
    each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  bool hinted = false;
  for (const dom::element word : dom::array(row["hint"])) {
    hinted = hinted || message.find(std::string_view(word)) != std::string::npos;
  }
  EXPECT_TRUE(hinted) << message;
}

void expect_verdict(const std::shared_ptr<const Source>& source, dom::element row) {
  if (std::string_view(row["verdict"]) == "reject") {
    expect_rejection(source, row);
    return;
  }
  const Checkpoint checkpoint = SafetensorsFile(source).checkpoint();
  expect_content(checkpoint, row);
  expect_content(SafetensorsFile(Bytes::of(serialize(checkpoint))).checkpoint(), row);
}

TEST(Conformance, EveryCaseGetsItsVerdictFromMemoryAndFromAPath) {
  std::ifstream cases(TENSORKEEP_FIXTURES "/conformance/cases.jsonl");
  ASSERT_TRUE(cases.is_open());
  const TempFolder folder;
  dom::parser parser;
  int count = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    const dom::element row = parser.parse(line);
    SCOPED_TRACE(std::string_view(row["name"]));
    const std::string bytes = decode(row["file_base64"], base64);
    const auto path = folder.write(std::to_string(count), bytes);
    for (const auto& source : {memory_source(Bytes::of(bytes)), open_file(path), map_file(path)}) {
      EXPECT_NO_THROW(expect_verdict(source, row));
    }
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace tensorkeep::test
