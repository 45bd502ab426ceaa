#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/tensor/run_tensor.hpp"
#include "formats/matlab/compressed.hpp"
#include "formats/matlab/elements.hpp"
#include "formats/matlab/versions.hpp"

namespace tensorkeep::matlab {
namespace {

/// Compressed arrays up to this size are read at opening. A file is written in order of dtype,
/// and a struct's few scalars are not worth inflating it again.
constexpr std::uint64_t small_bytes = 16 * kib;
constexpr std::uint64_t max_bytes_read_at_opening = 16 * mib;

/// The bytes of many tensors, end to end.
class JoinedTensor final : public RunTensor {
 public:
  JoinedTensor(std::uint64_t size, Parts parts)
      : RunTensor({DType::u8, {size}}), parts_(std::move(parts)) {
    for (const Tensor& part : parts_) starts_.push_back(starts_.back() + part.bytes());
  }

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    auto index =
        static_cast<std::size_t>(std::ranges::upper_bound(starts_, first) - starts_.begin()) - 1;
    for (; !out.empty(); first = starts_[++index]) {
      const std::uint64_t size = std::min<std::uint64_t>(out.size(), starts_[index + 1] - first);
      parts_[index].read_bytes(first - starts_[index], out.first(size));
      out = out.subspan(size);
    }
  }
  TensorInputs inputs() const override {
    return TensorInputs::of(parts_, TensorInputs::Use::whole);
  }

 private:
  Parts parts_;
  std::vector<std::uint64_t> starts_{0};
};

/// Reads from a tensor that is made only when all that share it are known.
class SharedTensor final : public RunTensor {
 public:
  using Whole = std::shared_ptr<std::optional<Tensor>>;

  SharedTensor(TensorType type, Whole whole, std::uint64_t offset)
      : RunTensor(std::move(type)), whole_(std::move(whole)), offset_(offset) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    whole_->value().read_bytes(offset_ + first * (dtype_bits(type().dtype) / 8), out);
  }
  TensorInputs inputs() const override {
    return *whole_ ? TensorInputs::part_of(**whole_) : TensorInputs();
  }

 private:
  Whole whole_;
  std::uint64_t offset_;
};

/// The arrays of one compressed variable. They are one item of the cache, so that one inflation
/// serves them all, and its memory is freed when all have been read.
class SharedInflation {
 public:
  bool empty() const { return arrays_.empty(); }

  /// They can be read after `finish`.
  Parts add(const Array& array) {
    Parts parts;
    for (std::size_t index = 0; index < array.type.part_count(); ++index) {
      parts.emplace_back(std::make_shared<SharedTensor>(array.type.part_type(), whole_, size_));
      size_ = checked_add(size_, parts.back().bytes());
    }
    arrays_.push_back(array);
    return parts;
  }

  void finish(std::function<SourcePtr()> inflate, std::endian order,
              std::shared_ptr<DecodeCache> cache) {
    auto decode = [inflate = std::move(inflate), order, size = size_, arrays = std::move(arrays_)] {
      const SourcePtr inflated = inflate();
      const auto sparse_cache = make_decode_cache();
      Parts all;
      for (const Array& array : arrays) {
        const Parts parts = read_parts(inflated, order, array, sparse_cache);
        all.insert(all.end(), parts.begin(), parts.end());
      }
      return Tensor(std::make_shared<JoinedTensor>(size, std::move(all)));
    };
    *whole_ = decoded_tensor({DType::u8, {size_}}, std::move(cache), std::move(decode));
  }

 private:
  SharedTensor::Whole whole_ = std::make_shared<std::optional<Tensor>>();
  std::vector<Array> arrays_;
  std::uint64_t size_ = 0;
};

class Version5Importer {
 public:
  Version5Importer(SourcePtr source, std::endian order, Collector& out)
      : source_(std::move(source)), order_(order), out_(out) {}

