#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"
#include "formats/containers/pickle/imports.hpp"
#include "formats/containers/window.hpp"
#include "formats/pickle/children.hpp"
#include "formats/pickle/tensors.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"
#include "formats/torch/zip_archive.hpp"

// The .pt2 archives of `torch.export.save` and of AOTInductor.
namespace tensorkeep::torch {
namespace {

constexpr std::string_view weights_folder = "data/weights/";
constexpr std::string_view constants_folder = "data/constants/";
constexpr std::string_view inputs_folder = "data/sample_inputs/";
constexpr std::string_view compiled_folder = "data/aotinductor/";
constexpr std::string_view outside_state = "its program holds it outside the state dict";
constexpr std::uint64_t strided_layout = 7;

constexpr auto scalar_types = std::to_array<std::pair<std::uint64_t, std::string_view>>({
    {1, "uint8"},
    {2, "int8"},
    {3, "int16"},
    {4, "int32"},
    {5, "int64"},
    {6, "float16"},
    {7, "float32"},
    {8, "float64"},
    {9, "complex32"},
    {10, "complex64"},
    {11, "complex128"},
    {12, "bool"},
    {13, "bfloat16"},
    {28, "uint16"},
    {29, "float8_e4m3fn"},
    {30, "float8_e5m2"},
    {31, "float8_e4m3fnuz"},
    {32, "float8_e5m2fnuz"},
    {33, "float8_e8m0fnu"},
    {34, "uint32"},
    {35, "uint64"},
});

std::string below(const std::string& prefix, std::string_view name) {
  return fmt::format("{}{}{}", prefix, prefix.empty() ? "" : ".", name);
}

/// A table of weights, in JSON.
class WeightTable : public JsonDocument {
 public:
  explicit WeightTable(const ZipMember& member)
      : JsonDocument(text_of(member), "the table of weights", ErrorCode::corrupt) {}

  /// Python takes the last of two equal keys, which could hide a pickle from this reader.
  simdjson::dom::object strict_object(Json value, std::string_view what) const {
    std::set<std::string_view> keys;
    for (const auto [key, inner] : object(value, what)) {
      if (!keys.insert(key).second) reject(key, "given once");
    }
    return object(value, what);
  }

  std::string_view dtype_of(Json meta) const {
    const std::uint64_t code = count(field(meta, "dtype"), "dtype");
    for (const auto& [known, name] : scalar_types) {
      if (code == known) return name;
    }
    fail(ErrorCode::unsupported, "its dtype has the number {} of torch.export, which is not known",
         code);
  }

  View view_in(Json meta) const {
    if (count_or(meta, "layout", strided_layout) != strided_layout)
      fail(ErrorCode::unsupported, "it is a sparse or an MKL-DNN tensor. Save its `.to_dense()`");
    return {size_of(field(meta, "storage_offset")), sizes_of(meta, "sizes"),
            sizes_of(meta, "strides")};
  }

 private:
  static std::string text_of(const ZipMember& member) {
    check_limit(Limit::header_bytes, member.size());
    return peek(member, 0, member.size());
  }

  std::uint64_t size_of(Json size) const {
    if (find(size, "as_expr"))
      fail(ErrorCode::unsupported, "its shape is symbolic, so it has no values");
    return count(field(size, "as_int"), "as_int");
  }

  Shape sizes_of(Json meta, std::string_view key) const {
    Shape sizes;
    for (const Json size : array(field(meta, key), key)) sizes.push_back(size_of(size));
    check_limit(Limit::rank, sizes.size());
    return sizes;
  }
};

class ExportReader {
 public:
  ExportReader(Archive& archive, Collector& out) : archive_(archive), out_(out) {}

  /// Until torch 2.7: one program, with its parts side by side. Those that end in .json, of torch
  /// 2.1 and 2.2, are checkpoints too.
  void read_early_layout() {
    if (!archive_.has("serialized_state_dict.json")) archive_.require("serialized_state_dict.pt");
    const std::size_t before = weight_count();
    for (const std::string& end : archive_.names_between("serialized_state_dict."))
      add_saved("serialized_state_dict." + end, "", out_);
    with_constants(before, [&](Collector& into) {
      for (const std::string& end : archive_.names_between("serialized_constants."))
        add_saved("serialized_constants." + end, "", into);
    });
    if (archive_.has("serialized_example_inputs.pt")) pass_over("serialized_example_inputs.pt");
    skip_rest();
  }

