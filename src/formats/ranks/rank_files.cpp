#include "formats/ranks/rank_files.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/pickle/imports.hpp"
#include "formats/containers/tar.hpp"
#include "formats/state/from_pickle.hpp"

namespace tensorkeep {
extern const Format safetensors_format;
}

namespace tensorkeep::ranks {
namespace {

constexpr unsigned ranks_in_flight = 8;

}  // namespace

state::SavedState read_state(const SourcePtr& file, const OpenOptions& options,
                             pickle::Imports& imports) {
  return with_file(file->name(), [&] {
    Collector found(file, nullptr, options);
    if (safetensors_format.probe({file, peek(*file, 0, tar_block_bytes), {}})) {
      safetensors_format.import(file, found);
    } else {
      state::import_pickle_as_state(file, found);
    }
    pickle::merge(imports, found.imports());
    return state::SavedState(std::move(found.checkpoint()));
  });
}

void visit_states(const std::vector<std::string>& names, Collector& out, const VisitRank& visit) {
  struct Rank {
    SourcePtr file;
    pickle::Imports imports;
    std::optional<state::SavedState> state;
  };
  const unsigned threads = worker_count(0, ranks_in_flight);
  for (std::size_t first = 0; first < names.size(); first += ranks_in_flight) {
    std::vector<Rank> batch(std::min<std::size_t>(ranks_in_flight, names.size() - first));
    for (std::size_t at = 0; at < batch.size(); ++at)
      batch[at].file = out.open_beside(names[first + at]);
    for_each_index(batch.size(), threads, [&](std::size_t at) {
      batch[at].state = read_state(batch[at].file, out.options(), batch[at].imports);
    });
    for (std::size_t at = 0; at < batch.size(); ++at) {
      pickle::merge(out.imports(), batch[at].imports);
      with_file(batch[at].file->name(), [&] { visit(first + at, batch[at].state->root()); });
    }
  }
}

std::optional<std::uint64_t> count_in(const state::Value& value) {
  const auto arguments = value.each_argument();
  const auto number = arguments.size() == 1 ? arguments[0].integer() : value.integer();
  if (!number || *number < 0) return std::nullopt;
  return *number;
}

Shape counts_in(const state::Value& value, std::string_view what) {
  using state::Kind;
  const Kind kind = value.kind();
  if (kind != Kind::list && kind != Kind::tuple && kind != Kind::size)
    fail_damaged("the file has no valid {}", what);
  Shape counts;
  for (const state::Value& item : value.items()) {
    const auto count = count_in(item);
    if (!count) fail_damaged("the file has no valid {}", what);
    counts.push_back(*count);
  }
  return counts;
}

std::optional<Tensor> tensor_in(const state::Value& value) {
  return value.kind() == state::Kind::bytes ? std::nullopt : value.tensor();
}

std::string place_of(const Tensor& tensor) {
  const auto layout = tensor.layout();
  if (!layout || tensor.bytes() == 0) return {};
  return fmt::format("{} {} {} {} {};", fmt::ptr(layout->source.get()), layout->offset,
                     layout->strides, dtype_name(tensor.dtype()), tensor.shape());
}

}  // namespace tensorkeep::ranks
