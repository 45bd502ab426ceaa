#include "base/fail.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& /*file*/) { return false; }

void import_file(const SourcePtr& /*source*/, Collector& /*out*/) {
  fail(ErrorCode::unsupported, "this format cannot be read yet");
}

}  // namespace

const Format text_format{"text", "tables of numbers, word2vec and GloVe", ".csv .tsv .txt .vec",
                         probe, import_file};

}  // namespace tensorkeep
