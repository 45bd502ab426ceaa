#include "tensorkeep/header.hpp"

#include <simdjson.h>

#include <map>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

using namespace std::string_literals;

Header parse(std::string_view json, std::uint64_t data_bytes = 0) {
  std::string start = file_with_header(json);
  return parse_header(writable(start), start.size() + data_bytes);
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":"U8","shape":[)" + shape + R"(],"data_offsets":[)" + offsets +
         "]}";
}

std::string with_ignored(const std::string& value) {
  return R"({"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":)" + value + "}}";
}

Error error_opening(const std::string& file) {
  return error_of([&] { SafetensorsFile(memory_source(Bytes::of(file), "model.safetensors")); });
}

TEST(Headers, AreParsedWithoutTheDataAndListItInOrder) {
  const std::string json =
      "{" + entry("a", "5000000000", "6,5000000006") + "," + entry("b", "2,3", "0,6") + "}";
  const Header header = parse(json, 5'000'000'006);
  ASSERT_EQ(header.size(), 2U);
  EXPECT_EQ(header[0].name, "b");
  EXPECT_EQ(header[0].type().shape, (Shape{2, 3}));
  EXPECT_EQ(header[1].range, (Range{8 + json.size() + 6, 5'000'000'000}));
  EXPECT_EQ(header.by_name()[0], 1U);
  EXPECT_FALSE(header.metadata());
  EXPECT_ERROR(invalid_argument, header[2]);
}

TEST(Headers, SayHowManyBytesTheParserNeeds) {
  std::string start = file_with_header("{}      ").substr(0, 10);
  EXPECT_TRUE(mentions(error_of([&] { parse_header(writable(start), 16); }), "first 16 bytes"));
}

TEST(Headers, FindEveryNameHoweverTheyAreOrdered) {
  Random random(1);
  for (const std::size_t count : {5, 40, 1000}) {
    std::vector<std::string> names;
    std::string json = R"({"__metadata__":null)";
    for (std::size_t at = 0; at < count; ++at) {
      names.push_back(std::to_string(random.between(0, 999)) + "." + std::to_string(at));
      json += "," + entry(names.back(), "", std::to_string(at) + "," + std::to_string(at + 1));
    }
    const Header header = parse(json + "}", count);
    for (std::size_t at = 0; at < count; ++at) ASSERT_EQ(header.find(names[at]), at);
    EXPECT_FALSE(header.find("5"));
  }
}

TEST(Headers, KeepThePhrasesThatProgramsMatchOn) {
  const auto file = [](const std::string& entries, const char* data) {
    return file_with_header("{" + entries + "}", data);
  };
  const std::map<std::string, std::string> files{
      {"header too small", "1234567"},
      {"header too large", std::string(16, '\x7f')},
      {"invalid header length", file_with_header("{}  ").substr(0, 11)},
      {"invalid UTF-8 in header", file("\"\xff\":1", "")},
      {"invalid JSON in header", file(",", "")},
      {"invalid offset for tensor `a`", file(entry("a", "1", "1,2"), "12")},
      {"invalid shape, data type, or offset", file(entry("a", "2", "0,1"), "1")},
      {"overflow computing buffer size", file(entry("a", "4294967296,4294967296", "0,0"), "")},
      {"incomplete metadata", file(entry("a", "1", "0,1"), "12")},
  };
  for (const auto& [phrase, bytes] : files) {
    const Error error = error_opening(bytes);
    EXPECT_TRUE(mentions(error, phrase));
    EXPECT_EQ(error.code(), ErrorCode::corrupt);
    EXPECT_EQ(error.file(), "model.safetensors");
  }
}

TEST(Headers, OfOtherKindsOfFileSayWhatTheyAre) {
  const std::map<std::string, std::string> files{
      {"empty", ""},
      {"Git LFS", "version https://git-lfs.github.com/spec/v1\noid sha256:0"},
      {"HTML", "\n<!DOCTYPE html><html>"},
      {"JSON text", R"({"error":"Entry not found"})"},
      {"zip", "PK\3\4\0\0\10\10 and so on"s},
      {"pickle", "\x80\2\x8a\nl\xfc\x9c and so on"},
      {"GGUF", "GGUF\3\0\0\0\0\0\0\0"s},
      {"zeros", std::string(100, '\0')},
  };
  for (const auto& [kind, bytes] : files) EXPECT_TRUE(mentions(error_opening(bytes), kind));
}

TEST(Headers, OfAFileCutAnywhereSayItIsTruncated) {
  // These lengths begin like a pickle, an HTML page and JSON text.
  for (const std::size_t length : {0x280, 0x3C, 0x7B}) {
    std::string json = "{" + entry("w", "3", "0,3") + "}";
    json.resize(length, ' ');
    const std::string file = file_with_header(json, "123");
    for (std::size_t size = 1; size < file.size(); ++size) {
      ASSERT_TRUE(mentions(error_opening(file.substr(0, size)), "truncated")) << size;
    }
    EXPECT_TRUE(mentions(error_opening(file.substr(0, file.size() - 1)), "incomplete tensor: 'w'"));
  }
}

TEST(Headers, MustBeStrictJsonEvenWhereTheyAreIgnored) {
  EXPECT_EQ(parse(with_ignored(R"([true,false,null,-1.5e3,"\ud83d\ude00",{"":{}}])")).size(), 1U);
  for (const char* value : {"nul",
                            "nulll",
                            "tru",
                            "truex",
                            "falsy",
                            "01",
                            "1.",
                            "-",
                            "+1",
                            "1e",
                            "1e999",
                            "NaN",
                            "[1,]",
                            "[1 2]",
                            "[}",
                            R"({"a"})",
                            R"({"a":1,})",
                            "{1:2}",
                            R"("\x")",
                            R"("\u12")",
                            R"("\ud800")",
                            R"("\udc00")",
                            R"("\ud800\u0041")",
                            "\"\t\"",
                            "\"a\"b",
                            ""}) {
    EXPECT_THROW(parse(with_ignored(value)), Error) << value;
  }
  EXPECT_ERROR(corrupt, parse(with_ignored(std::string(99'999, '[') + std::string(99'999, ']'))));
}

TEST(Headers, TakeOnlyUnsigned64BitIntegersAsNumbers) {
  const auto with_size = [](const std::string& size) {
    return parse("{" + entry("a", "0," + size, "0,0") + "}");
  };
  EXPECT_EQ(with_size("18446744073709551615")[0].shape[1], UINT64_MAX);
  for (const char* size : {"18446744073709551616", "28446744073709551616", "100000000000000000000",
                           "-0", "-1", "1.0", "1e1", "01", "\"1\"", "1x", "null"}) {
    EXPECT_THROW(with_size(size), Error) << size;
  }
}

TEST(Headers, ThatAreDamagedAtRandomAreAcceptedOnlyIfStillJson) {
  const std::string original = R"({"__metadata__":{"k":"v\n"},"b":["U8",[1],[2,3]],)"
                               R"("a":{"x":[null,true,{"y":-1.5}],"dtype":{"F16":null},)"
                               R"("shape":[1],"data_offsets":[0,2]}} )";
  ASSERT_EQ(parse(original, 3).size(), 2U);
  const std::string alphabet = "{}[],:\"\\ \t0129-.eunt\0\f\xff"s;
  Random random(1);
  simdjson::dom::parser strict;
  for (int round = 0; round < 10'000; ++round) {
    std::string json = original;
    for (std::uint64_t edits = random.between(1, 2); edits > 0; --edits) {
      const std::uint64_t at = random.between(0, json.size() - 1);
      const std::uint64_t removed = random.between(0, 2);
      const std::uint64_t added = random.between(0, 1);
      json.replace(at, removed, added, alphabet[random.between(0, alphabet.size() - 1)]);
    }
    try {
      parse(json, 3);
      ASSERT_EQ(strict.parse(json).error(), simdjson::SUCCESS) << json;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::corrupt) << json;
    }
  }
}

TEST(Headers, ThatAreParsedInPiecesGetTheSameVerdicts) {
  constexpr std::size_t count = 4000;
  const auto entries = [](const std::string& name_end, const std::string& start) {
    std::string json;
    for (std::size_t at = 0; at < count; ++at) {
      json += fmt::format(R"("{}{}":{{{}"dtype":"U8","shape":[],"data_offsets":[{},{}]}},)", at,
                          name_end, start, at, at + 1);
    }
    return json;
  };
  const std::string plain = entries("", "");
  const std::string metadata = R"("__metadata__":{"k":"v"})";
  // The last two have what looks like the end of a tensor where a piece must not end.
  for (const std::string& each : {plain, entries("]},", ""), entries("", R"("x":{"y":[]},)")}) {
    const Header header = parse("{" + each + metadata + "}", count);
    ASSERT_EQ(header.size(), count);
    for (std::size_t at = 0; at < count; ++at)
      ASSERT_EQ(std::stoul(std::string(header[at].name)), at);
    EXPECT_EQ(header.metadata()->at("k"), "v");
  }
  EXPECT_ERROR(corrupt, parse("{" + metadata + "," + plain + metadata + "}", count));
  EXPECT_ERROR(corrupt, parse("{" + plain + "}", count));
  EXPECT_ERROR(corrupt, parse("{" + plain + metadata + "}}", count));
  const std::string long_name = R"(,")" + std::string(200'000, 'n') + R"(":["U8",[0],[0,0]]})";
  EXPECT_ERROR(corrupt, parse(R"({"a":["U8",[0],[0,0]]})" + long_name));
  EXPECT_EQ(parse("{" + entry("a", "0", "0,0") + long_name).size(), 2U);
}

TEST(SafetensorsFiles, NameAMissingTensor) {
  const SafetensorsFile file(Bytes::of(file_with_header("{}")));
  EXPECT_ERROR(not_found, file.tensor("w"));
  EXPECT_TRUE(mentions(error_of([&] { file.tensor("w"); }), "does not contain tensor w"));
}

}  // namespace
}  // namespace tensorkeep::test
