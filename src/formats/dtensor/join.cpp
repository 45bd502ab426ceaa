#include "formats/dtensor/join.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "formats/dtensor/leaves.hpp"
#include "formats/dtensor/shard.hpp"
#include "formats/ranks/rank_files.hpp"

namespace tensorkeep::dtensor {
namespace {

constexpr std::uint64_t sample_bytes = 4 * kib;
constexpr auto counter_names =
    std::to_array<std::string_view>({"step", "global_step", "global_steps", "iteration", "epoch"});

/// Values that a later file holds again.
struct Copy {
  Tensor tensor;
  std::size_t file;
  /// No placement says that it is a replica: its rank has the same coordinate, in another mesh.
  bool is_of_another_mesh;
};

/// All that the files have under one name.
struct Entry {
  std::string name;
  /// Empty for what is no tensor.
  std::optional<TensorType> type;
  bool is_plain = false;
  /// Why it cannot be read.
  std::string refusal;
  std::optional<std::int64_t> counter;
  std::vector<Piece> pieces;
  std::set<Shape> parts;
  /// Where the first piece came from, and its first and its last copy.
  std::size_t first_file = 0;
  Shape first_part;
  Shape first_coordinate;
  std::vector<Copy> copies;
};

/// From its middle: the first rows of an embedding may never be trained.
std::vector<std::byte> sample_of(const Tensor& tensor) {
  std::vector<std::byte> sample(std::min(sample_bytes, tensor.bytes()));
  tensor.read_bytes(round_down((tensor.bytes() - sample.size()) / 2, 16), sample);
  return sample;
}

/// Null if there is none.
const Copy* differing_copy(const Entry& entry) {
  if (entry.copies.empty() || !entry.refusal.empty()) return nullptr;
  const std::vector<std::byte> first = sample_of(entry.pieces.front().tensor);
  const Copy* found = nullptr;
  for (const Copy& copy : entry.copies) {
    if ((found == nullptr || !found->is_of_another_mesh) && sample_of(copy.tensor) != first)
      found = &copy;
  }
  return found;
}

bool have_same_pieces(const Entry& left, const Entry& right) {
  const auto is_same = [](const Piece& one, const Piece& other) {
    const std::string place = ranks::place_of(one.tensor);
    return one.start == other.start && !place.empty() && place == ranks::place_of(other.tensor);
  };
  return left.type == right.type && std::ranges::equal(left.pieces, right.pieces, is_same);
}

class ShardJoiner {
 public:
  ShardJoiner(const FileSet& set, Collector& out) : set_(set), out_(out) {}

  void run() {
    check_world_size(set_);
    ranks::visit_states(set_.names, out_, [&](std::size_t file, const state::Value& root) {
      for (const Leaf& leaf : leaves_of(root)) with_tensor(leaf.name, [&] { take(leaf, file); });
    });
    if (world_size_ == 0 && std::ranges::all_of(entries_, &std::string::empty, &Entry::refusal)) {
      fail(ErrorCode::invalid_argument,
           "the files {} hold no DTensors, so nothing says how to join them. Name one of them",
           quote(set_.pattern));
    }
    compare_copies();
    for (const Entry& entry : entries_) add(entry);
    if (set_.names.size() < world_size_) {
      out_.warn(set_.pattern,
                fmt::format("the mesh has {}, and the folder has {}. Tensors that only the other "
                            "ranks had, as in a pipeline, are missing",
                            count_of(world_size_, "rank"), count_of(set_.names.size(), "file")));
    }
  }

 private:
  void take(const Leaf& leaf, std::size_t file) {
    const auto [position, is_new] = positions_.emplace(leaf.path, entries_.size());
    if (is_new) entries_.push_back({.name = leaf.name});
    check_limit(Limit::tensors, entries_.size());
    Entry& entry = entries_[position->second];
    if (!leaf.is_tensor) return check_counter(entry, leaf.value);
    if (!entry.refusal.empty()) return;
    try {
      const auto plain = ranks::tensor_in(leaf.value);
      if (!plain && !leaf.is_dtensor) {
        fail(ErrorCode::unsupported,
             "it is made by {}, and is neither a DTensor nor a plain tensor. Save one of those",
             quote(leaf.value.name()));
      }
      take_shard(entry, plain ? whole(*plain) : read_shard(leaf.value), plain.has_value(), file);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      entry.refusal = error.cause();
    }
  }

  static Shard whole(const Tensor& tensor) {
    return {tensor.type(), Shape(), {}, {{Shape(tensor.shape().size()), tensor}}};
  }

