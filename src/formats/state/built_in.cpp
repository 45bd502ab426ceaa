#include "formats/state/built_in.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tensorkeep::state {
namespace {

// Each module with its names. `*` at the end of one stands for any text without a dot, and `#` for
// one or more digits and any such text after them.
constexpr auto built_in_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"argparse", "Namespace"},
    {"builtins",
     "Ellipsis NoneType NotImplemented bool bytearray bytes complex dict float frozenset int list "
     "object range set slice str tuple type"},
    {"collections", "Counter OrderedDict defaultdict deque"},
    {"copyreg", "_reconstructor"},
    {"datetime", "date datetime time timedelta timezone"},
    {"decimal", "Decimal"},
    {"fractions", "Fraction"},
    {"ml_dtypes", "bfloat# complex# bcomplex# float# int# uint#"},
    {"numpy",
     "bool bool_ bytes_ clongdouble complex# datetime64 dtype float# int# longdouble longlong "
     "matrix memmap ndarray recarray record object_ str_ timedelta64 uint# ulonglong void"},
    {"numpy._core.multiarray", "_reconstruct scalar"},
    {"numpy._core.numeric", "_frombuffer"},
    {"numpy.ma", "MaskedArray"},
    {"numpy.ma.core", "MaskedArray _mareconstruct"},
    {"numpy.random._mt19937", "MT19937"},
    {"numpy.random._pcg64", "PCG64 PCG64DXSM"},
    {"numpy.random._philox", "Philox"},
    {"numpy.random._pickle", "__bit_generator_ctor __generator_ctor __randomstate_ctor"},
    {"numpy.random._sfc64", "SFC64"},
    {"numpy.random.bit_generator", "SeedSequence __pyx_unpickle_SeedSequence"},
    {"numpy.rec", "recarray"},
    {"pathlib", "Path PosixPath PurePosixPath PureWindowsPath WindowsPath"},
    {"pathlib._local", "Path PosixPath PurePosixPath PureWindowsPath WindowsPath"},
    {"random", "Random"},
    {"torch",
     "BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor "
     "IntTensor LongTensor ShortTensor Size Tensor bfloat# bits# bool channels_last* complex# "
     "contiguous_format device dtype float# int# per_channel_* per_tensor_* preserve_format qint# "
     "quint# uint#"},
    {"torch._C", "Generator"},
    {"torch._tensor", "_rebuild_from_type*"},
    {"torch._utils", "_rebuild_*"},
    {"torch.nn.parameter", "Parameter UninitializedBuffer UninitializedParameter"},
    {"torch.nn.utils.rnn", "PackedSequence"},
    {"torch.optim.lr_scheduler", "OneCycleLR._annealing_cos OneCycleLR._annealing_linear"},
    {"torch.return_types", "*"},
    {"torch.serialization", "_get_layout"},
    {"torch.torch_version", "TorchVersion"},
    {"types", "SimpleNamespace"},
    {"typing", "Any"},
    {"uuid", "UUID"},
    {"zoneinfo", "ZoneInfo._unpickle"},
});

bool fits_pattern(std::string_view name, std::string_view pattern) {
  if (!pattern.ends_with('*') && !pattern.ends_with('#')) return name == pattern;
  const std::size_t length = pattern.size() - 1;
  return name.starts_with(pattern.substr(0, length)) && name.find('.') == std::string_view::npos &&
         (pattern.ends_with('*') || name.find_first_of("0123456789", length) == length);
}

}  // namespace

bool is_built_in(std::string_view name) {
  const std::size_t colon = name.find(':');
  for (auto [module, patterns] : built_in_names) {
    while (module == name.substr(0, colon) && !patterns.empty()) {
      const std::string_view pattern = patterns.substr(0, patterns.find(' '));
      if (fits_pattern(name.substr(colon + 1), pattern)) return true;
      patterns.remove_prefix(std::min(patterns.size(), pattern.size() + 1));
    }
  }
  return false;
}

}  // namespace tensorkeep::state
