#include "formats/dtensor/shard.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/ranks/rank_files.hpp"

namespace tensorkeep::dtensor {
namespace {

using state::Value;

constexpr std::uint64_t max_pieces = 4096;
constexpr std::size_t longest_class_name = 256;
constexpr std::string_view use_full_tensor = "Save its `.full_tensor()`";

/// Stretches of one dimension of the whole tensor, in the order that a rank has them.
using Stretches = std::vector<Range>;

std::string_view class_of(const Value& value) {
  const std::string_view name = value.name();
  if (!name.starts_with("torch.distributed.") || name.size() > longest_class_name) return "";
  return name.substr(name.find(':') + 1);
}

/// Any number of tensors can refer to one mesh or spec, so the lists in those must be short.
std::vector<Value> short_list(const state::Nodes<Value>& list) {
  check_limit(Limit::rank, list.size());
  return list.all();
}

Shape few_counts_in(const Value& value, std::string_view what) {
  check_limit(Limit::rank, value.each_item().size());
  return ranks::counts_in(value, what);
}

/// torch pickles a subclass as a call of `_rebuild_from_type_v2(make, type, arguments, state)`.
Value attribute_of(const Value& dtensor, std::string_view name) {
  const auto arguments = dtensor.each_argument();
  if (dtensor.has_state() || arguments.size() != 4) return dtensor.attribute(name);
  for (const Value& table : short_list(arguments[3].each_item())) {
    if (!table[name].is_none()) return table[name];
  }
  return arguments[3][name];
}

/// A layout nests the sizes of a dimension that was flattened from several.
std::uint64_t product_of(const Value& sizes) {
  if (const auto size = ranks::count_in(sizes)) return *size;
  return element_count(few_counts_in(sizes, "layout of a mesh"));
}

/// Older releases of torch keep the mesh as a tensor, and newer ones as a layout.
Shape shape_of_mesh(const Value& mesh) {
  for (const char* name : {"mesh", "_mesh"}) {
    if (const auto tensor = mesh.attribute(name).tensor()) return tensor->shape();
  }
  const Value layout = mesh.attribute("_layout");
  Shape shape;
  for (const Value& axis : short_list(layout.attribute("axes").each_item()))
    shape.push_back(product_of(axis.attribute("shape")));
  for (const Value& sizes : short_list(layout.attribute("shape").each_item()))
    shape.push_back(product_of(sizes));
  if (const auto size = ranks::count_in(layout.attribute("shape"))) shape.push_back(*size);
  return shape;
}

std::uint64_t total_of(const Stretches& stretches) {
  std::uint64_t total = 0;
  for (const Range& stretch : stretches) total += stretch.size;
  return total;
}

/// As `torch.chunk`, in which the last chunks may be short or empty.
Stretches chunk_of(const Stretches& stretches, std::uint64_t count, std::uint64_t index) {
  std::uint64_t left = divide_up(total_of(stretches), count);
  std::uint64_t before = checked_mul(left, index);
  Stretches chunk;
  for (const Range& stretch : stretches) {
    const std::uint64_t passed = std::min(before, stretch.size);
    const std::uint64_t taken = std::min(left, stretch.size - passed);
    if (taken > 0) chunk.push_back({stretch.offset + passed, taken});
    before -= passed;
    left -= taken;
  }
  return chunk;
}

void check_piece_count(std::uint64_t count) {
  if (count <= max_pieces) return;
  fail(ErrorCode::unsupported, "its _StridedShard gives one rank more than {} pieces. {}",
       with_commas(max_pieces), use_full_tensor);
}

/// Narrows `held` by one placement. False if every rank along this axis of the mesh has the same.
bool apply_placement(const Value& placement, std::uint64_t count, std::uint64_t index,
                     std::vector<Stretches>& held) {
  const std::string_view kind = class_of(placement);
  if (kind == "Replicate" || count == 1) return false;
  if (kind != "Shard" && kind != "_StridedShard") {
    fail(ErrorCode::unsupported, "its placement is {}, and only shards and replicas are joined. {}",
         quote(kind.empty() ? placement.name() : kind), use_full_tensor);
  }
  std::optional<std::int64_t> dimension = placement.attribute("dim").integer();
  if (dimension && *dimension < 0) *dimension += std::ssize(held);
  const auto factor = kind == "Shard" ? std::optional<std::uint64_t>(1)
                                      : ranks::count_in(placement.attribute("split_factor"));
  if (!dimension || *dimension < 0 || *dimension >= std::ssize(held) || factor.value_or(0) == 0)
    fail_damaged("the file has no valid placement for it");
  Stretches& stretches = held[static_cast<std::size_t>(*dimension)];
  check_piece_count(checked_mul<std::uint64_t>(*factor, stretches.size() + 1) / 2);
  Stretches own;
  for (std::uint64_t split = 0; split < *factor; ++split)
    std::ranges::copy(chunk_of(chunk_of(stretches, *factor, split), count, index),
                      std::back_inserter(own));
  stretches = std::move(own);
  return true;
}

void check_shard_order(const Value& spec) {
  for (const Value& entry : short_list(spec.attribute("shard_order").each_item())) {
    const auto fields = entry.each_argument();
    if (fields.size() == 2 && std::ranges::is_sorted(few_counts_in(fields[1], "shard_order")))
      continue;
    fail(ErrorCode::unsupported, "its shard_order is not the order of its mesh. {}",
         use_full_tensor);
  }
}

std::vector<Piece> pieces_of(const Tensor& local, const std::vector<Stretches>& held) {
  Shape expected;
  for (const Stretches& stretches : held) expected.push_back(total_of(stretches));
  // torch gives an empty shard any shape.
  if (element_count(expected) == 0 && local.bytes() == 0) return {};
  if (local.shape() != expected) {
    fail(ErrorCode::unsupported,
         "a rank holds {} of it, where its placements give that rank {}. {}",
         format_shape(local.shape()), format_shape(expected), use_full_tensor);
  }
  std::vector<Piece> pieces{{Shape(held.size()), local}};
  for (std::size_t d = 0; d < held.size(); ++d) {
    check_piece_count(pieces.size() * held[d].size());
    std::vector<Piece> finer;
    for (Piece& piece : pieces) {
      Box box = Box::whole(piece.tensor.shape());
      for (const Range& stretch : held[d]) {
        piece.start[d] = stretch.offset;
        box.size[d] = stretch.size;
        finer.push_back({piece.start, crop(piece.tensor, box)});
        box.start[d] += stretch.size;
      }
    }
    pieces = std::move(finer);
  }
  return pieces;
}

}  // namespace

bool is_dtensor(const Value& value) {
  if (!value.name().starts_with("torch.")) return false;
  return class_of(value) == "DTensor" ||
         std::ranges::any_of(value.arguments(), [](const Value& argument) {
           return argument.kind() == state::Kind::global && class_of(argument) == "DTensor";
         });
}

Shard read_shard(const Value& dtensor) {
  const auto local = ranks::tensor_in(attribute_of(dtensor, "_local_tensor"));
  if (!local) {
    fail(ErrorCode::unsupported, "its shards are not plain tensors. {} as a plain one",
         use_full_tensor);
  }
  const Value spec = attribute_of(dtensor, "_spec");
  const Value shape = spec.attribute("tensor_meta").each_argument()[0];
  Shard shard{.type = {local->dtype(), few_counts_in(shape, "shape for it")}};

  const Value mesh = spec.attribute("mesh");
  const Shape mesh_shape = shape_of_mesh(mesh);
  const std::vector<Value> placements = short_list(spec.attribute("placements").each_item());
  if (mesh_shape.empty() || mesh_shape.size() != placements.size()) {
    fail(ErrorCode::unsupported, "its mesh is stored in a form that is not known. {}",
         use_full_tensor);
  }
  shard.world_size = std::max(element_count(mesh_shape),
                              element_count(shape_of_mesh(mesh.attribute("_root_mesh"))));
  const Value coordinate = mesh.attribute("_coordinate_on_dim");
  if (coordinate.is_none()) return shard;
  shard.coordinate = few_counts_in(coordinate, "coordinate in its mesh");
  if (!std::ranges::equal(*shard.coordinate, mesh_shape, std::less()))
    fail_damaged("the rank's coordinate lies outside its mesh");

  check_shard_order(spec);
  std::vector<Stretches> held;
  for (const std::uint64_t size : shard.type.shape) held.push_back({{0, size}});
  for (std::size_t axis = 0; axis < placements.size(); ++axis) {
    const std::uint64_t index = (*shard.coordinate)[axis];
    if (apply_placement(placements[axis], mesh_shape[axis], index, held))
      shard.part.push_back(index);
  }
  shard.pieces = pieces_of(*local, held);
  return shard;
}

}  // namespace tensorkeep::dtensor