  void read_archive() {
    std::vector<std::string> models;
    std::set<std::string> seen;
    const auto note = [&](const std::string& model) {
      if (seen.insert(model).second) models.push_back(model);
    };
    std::ranges::for_each(archive_.names_between("models/", ".json"), note);
    const std::size_t programs = models.size();
    for (const std::string& file : archive_.names_between(compiled_folder))
      note(file.substr(0, file.find('/')));

    for (std::size_t index = 0; index < models.size(); ++index) {
      const std::string prefix = models.size() > 1 ? models[index] : "";
      if (index < programs) {
        add_program(models[index], prefix);
      } else {
        add_compiled(models[index], prefix);
      }
    }
    for (const std::string& file : archive_.names_between(inputs_folder))
      pass_over(std::string(inputs_folder) + file);
    skip_rest();
  }

 private:
  std::size_t weight_count() const { return out_.checkpoint().tensors.size() + refused_; }

  void add_program(const std::string& model, const std::string& prefix) {
    const std::size_t before = weight_count();
    add_part(std::string(weights_folder), model, "_weights_config.json", prefix, out_);
    with_constants(before, [&](Collector& into) {
      add_part(std::string(constants_folder), model, "_constants_config.json", prefix, into);
    });
  }

  /// Constants are only listed, so that the names are those of the module's state dict. In a
  /// program with no state they are all that there is, and are read.
  template <class Add>
  void with_constants(std::size_t weights_before, const Add& add) {
    if (weight_count() == weights_before) return add(out_);
    Collector constants;
    add(constants);
    pickle::merge(out_.imports(), constants.imports());
    for (const NamedTensor& each : constants.checkpoint().tensors)
      out_.skip(each.name, std::string(outside_state));
    for (const auto& each : constants.checkpoint().skipped)
      out_.skip(each.name, each.is_tensor ? std::string(outside_state) : each.reason);
    warn_of_constants(constants.checkpoint());
  }

  /// A module may keep its weights as plain attributes, which the program cannot run without.
  void warn_of_constants(const Checkpoint& constants) {
    std::vector<std::pair<std::uint64_t, std::string>> sizes;
    for (const auto& [name, tensor] : constants.tensors) sizes.emplace_back(tensor.bytes(), name);
    for (const auto& each : constants.skipped) {
      if (each.is_tensor) sizes.emplace_back(0, each.name);
    }
    if (sizes.empty()) return;
    const std::string others =
        sizes.size() > 1 ? fmt::format(", nor {} more like it", with_commas(sizes.size() - 1)) : "";
    out_.warn(std::ranges::max(sizes).second,
              fmt::format("this constant of the program is not in the state dict, so it is not "
                          "read{}. If it is a weight, make it a parameter or a persistent buffer "
                          "and export again, or take it from `torch.export.load(...).constants`",
                          others));
  }

  void add_part(const std::string& folder, const std::string& model, const std::string& ending,
                const std::string& prefix, Collector& into) {
    // torch 2.8 kept each dict as one checkpoint.
    if (archive_.has(folder + model + ".pt"))
      return add_saved(folder + model + ".pt", prefix, into);
    const auto member = archive_.require(folder + model + ending);
    with_file(member->name(), [&] {
      const WeightTable table(*member);
      table.strict_object(table.root(), "its top");
      for (const auto [key, entry] :
           table.strict_object(table.field(table.root(), "config"), "config")) {
        const std::string name = below(prefix, key);
        with_tensor(name, [&, entry = entry] { add_entry(table, entry, folder, name, into); });
      }
    });
  }

  void add_entry(const WeightTable& table, Json entry, const std::string& folder,
                 const std::string& name, Collector& into) {
    table.strict_object(entry, "an entry");
    const std::string file(table.text(table.field(entry, "path_name"), "path_name"));
    const bool is_pickled = table.flag(table.field(entry, "use_pickle"), "use_pickle");
    if (folder == constants_folder && !file.starts_with("tensor_")) {
      if (file.starts_with("opaque_obj_")) {
        check_once(folder + file);
        archive_.read_pickle(folder + file, out_.imports());
      } else {
        read_saved(folder + file);
      }
      into.skip(name, "it is an object of a custom class, which may hold weights");
    } else if (is_pickled) {
      add_saved(folder + file, name, into);
    } else {
      const auto member = archive_.require(folder + file);
      const auto make = [&] {
        const Json meta = table.field(entry, "tensor_meta");
        const View view = table.view_in(meta);
        if (member->size() == 0 && element_count(view.shape) > 0)
          fail(ErrorCode::unsupported,
               "it was exported as a fake or a meta tensor, with no values");
        return view_of({{}, member, member, archive_.byte_order()}, table.dtype_of(meta), view);
      };
      if (into.add(name, make) == nullptr && &into == &out_) ++refused_;
    }
  }