  void run() {
    for (Cursor cursor(source_, header_bytes); cursor.remaining() > 0;) {
      Cursor tag(source_, cursor.position());
      if (tag.read<std::uint32_t>(order_) == compressed_tag) {
        const Range stream = tag.skip(tag.read<std::uint32_t>(order_));
        add_compressed_at(stream);
        cursor.skip(tag_bytes + stream.size);
        continue;
      }
      for_each_array(cursor, order_, out_, [&](const Array& array) {
        add_array(out_, array.path, array.type,
                  [&] { return read_parts(source_, order_, array, out_.cache()); });
      });
    }
  }

 private:
  void add_compressed_at(Range stream) {
    try {
      add_compressed(std::make_shared<Compressed>(source_, stream, order_));
    } catch (const Error& error) {
      if (error.tensor() || error.code() != ErrorCode::corrupt) throw;
      fail(error.code(), "in the variable at offset {}, {}", with_commas(stream.offset - tag_bytes),
           error.cause());
    }
  }

  void add_compressed(const std::shared_ptr<const Compressed>& variable) {
    auto inflate = [variable, handover = handover_] {
      return handover->take_or_inflate(*variable);
    };
    SharedInflation shared;
    if (const auto array = as_large_array(*variable)) {
      add_array(out_, array->path, array->type, [&]() -> Parts {
        if (array->type.part_count() > 1) return shared.add(*array);
        return {decoded_tensor(array->type.part_type(), out_.cache(),
                               [inflate, order = order_, array = *array] {
                                 return read_parts(inflate(), order, array, nullptr).front();
                               })};
      });
    } else {
      count_inflated(variable->size());
      const SourcePtr inflated = inflate();
      add_inflated(inflated, shared);
      if (!shared.empty()) handover_->keep(variable, inflated);
    }
    if (!shared.empty()) shared.finish(std::move(inflate), order_, out_.cache());
  }

  /// Its header tells all, so it need not be inflated at opening.
  std::optional<Array> as_large_array(const Compressed& variable) const {
    if (variable.size() <= small_bytes) return std::nullopt;
    Cursor cursor(variable.start());
    const auto array = as_full_array(cursor, order_);
    const std::uint64_t count = array ? element_count(array->type.shape) : 0;
    return count > 0 && count < variable.size() ? array : std::nullopt;
  }

  void add_inflated(const SourcePtr& inflated, SharedInflation& shared) {
    Cursor cursor(inflated);
    for_each_array(cursor, order_, out_, [&](const Array& array) {
      add_array(out_, array.path, array.type, [&] {
        Parts parts = read_parts(inflated, order_, array, out_.cache());
        const std::uint64_t size = parts.size() * parts.front().bytes();
        if (size > std::min(small_bytes, max_bytes_read_at_opening - read_at_opening_))
          return shared.add(array);
        read_at_opening_ += size;
        for (Tensor& part : parts) part = in_memory(part);
        return parts;
      });
    });
  }

  /// The collector limits tensors, but not what is inflated in order to find them.
  void count_inflated(std::uint64_t size) {
    inflated_ += size;
    const std::uint64_t usual = expansion_allowance(source_->size());
    const std::uint64_t limit = std::max(usual, out_.options().max_bytes.value_or(0));
    if (inflated_ <= limit) return;
    fail(ErrorCode::limit_exceeded,
         "its variables inflate to more than {}, far more than the file's size. If you trust the "
         "file, raise the limit with --max-bytes, or --limit expansion=N",
         format_bytes(limit));
  }

  SourcePtr source_;
  std::endian order_;
  Collector& out_;
  std::shared_ptr<Handover> handover_ = std::make_shared<Handover>();
  std::uint64_t inflated_ = 0;
  std::uint64_t read_at_opening_ = 0;
};

}  // namespace

void import_version5(const SourcePtr& source, std::endian byte_order, Collector& out) {
  Version5Importer(source, byte_order, out).run();
}

}  // namespace tensorkeep::matlab
