#include "core/base/arithmetic.hpp"
#include "core/tensor/passing_sink.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

Checkpoint checksummed(Checkpoint checkpoint) {
  request_checksums(checkpoint.metadata);
  return checkpoint;
}

Checkpoint verified(std::string file, Verify verify = Verify::always) {
  return SafetensorsFile(Bytes::of(std::move(file))).verifying(verify).checkpoint();
}

TEST(Checksums, EveryFlippedBitOfAFileIsFound) {
  Checkpoint small{.metadata = Metadata{{"step", "10"}}};
  small.tensors.add("b", byte_tensor("12345"));
  small.tensors.add("a", reinterpret(byte_tensor("abcdefgh"), {DType::f16, {2, 2}}));
  small.tensors.add("empty", reinterpret(byte_tensor(""), {DType::u8, {0, 3}}));
  const std::string whole = serialized(checksummed(small));
  read_through(verified(whole));
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string damaged = whole;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1U << bit % 8));
    EXPECT_THROW(read_through(verified(damaged, Verify::if_present)), Error) << "bit " << bit;
  }
}

TEST(Checksums, EveryWayToWriteGivesTheSameFile) {
  const Checkpoint model = checksummed(sample_checkpoint(9 * mib));
  const std::string expected = serialized(model);
  EXPECT_TRUE(same_bytes(contents(verified(expected)), contents(model)));
  const TempFolder folder;
  const auto path = folder / "model.safetensors";
  for (const MountKind mount : {MountKind::local, MountKind::network, MountKind::fuse}) {
    Faults faults;
    faults.pretend_mount(mount);
    EXPECT_EQ(save(model, path).passes, mount == MountKind::fuse ? 2U : 1U);
    EXPECT_TRUE(same_bytes(read_file(path), expected));
    save_sharded(model, folder.path());
    EXPECT_TRUE(same_bytes(read_file(path), expected));

    Declaration declaration;
    for (const auto& [name, tensor] : model.tensors)
      declaration.tensors.push_back({name, tensor.type()});
    StreamWriter writer(declaration, path, {.checksum = true});
    for (std::size_t at = model.tensors.size(); at-- > 0;)
      writer.write(model.tensors[at].name, model.tensors[at].tensor);
    writer.commit();
    EXPECT_TRUE(same_bytes(read_file(path), expected));
  }
}

TEST(Checksums, APartOfATensorIsCheckedWithTheRestOfIt) {
  Checkpoint model;
  model.tensors.add("fine", byte_tensor("1234"));
  model.tensors.add("large", byte_tensor(random_bytes(9 * mib)));
  std::string file = serialized(checksummed(model));
  file.back() ^= 1;
  const auto start_of_large = [&] { return crop(verified(file).tensors.at("large"), {{0}, {8}}); };
  EXPECT_EQ(error_of([&] { contents(start_of_large()); }).tensor(), "large");
  Checkpoint share;
  share.tensors.add("part", start_of_large());
  EXPECT_EQ(error_of([&] { load(share); }).tensor(), "large");

  const Checkpoint opened = verified(file);
  for (int turn = 0; turn < 2; ++turn) EXPECT_ERROR(corrupt, load(opened));
  EXPECT_EQ(contents(opened.tensors.at("fine")), "1234");
}

TEST(Checksums, AWholeLoadReadsEachByteOnce) {
  const TempFolder folder;
  save(sample_checkpoint(9 * mib), folder / "a", {.durable = false, .checksum = true});
  const Checkpoint model = open(folder / "a", {.verify = Verify::always});
  std::atomic<std::uint64_t> bytes{0};
  Faults faults;
  faults.preadv = [&](auto... arguments) {
    const ssize_t got = faults.real.preadv(arguments...);
    bytes += got;
    return got;
  };
  const std::uint64_t total = read_through(model).bytes;
  EXPECT_EQ(bytes, total);
}

TEST(Checksums, ATensorThatChangesBetweenTwoPassesFailsTheSave) {
  std::vector<std::uint8_t> values(100);
  Checkpoint model;
  model.tensors.add("a", borrow<std::uint8_t>({100}, values));
  const TempFolder folder;
  Faults faults;
  faults.pretend_mount(MountKind::fuse);
  const SaveOptions options{.transfer = {.progress = [&](auto...) { ++values[0]; }},
                            .checksum = true};
  EXPECT_TRUE(mentions(error_of([&] { save(model, folder / "a", options); }), "changed"));
  EXPECT_TRUE(folder.names().empty());
}

}  // namespace
}  // namespace tensorkeep::test