  /// Each weight is a view of the storage of a tensor that was saved by itself.
  void add_compiled(const std::string& model, const std::string& prefix) {
    const auto member =
        archive_.open(std::string(compiled_folder) + model + "/weights_config.json");
    if (!member) {
      return out_.refuse(model,
                         "AOTInductor compiled this model's weights into its code, or left them "
                         "out. Convert the .pt2 that `torch.export.save` writes");
    }
    with_file(member->name(), [&] {
      const WeightTable table(*member);
      for (const auto [key, entry] : table.strict_object(table.root(), "its top")) {
        std::vector<Json> parts;
        for (const Json part : table.array(entry, key)) parts.push_back(part);
        if (parts.size() != 4) table.reject(key, "a file, a shape, strides and an offset");
        out_.add(below(prefix, key), [&] {
          const Storage& storage = storage_in(std::string(table.text(parts[0], "a file")));
          return view_of(storage, storage.type.dtype,
                         {table.count(parts[3], "an offset"), table.shape(parts[1], "a shape"),
                          table.shape(parts[2], "strides")});
        });
      }
    });
  }

  const Storage& storage_in(const std::string& file) {
    if (const auto found = storages_.find(file); found != storages_.end()) return found->second;
    const Saved saved = read_saved(std::string(weights_folder) + file);
    pickle::Value tensor(saved.graph, saved.graph.root);
    if (maker_of(tensor).starts_with("torch._utils._rebuild_parameter"))
      tensor = tensor.arguments()[0];
    const bool has_dtype = maker_of(tensor) == "torch._utils._rebuild_tensor_v3";
    if (!has_dtype && maker_of(tensor) != "torch._utils._rebuild_tensor_v2")
      fail(ErrorCode::unsupported, "it is a view of {}, which is no plain tensor", quote(file));
    Storage storage =
        pickle::TensorReader(saved.find_storage, out_.imports()).storage(tensor.arguments()[0]);
    if (has_dtype)
      storage.type.dtype = framework_name(dtype_called(dtype_name_from(tensor.arguments()[6])));
    return storages_[file] = std::move(storage);
  }

  /// Else a small table could have one large pickle read without end.
  void check_once(const std::string& name) {
    if (!unpickled_.insert(lower_case(name)).second)
      fail_damaged("the pickle {} is named twice", quote(name));
  }

  /// A member that `torch.load` reads.
  Saved read_saved(const std::string& name) {
    check_once(name);
    const auto member = archive_.require(name);
    // A zip archive has CRCs of its own.
    const SourcePtr plain = is_zip(peek(*member, 0, 4)) ? member->unchecked() : nullptr;
    const SourcePtr source = plain ? window(plain, {0, plain->size()}, member->name()) : member;
    return with_file(member->name(), [&] { return read_any_layout(source, out_.imports()); });
  }

  void add_saved(const std::string& name, const std::string& prefix, Collector& into) {
    if (archive_.require(name)->size() == 0) return;
    const Saved saved = read_saved(name);
    const pickle::Value root(saved.graph, saved.graph.root);
    if (is_container(root) && children_of(root).empty()) return;
    const std::size_t listed = into.checkpoint().skipped.size();
    collect_tensors(saved.graph, prefix, saved.find_storage, into);
    if (&into == &out_) refused_ += into.checkpoint().skipped.size() - listed;
  }

  void pass_over(const std::string& name) {
    if (archive_.require(name)->size() == 0) return;
    read_saved(name);
    passed_over_.push_back(name);
  }

  void skip_rest() {
    const auto describe = [](std::string& name) -> std::string_view {
      if (name.starts_with(inputs_folder) || name == "serialized_example_inputs.pt")
        return "sample inputs";
      if (name.starts_with("models/") || name == early_export_mark) return "the exported program";
      if (name.starts_with("data/executorch/")) return "the program for ExecuTorch";
      if (!name.starts_with(compiled_folder)) return "another member of the archive";
      name.resize(std::min(name.size(), name.find('/', compiled_folder.size())));
      return "code that AOTInductor compiled";
    };
    archive_.skip_rest(describe, out_, passed_over_);
  }

  Archive& archive_;
  Collector& out_;
  std::size_t refused_ = 0;
  std::map<std::string, Storage> storages_;
  std::set<std::string> unpickled_;
  std::vector<std::string> passed_over_;
};

}  // namespace

void import_export(Archive& archive, Collector& out) { ExportReader(archive, out).read_archive(); }

void import_early_export(Archive& archive, Collector& out) {
  ExportReader(archive, out).read_early_layout();
}

}  // namespace tensorkeep::torch
