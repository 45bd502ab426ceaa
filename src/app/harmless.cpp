#include <algorithm>
#include <array>

#include "app/formats.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

// Whole names only: a module that is harmless itself still has `os` or `eval` among its attributes.
// Not `torch.storage._load_from_bytes`, which unpickles its argument with no restriction.
constexpr auto harmless = std::to_array<std::string_view>({
    "_codecs.encode",
    "argparse.Namespace",
    "builtins.bytearray",
    "builtins.bytes",
    "builtins.complex",
    "builtins.dict",
    "builtins.float",
    "builtins.frozenset",
    "builtins.int",
    "builtins.list",
    "builtins.set",
    "builtins.slice",
    "builtins.bool",
    "builtins.range",
    "builtins.str",
    "builtins.tuple",
    "collections.deque",
    "datetime.date",
    "datetime.datetime",
    "datetime.time",
    "datetime.timedelta",
    "datetime.timezone",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "pathlib._local.PosixPath",
    "pathlib._local.WindowsPath",
    "types.SimpleNamespace",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "numpy.float16",
    "numpy.float32",
    "numpy.float64",
    "numpy.int32",
    "numpy.int64",
    "torch.torch_version.TorchVersion",
    "torch.complex32",
    "torch.qint8",
    "torch.qint32",
    "torch.quint8",
    "collections.Counter",
    "collections.OrderedDict",
    "collections.defaultdict",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
    "numpy.dtype",
    "torch.Size",
    "torch.Tensor",
    "torch.device",
    "torch.nn.parameter.Parameter",
    "torch.distributed.checkpoint.filesystem._StorageInfo",
    "torch.distributed.checkpoint.metadata.BytesStorageMetadata",
    "torch.distributed.checkpoint.metadata.ChunkStorageMetadata",
    "torch.distributed.checkpoint.metadata.Metadata",
    "torch.distributed.checkpoint.metadata.MetadataIndex",
    "torch.distributed.checkpoint.metadata.StorageMeta",
    "torch.distributed.checkpoint.metadata.TensorProperties",
    "torch.distributed.checkpoint.metadata.TensorStorageMetadata",
    "torch.distributed.checkpoint.metadata._MEM_FORMAT_ENCODING",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch._utils._rebuild_nested_tensor",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch.serialization._get_layout",
    "torch.storage.UntypedStorage",
    "torch.complex128",
    "torch.float4_e2m1fn_x2",
    "torch.per_channel_affine",
    "torch.per_channel_affine_float_qparams",
    "torch.per_tensor_affine",
    "torch.quint2x4",
    "torch.quint4x2",
    "torch.jit._pickle.build_boollist",
    "torch.jit._pickle.build_doublelist",
    "torch.jit._pickle.build_intlist",
    "torch.jit._pickle.build_tensorlist",
    "torch.jit._pickle.restore_type_tag",
    "numpy._core._internal._convert_to_stringdtype_kwargs",
    // The reader of joblib's files refuses a wrapper that is not just as joblib writes it.
    "joblib.numpy_pickle.NumpyArrayWrapper",
    "sklearn.externals.joblib.numpy_pickle.NumpyArrayWrapper",
});

constexpr auto element_types = std::to_array<std::string_view>(
    {"BFloat16", "Bool", "Byte", "Char", "ComplexDouble", "ComplexFloat", "Double", "Float", "Half",
     "Int", "Long", "QInt32", "QInt8", "QUInt2x4", "QUInt4x2", "QUInt8", "Short"});

/// Such as `torch.float32` and `torch.FloatStorage`.
bool is_torch_type(std::string_view name) {
  if (!name.starts_with("torch.")) return false;
  name.remove_prefix(name.find('.') + 1);
  return from_framework_name(name) ||
         std::ranges::any_of(element_types, [&](std::string_view type) {
           return name.starts_with(type) &&
                  (name.substr(type.size()) == "Storage" || name.substr(type.size()) == "Tensor");
         });
}

}  // namespace

bool is_harmless(std::string_view name, const pickle::Import& use) {
  if (use.changed) return false;
  const std::string modern = pickle::modern_name(name);
  // Called, these can lay an array of objects over bytes from the file.
  if (modern == "numpy.ndarray" || modern == "numpy.matrix" ||
      modern == "numpy.matrixlib.defmatrix.matrix")
    return !use.called;
  const auto [module, attribute] = split_module(modern);
  if (module == "ml_dtypes") return from_framework_name(attribute).has_value();
  return is_torch_type(modern) || std::ranges::find(harmless, modern) != harmless.end();
}

}  // namespace tensorkeep
