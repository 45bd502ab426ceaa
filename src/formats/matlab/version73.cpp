#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/hdf5/objects.hpp"
#include "formats/matlab/sparse.hpp"
#include "formats/matlab/versions.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::matlab {
namespace {

using hdf5::Content;
using hdf5::Dataset;
using hdf5::Object;

constexpr auto classes = std::to_array<std::pair<std::string_view, DType>>({
    {"double", DType::f64},
    {"single", DType::f32},
    {"int8", DType::i8},
    {"uint8", DType::u8},
    {"int16", DType::i16},
    {"uint16", DType::u16},
    {"int32", DType::i32},
    {"uint32", DType::u32},
    {"int64", DType::i64},
    {"uint64", DType::u64},
    {"logical", DType::boolean},
    {"canonical empty", DType::f64},
});

std::optional<DType> dtype_of_class(std::string_view name) {
  for (const auto& [known, dtype] : classes) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

/// HDF5 lists the dimensions of a column-major array backwards.
Shape matlab_shape(const Dataset& dataset) {
  Shape shape(dataset.shape.rbegin(), dataset.shape.rend());
  shape.resize(std::max<std::size_t>(shape.size(), 2), 1);
  return shape;
}

/// A view in MATLAB's order of the real (0) or the imaginary (1) values.
Tensor half_of(const Tensor& stored, const Dataset& dataset, std::uint64_t half) {
  StridedLayout layout = stored.layout().value();
  if (dataset.content == Content::complex) {
    layout.offset += half * static_cast<std::uint64_t>(layout.strides.back());
    layout.strides.pop_back();
  }
  const Shape shape = matlab_shape(dataset);
  std::ranges::reverse(layout.strides);
  layout.strides.resize(shape.size());
  return strided_tensor({stored.dtype(), shape}, std::move(layout));
}

class Version73Importer {
 public:
  Version73Importer(const SourcePtr& source, Collector& out)
      : file_(hdf5::read_file(source)), out_(out) {}

  void run() {
    for (const hdf5::Link& link : file_.root().links) {
      if (link.name == "#subsystem#") {
        out_.skip(link.name, "MATLAB's own data for objects");
      } else if (link.name != "#refs#") {  // Its members are reached through their cells.
        enter(link.target, link.name);
      }
    }
  }

 private:
  void enter(hdf5::ObjectId id, const std::string& path) {
    if (id == hdf5::no_object)
      return out_.refuse(path, "it refers to nothing in this file. Save it again with MATLAB");
    with_tensor(path, [&] {
      check_depth(ancestors_.size());
      if (std::ranges::count(ancestors_, id) > 0) fail_damaged("it contains itself");
      ancestors_.push_back(id);
      enter_object(file_.objects[id], path);
      ancestors_.pop_back();
    });
  }

  void enter_object(const Object& object, const std::string& path) {
    const std::string_view class_name = object.text("MATLAB_class").value_or("");
    const auto dtype = dtype_of_class(class_name);
    if (class_name == "char") return out_.skip(path, "text");
    if (class_name == "function_handle") return out_.skip(path, "a function handle");
    if (object.is_group) {
      if (object.attributes.contains("MATLAB_sparse"))
        return add_sparse(object, dtype.value_or(DType::f64), path);
      return enter_struct(object, path);
    }
    if (!object.dataset) return out_.skip(path, "an HDF5 type");
    const Dataset& dataset = *object.dataset;
    if (object.integer("MATLAB_empty").value_or(0) != 0 || class_name == "canonical empty") {
      if (!dtype) return out_.skip(path, fmt::format("an empty {}", quote(class_name)));
      out_.add(path, [&] { return empty_array(dataset, *dtype); });
    } else if (dataset.content == Content::references) {
      const Shape shape = matlab_shape(dataset);
      if (dataset.references.empty()) out_.skip(path, "an empty cell array");
      for (std::size_t index = 0; index < dataset.references.size(); ++index)
        enter(dataset.references[index], element_path(path, shape, index));
    } else if (dataset.content == Content::text) {
      out_.skip(path, "text");
    } else if (dtype || class_name.empty()) {
      const ArrayType type{dtype.value_or(dataset.dtype), matlab_shape(dataset),
                           dataset.content == Content::complex};
      add_array(out_, path, type, [&] { return full_parts(dataset, type); });
    } else {
      list_object(out_, path, class_name);
    }
  }

  void enter_struct(const Object& group, const std::string& path) {
    if (group.links.empty()) out_.skip(path, "an empty struct");
    for (const hdf5::Link& field : group.links) {
      const Dataset* values = field_of_struct_array(field);
      if (values == nullptr) {
        enter(field.target, fmt::format("{}.{}", path, field.name));
        continue;
      }
      const Shape shape = matlab_shape(*values);
      const std::size_t count = values->references.size();
      for (std::size_t index = 0; index < count; ++index) {
        const std::string owner = count == 1 ? path : element_path(path, shape, index);
        enter(values->references[index], fmt::format("{}.{}", owner, field.name));
      }
    }
  }

  /// It has a reference for each element, and unlike a cell array it has no class.
  const Dataset* field_of_struct_array(const hdf5::Link& field) const {
    if (field.target == hdf5::no_object) return nullptr;
    const Object& object = file_.objects[field.target];
    if (!object.dataset || object.text("MATLAB_class")) return nullptr;
    return object.dataset->references.empty() ? nullptr : &*object.dataset;
  }

  /// Its dataset holds its shape.
  Tensor empty_array(const Dataset& dataset, DType dtype) const {
    const Tensor sizes = hdf5::tensor_of(dataset, out_.cache());
    if (sizes.type().elements() > get_limit(Limit::rank))
      fail_damaged("it is empty, and has values");
    const TensorType type{dtype, converted(sizes, DType::u64).values<std::uint64_t>()};
    if (type.elements() != 0) fail_damaged("it is empty, and of {}", format_shape(type.shape));
    return memory_tensor(type, {});
  }

  Parts full_parts(const Dataset& dataset, const ArrayType& type) const {
    const auto parts_in = [dataset, type](const Tensor& stored) {
      std::vector halves{half_of(stored, dataset, 0)};
      if (type.is_complex) halves.push_back(half_of(stored, dataset, 1));
      return parts_of(type, std::move(halves));
    };
    const Tensor stored = hdf5::tensor_of(dataset, out_.cache());
    if (stored.layout()) return parts_in(stored);
    // Each row crosses every column of chunks, which would be inflated again and again.
    Parts parts;
    for (std::size_t index = 0; index < type.part_count(); ++index) {
      parts.push_back(decoded_tensor(type.part_type(), whole_arrays_,
                                     [=] { return parts_in(in_memory(stored))[index]; }));
    }
    return parts;
  }

  void add_sparse(const Object& group, DType dtype, const std::string& path) {
    const auto member = [&](std::string_view name) {
      const Object* found = file_.find(group, name);
      return found != nullptr && found->dataset ? &*found->dataset : nullptr;
    };
    const Dataset* starts = member("jc");
    const Dataset* data = member("data");
    const std::int64_t rows = group.integer("MATLAB_sparse").value_or(-1);
    if (starts == nullptr || element_count(starts->shape) == 0 || rows < 0)
      fail_damaged("its sparse matrix has no shape");
    const ArrayType type{dtype,
                         {static_cast<std::uint64_t>(rows), element_count(starts->shape) - 1},
                         data != nullptr && data->content == Content::complex};
    // A matrix of zeros has neither rows nor values.
    const auto list = [&](const Dataset* dataset, std::uint64_t half) {
      if (dataset == nullptr) return memory_tensor({DType::u64, {0}}, {});
      const std::uint64_t count = element_count(dataset->shape);
      const std::uint64_t halves = dataset->content == Content::complex ? 2 : 1;
      // MATLAB can keep room for entries to come, but not this much.
      if (count > 2 * element_count(type.shape) + type.shape[1] + mib)
        fail_damaged("its sparse matrix has more entries than places");
      const Tensor stored = hdf5::tensor_of(*dataset, out_.cache());
      const Tensor table = reinterpret(stored, {stored.dtype(), {count, halves}});
      return reinterpret(crop(table, {{0, half}, {count, 1}}), {stored.dtype(), {count}});
    };
    add_array(out_, path, type, [&] {
      check_dense_size(type);
      Sparse sparse{list(member("ir"), 0), list(starts, 0), {list(data, 0)}};
      if (type.is_complex) sparse.values.push_back(list(data, 1));
      return densified(type, sparse, whole_arrays_);
    });
  }

  hdf5::File file_;
  Collector& out_;
  /// Apart from the collector's cache, which holds the chunks that these are made from.
  std::shared_ptr<DecodeCache> whole_arrays_ = make_decode_cache();
  std::vector<hdf5::ObjectId> ancestors_;
};

}  // namespace

void import_version73(const SourcePtr& source, Collector& out) {
  Version73Importer(source, out).run();
}

}  // namespace tensorkeep::matlab