  static void check_counter(Entry& entry, const state::Value& value) {
    const auto number = value.integer();
    if (!number || std::ranges::count(counter_names, split_module(entry.name).second) == 0) return;
    if (entry.counter.value_or(*number) != *number) {
      fail(ErrorCode::corrupt,
           "it is {} here and {} in an earlier file, so the files are from different saves. Keep "
           "those of one",
           *number, *entry.counter);
    }
    entry.counter = number;
  }

  void take_shard(Entry& entry, Shard shard, bool is_plain, std::size_t file) {
    world_size_ = std::max(world_size_, shard.world_size);
    if (!shard.coordinate) {
      if (!entry.type) entry.type = shard.type;
      return;
    }
    if (!entry.parts.empty() && (entry.type != shard.type || entry.is_plain != is_plain)) {
      fail(is_plain && entry.is_plain ? ErrorCode::unsupported : ErrorCode::corrupt,
           "it is {} {} in {} and {} {} in an earlier file, and no placement joins those. Keep the "
           "files of one save, and save each split tensor as a DTensor",
           dtype_name(shard.type.dtype), format_shape(shard.type.shape), quote(set_.names[file]),
           dtype_name(entry.type->dtype), format_shape(entry.type->shape));
    }
    entry.type = shard.type;
    entry.is_plain = is_plain;
    if (entry.parts.insert(shard.part).second) {
      if (entry.pieces.empty()) {
        entry.first_file = file;
        entry.first_part = shard.part;
        entry.first_coordinate = *shard.coordinate;
      }
      std::ranges::move(shard.pieces, std::back_inserter(entry.pieces));
    } else if (shard.part == entry.first_part && !shard.pieces.empty() && !entry.pieces.empty()) {
      if (shard.pieces.front().tensor.type() != entry.pieces.front().tensor.type())
        fail(ErrorCode::corrupt, "its placements differ among the files. Keep those of one save");
      const bool is_of_another_mesh = !is_plain && shard.coordinate == entry.first_coordinate;
      // The last of another mesh is kept, as only such a copy can make the tensor wrong.
      if (entry.copies.size() == 2) {
        if (entry.copies.back().is_of_another_mesh && !is_of_another_mesh) return;
        entry.copies.pop_back();
      }
      entry.copies.push_back({shard.pieces.front().tensor, file, is_of_another_mesh});
    }
  }

  /// Ranks that seem to be replicas may hold different experts or layers under one name.
  void compare_copies() {
    std::vector<const Copy*> differing(entries_.size());
    for_each_index(entries_.size(), worker_count(0, network_depth), [&](std::size_t at) {
      differing[at] = with_tensor(entries_[at].name, [&] { return differing_copy(entries_[at]); });
    });
    for (std::size_t at = 0; at < entries_.size(); ++at) {
      if (differing[at] == nullptr) continue;
      Entry& entry = entries_[at];
      const std::string first = quote(set_.names[entry.first_file]);
      const std::string other = quote(set_.names[differing[at]->file]);
      if (differing[at]->is_of_another_mesh) {
        entry.refusal = fmt::format(
            "{} and {} hold the same part of it with different values, as with expert parallelism "
            "or two saves in one folder. Keep one save, whose DTensors span all their ranks",
            first, other);
      } else {
        out_.warn(
            entry.name,
            fmt::format("its values in {} differ from those in {}, which are taken", other, first));
      }
    }
  }

  void add(const Entry& entry) {
    if (!entry.refusal.empty()) return out_.refuse(entry.name, entry.refusal);
    if (!entry.type) return out_.skip(entry.name, "a value that is not a tensor");
    out_.add(entry.name, [&] {
      // Tied names get one tensor.
      const std::string place = entry.pieces.empty() ? "" : ranks::place_of(entry.pieces[0].tensor);
      const auto earlier = joined_.find(place);
      if (earlier != joined_.end() && have_same_pieces(*earlier->second.first, entry))
        return earlier->second.second;
      Tensor whole = assemble(*entry.type, entry.pieces);
      if (!place.empty()) joined_.try_emplace(place, &entry, whole);
      return whole;
    });
  }

  const FileSet& set_;
  Collector& out_;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> positions_;
  /// By the place of the first piece.
  std::map<std::string, std::pair<const Entry*, Tensor>> joined_;
  std::uint64_t world_size_ = 0;
};

}  // namespace

void join_files(const FileSet& set, Collector& out) { ShardJoiner(set, out).run(); }

}  // namespace tensorkeep::dtensor
