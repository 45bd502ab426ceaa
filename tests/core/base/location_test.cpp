#include "tensorkeep/location.hpp"

#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

TEST(Locations, TextIsAUrlOnlyIfItsFirstSlashFollowsAScheme) {
  for (const char* text : {"", "a", "a:b", "/a://b", "./s3://b", "a/b://c", "://a", "s3:/a"}) {
    EXPECT_EQ(Location(text).scheme(), "file") << text;
    EXPECT_EQ(Location(text).path(), text);
  }
  EXPECT_EQ(Location("HTTPS://a").scheme(), "https");
  EXPECT_EQ(Location(std::filesystem::path("gs://a/b")).scheme(), "gs");
  EXPECT_ERROR(invalid_argument, Location("s3://a/b").path());
  EXPECT_EQ(Location("file:///a%20b/c"), Location("/a b/c"));
}

TEST(Locations, AJoinedNameComesBackAsTheLeaf) {
  for (const Location folder : {"", "a", "/a/", "s3://b", "s3://b/k/", "https://h/p?sig=1"}) {
    for (const char* name : {"x.gguf", "a b%20?#.gguf"}) {
      const Location file = folder / name;
      EXPECT_EQ(file.leaf(), name);
      EXPECT_EQ(file.extension(), ".gguf");
      EXPECT_EQ(file.parent().as_folder(), folder.as_folder());
      EXPECT_FALSE(file.names_folder());
    }
  }
  EXPECT_EQ((Location("https://h/p?sig=1") / "a b/c").text(), "https://h/p/a%20b/c?sig=1");
  EXPECT_EQ((Location("s3://b/k") / "a b/c").text(), "s3://b/k/a b/c");
}

TEST(Locations, AFilesQueryReachesItsFolderOnlyIfItIsSignedForThat) {
  for (const std::string query : {"?sig=1", "?sr=b&sig=1", "?X-Amz-Signature=1", "?sr=c"})
    EXPECT_EQ(Location("https://h/p/f" + query).parent().text(), "https://h/p/");
  for (const std::string query : {"?sr=c&sig=1", "?sig=1&sr=d", "?srt=co&sig=1"})
    EXPECT_EQ(Location("https://h/p/f" + query).parent().text(), "https://h/p/" + query);
  EXPECT_EQ(Location("https://h/p/?a=/#b").parent().text(), "https://h/p/?a=/");
}

TEST(Locations, ASlashAtTheEndOrABareHostNamesAFolder) {
  for (const char* text : {"a/", "/", "s3://b", "s3://b/k/", "https://h/p/?q"})
    EXPECT_TRUE(Location(text).names_folder()) << text;
  for (const char* text : {"", "a", "s3://b/k", "https://h/p?q=/"})
    EXPECT_FALSE(Location(text).names_folder()) << text;
}

TEST(Locations, SecretsAreLeftOutOnlyOnRequest) {
  const Location url = "https://me:word@h/f.bin?sig=1";
  EXPECT_EQ(url.text(), "https://me:word@h/f.bin?sig=1");
  EXPECT_EQ(url.without_secrets(), "https://h/f.bin");
  EXPECT_EQ(url.extension(), ".bin");
  EXPECT_EQ(Location("abfss://container@account/f?sig=1").without_secrets(),
            "abfss://container@account/f");
  EXPECT_EQ(Location("abfss://me:word@account/f").without_secrets(), "abfss://account/f");
  EXPECT_EQ(Location("a?b=c").without_secrets(), "a?b=c");
}

}  // namespace
}  // namespace tensorkeep::test
