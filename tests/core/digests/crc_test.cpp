#include <zlib.h>

#include "core/digests/piecewise_crc.hpp"
#include "core/digests/sha.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

TEST(Digests, GiveThePublishedCheckValues) {
  EXPECT_EQ(crc_of(Crc::crc32, bytes_of("123456789")), 0xCBF43926U);
  EXPECT_EQ(crc_of(Crc::crc32c, bytes_of("123456789")), 0xE3069283U);
  EXPECT_EQ(crc_of(Crc::crc64, bytes_of("123456789")), 0x995DC9BBDF1939FAU);
  Sha sha(Sha::Kind::sha256);
  sha.add(bytes_of("abc"));
  EXPECT_EQ(sha.finish(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  Sha older(Sha::Kind::sha1);
  older.add(bytes_of("abc"));
  EXPECT_EQ(older.finish(), "a9993e364706816aba3e25717850c26c9cd0d89d");
  EXPECT_EQ(as_hex(md5_of(bytes_of("abc"))), "900150983cd24fb0d6963f7d28e17f72");
}

TEST(Digests, ALongRunGivesTheCrcOfItsBytesOneByOne) {
  const std::string text = random_bytes(1001);
  for (const Crc kind : {Crc::crc32, Crc::crc32c, Crc::crc64}) {
    std::uint64_t crc = 0;
    for (std::size_t at = 0; at < text.size(); ++at)
      crc = crc_of(kind, bytes_of(text).subspan(at, 1), crc);
    EXPECT_EQ(crc_of(kind, bytes_of(text)), crc);
  }
}

TEST(Digests, PiecesInAnyOrderAndOverlapGiveTheCrcOfTheWhole) {
  const std::string text = random_bytes(100'000);
  Random random(1);
  for (const Crc kind : {Crc::crc32, Crc::crc32c, Crc::crc64}) {
    PiecewiseCrc crc(kind, text.size());
    for (int turn = 0; turn < 2000; ++turn) {
      const std::uint64_t start = random.between(0, text.size() - 100);
      crc.add(start, bytes_of(text).subspan(start, random.between(0, 40)));
    }
    EXPECT_FALSE(crc.whole());
    for (const Range gap : crc.missing())
      crc.add(gap.offset, bytes_of(text).subspan(gap.offset, gap.size));
    EXPECT_EQ(crc.whole(), crc_of(kind, bytes_of(text)));
  }
  EXPECT_EQ(crc_of(Crc::crc32, bytes_of(text)),
            ::crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

}  // namespace
}  // namespace tensorkeep::test
