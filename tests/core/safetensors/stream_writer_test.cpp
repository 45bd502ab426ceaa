#include "tensorkeep/stream_writer.hpp"

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"

namespace tensorkeep::test {
namespace {

class Streaming : public testing::Test {
 protected:
  StreamWriter start() const {
    Declaration declaration;
    for (const auto& [name, tensor] : checkpoint_.tensors) {
      declaration.tensors.push_back({name, tensor.type()});
    }
    return {declaration, folder_ / "out"};
  }
  void write_backwards(StreamWriter& writer) const {
    for (std::size_t index = checkpoint_.tensors.size(); index-- > 0;) {
      writer.write(checkpoint_.tensors[index].name, checkpoint_.tensors[index].tensor);
    }
  }

  TempFolder folder_;
  Checkpoint checkpoint_ = sample_checkpoint(10 << 20);
};

TEST_F(Streaming, AnyOrderGivesTheBytesOfASave) {
  StreamWriter writer = start();
  write_backwards(writer);
  EXPECT_TRUE(writer.remaining().empty());
  writer.commit();
  EXPECT_TRUE(same_bytes(read_file(folder_ / "out"), serialized(checkpoint_)));
}

TEST_F(Streaming, ANamedTemporaryFileDoesNotOpenBeforeTheCommit) {
  for (const MountKind mount : {MountKind::network, MountKind::fuse}) {
    Faults faults;
    faults.pretend_mount(mount);
    std::filesystem::remove(folder_ / "out");
    StreamWriter writer = start();
    write_backwards(writer);
    ASSERT_EQ(folder_.names().size(), 1);
    EXPECT_ERROR(corrupt, SafetensorsFile(folder_ / folder_.names().front()));
    writer.commit();
    EXPECT_TRUE(same_bytes(read_file(folder_ / "out"), serialized(checkpoint_)));
  }
}

TEST_F(Streaming, AFailedWriteAbandonsTheFile) {
  StreamWriter writer = start();
  write_backwards(writer);
  const auto& [name, tensor] = checkpoint_.tensors[0];
  EXPECT_TRUE(mentions(error_of([&, key = name, value = tensor] { writer.write(key, value); }),
                       "written already"));
  EXPECT_ERROR(invalid_argument, writer.commit());
  EXPECT_TRUE(folder_.names().empty());
}

}  // namespace
}  // namespace tensorkeep::test
