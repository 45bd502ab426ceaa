#include "capi/handles.hpp"
#include "capi/status.hpp"
#include "core/platform/paths.hpp"
#include "tensorkeep/stream_writer.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

struct tensorkeep_declaration {
  Declaration value;
};

struct tensorkeep_writer {
  StreamWriter value;
  /// In the file's order.
  std::vector<std::string> names;
};

tensorkeep_status tensorkeep_declaration_new(tensorkeep_declaration** result) {
  return create(result, [] { return tensorkeep_declaration{}; });
}

void tensorkeep_declaration_free(tensorkeep_declaration* declaration) { delete declaration; }

tensorkeep_status tensorkeep_declaration_add(tensorkeep_declaration* declaration, const char* name,
                                             const char* dtype, const uint64_t* shape,
                                             size_t rank) {
  return guarded([&] {
    auto& tensors = required(declaration, "declaration")->value.tensors;
    with_tensor(required(name, "name"), [&] {
      TensorType type = type_of(dtype, shape, rank);
      tensors.push_back({name, std::move(type)});
    });
  });
}

tensorkeep_status tensorkeep_declaration_set_metadata(tensorkeep_declaration* declaration,
                                                      const char* key, const char* value) {
  return guarded([&] {
    auto& metadata = required(declaration, "declaration")->value.metadata;
    required(key, "key");
    required(value, "value");
    if (!metadata) metadata.emplace();
    metadata->insert_or_assign(key, value);
  });
}

tensorkeep_status tensorkeep_writer_new(const tensorkeep_declaration* declaration, const char* path,
                                        const tensorkeep_options* options,
                                        tensorkeep_writer** result) {
  return create(result, [&] {
    StreamWriter writer(required(declaration, "declaration")->value,
                        platform::path_of(required(path, "path")), or_defaults(options));
    std::vector<std::string> names = writer.remaining();
    return tensorkeep_writer{std::move(writer), std::move(names)};
  });
}

void tensorkeep_writer_free(tensorkeep_writer* writer) { delete writer; }

const char* tensorkeep_writer_name(const tensorkeep_writer* writer, size_t index) {
  if (writer == nullptr || index >= writer->names.size()) return nullptr;
  return writer->names[index].c_str();
}

tensorkeep_status tensorkeep_writer_write(tensorkeep_writer* writer, const char* name,
                                          const tensorkeep_tensor* tensor) {
  return guarded([&] {
    // Held here, so that a NULL argument abandons the file as any other failure does.
    StreamWriter held = std::move(required(writer, "writer")->value);
    held.write(required(name, "name"), required(tensor, "tensor")->value);
    writer->value = std::move(held);
  });
}

tensorkeep_status tensorkeep_writer_commit(tensorkeep_writer* writer) {
  return guarded([&] { required(writer, "writer")->value.commit(); });
}
