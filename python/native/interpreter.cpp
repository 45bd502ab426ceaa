#include "interpreter.hpp"

#include <chrono>

#include "core/base/fail.hpp"
#include "core/base/marks.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep::python {

void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void check_signals_without_gil() {
  const HeldGil held;
  check_signals();
}

TransferOptions interruptible() {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL can cost a switch interval, so it is not done for every tile.
  static constexpr std::chrono::milliseconds period{40};
  return {.progress = [due = Clock::now() + period](std::uint64_t, std::uint64_t) mutable {
    if (Clock::now() < due) return;
    check_signals_without_gil();
    due = Clock::now() + period;
  }};
}

std::string_view text_of(nb::handle object, const char* role) {
  if (!nb::isinstance<nb::str>(object)) {
    throw nb::type_error(
        fmt::format("{} must be a str, and {} is not", role, abbreviate(nb::repr(object).c_str()))
            .c_str());
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

std::string path_text_of(nb::handle object) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), static_cast<void*>(&encoded)) == 0) {
    throw nb::python_error();
  }
  return nb::steal<nb::bytes>(encoded).c_str();
}

nb::object to_path_str(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeFSDefaultAndSize(text.data(), std::ssize(text));
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

DType dtype_named(nb::handle name) {
  const std::string_view text = text_of(name, "a dtype");
  const auto dtype = parse_dtype(text);
  if (!dtype) fail(ErrorCode::invalid_argument, "there is no dtype {}", quote(text));
  return *dtype;
}

nb::list to_list(std::span<const std::uint64_t> shape) {
  nb::list list;
  for (const std::uint64_t size : shape) list.append(size);
  return list;
}

nb::object to_python(const std::optional<Metadata>& metadata) {
  if (!metadata) return nb::none();
  nb::dict dict;
  for (const auto& [key, value] : *metadata) dict[to_str(key)] = to_str(value);
  return dict;
}

std::optional<Metadata> metadata_of(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  if (!nb::hasattr(object, "items")) {
    throw nb::type_error("metadata must be a dict of str to str, or None");
  }
  Metadata metadata;
  for (const nb::handle item : object.attr("items")()) {
    const std::string key(text_of(item[0], "a metadata key"));
    metadata[key] = text_of(item[1], fmt::format("the metadata value of {}", quote(key)).c_str());
  }
  return metadata;
}

nb::dict to_python(const std::vector<Skipped>& skipped) {
  nb::dict reasons;
  for (const Skipped& entry : skipped) {
    reasons[to_str(is_utf8(entry.name) ? entry.name : printable(entry.name))] =
        to_str(entry.reason);
  }
  return reasons;
}

nb::list to_printable_list(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_str(printable(text)));
  return list;
}

OpenOptions open_options_of(const nb::dict& given) {
  OpenOptions options{std::string(text_of(given["format"], "the format")),
                      nb::cast<bool>(given["skip_unsupported"])};
  options.read_ahead = nb::cast<bool>(given["read_ahead"]);
  options.dequantize = nb::cast<bool>(given["dequantize"]);
  options.variant = text_of(given["variant"], "the variant");
  if (nb::cast<bool>(given["verify"])) options.verify = Verify::always;
  if (!given["max_bytes"].is_none())
    options.max_bytes = parse_size(text_of(given["max_bytes"], "a size"));
  for (const nb::handle adapter : given["adapters"])
    options.adapters.push_back({path_text_of(adapter[0]), nb::cast<double>(adapter[1])});
  TextOptions& text = options.text;
  if (!given["separator"].is_none())
    text.separator = parse_mark(text_of(given["separator"], "the separator"));
  if (!given["decimal"].is_none())
    text.decimal = parse_mark(text_of(given["decimal"], "the decimal mark"));
  if (!given["header"].is_none()) text.header = nb::cast<bool>(given["header"]);
  if (!given["index"].is_none()) text.index = nb::cast<bool>(given["index"]);
  return options;
}

std::optional<DeviceStream> device_stream_of(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give streams as integers
  void* stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(object[2]));
  return DeviceStream{nb::cast<bool>(object[0]) ? DeviceKind::hip : DeviceKind::cuda,
                      nb::cast<int>(object[1]), stream};
}

}  // namespace tensorkeep::python
