#include "stores/s3/upload.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <sstream>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "stores/s3/s3.hpp"
#include "stores/s3/xml.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep::remote {
namespace {

// S3 wants at least 5 MiB in each part but the last.
constexpr std::uint64_t part_unit = 8 * mib;
constexpr std::uint64_t max_parts = 10'000;
constexpr std::uint64_t buffer_budget = 96 * mib;
constexpr unsigned parts_in_flight = 16;

/// The body of the request that completes an upload.
std::string list_of_parts(const std::vector<std::string>& tags) {
  pugi::xml_document document;
  pugi::xml_node list = document.append_child("CompleteMultipartUpload");
  for (std::size_t index = 0; index < tags.size(); ++index) {
    pugi::xml_node part = list.append_child("Part");
    part.append_child("PartNumber").text() = index + 1;
    part.append_child("ETag").text() = tags[index].c_str();
  }
  std::ostringstream text;
  list.print(text, "", pugi::format_raw);
  return text.str();
}

class Upload final : public Output {
 public:
  Upload(std::string url, const OutputOptions& options)
      : bucket_(url),
        url_(std::move(url)),
        target_(Bucket::target_of(url_)),
        in_order_(!options.whole_pages),
        is_new_(options.expects_new) {
    if (target_.empty() || target_.ends_with('/'))
      fail(ErrorCode::invalid_argument, "this is a folder. Name a file in it");
  }

  ~Upload() override {
    if (id_.empty()) return;
    // It may be an interruption that ends the upload.
    const InterruptionScope uninterrupted(nullptr);
    for (int attempt = 0; attempt < 3; ++attempt) {
      try {
        bucket_.send_once(target_ + "?uploadId=" + id_, {"DELETE"});
        return;
      } catch (const Transient&) {
        continue;
      } catch (...) {
        return;  // the fault that ended the upload matters more
      }
    }
  }

  WriteHints prepare(std::uint64_t size) override {
    size_ = size;
    part_bytes_ = std::max(part_unit, round_up(divide_up(size, max_parts), part_unit));
    tags_.resize(std::max<std::uint64_t>(1, divide_up(size, part_bytes_)));
    with_file(url_, [&] {
      id_ =
          percent_encoded(Xml(bucket_.send(target_ + "?uploads=", {"POST"}).body).text("UploadId"));
      if (id_.empty())
        fail(ErrorCode::unavailable, "the server started no upload. Check the endpoint");
    });
    return {.in_order = in_order_, .depth = parts_in_flight};
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const std::uint64_t index = offset / part_bytes_;
      const std::uint64_t count =
          std::min<std::uint64_t>(bytes.size(), part_bytes_ - offset % part_bytes_);
      Part& part = part_at(index);
      const std::span<std::byte> memory = part.memory.span;
      std::ranges::copy(bytes.first(count), memory.subspan(offset % part_bytes_).begin());
      if ((part.filled += count) == memory.size()) send_part(index, memory);
      offset += count;
      bytes = bytes.subspan(count);
    }
  }

  /// Each part was sent by the write that filled it, and an empty file has had no write.
  void prepare_commit() override {
    if (size_ == 0 && tags_.front().empty()) send_part(0, {});
  }

  void commit() override {
    prepare_commit();
    const std::string xml = list_of_parts(tags_);
    Request request{.method = "POST", .body = std::as_bytes(std::span(xml))};
    if (is_new_) request.headers = {"If-None-Match: *"};
    const auto complete = [&] {
      const std::string target = target_ + "?uploadId=" + id_;
      Reply reply;
      try {
        reply = bucket_.send_once(target, request);
      } catch (const Error& error) {
        // Some servers know no conditions.
        if (error.code() != ErrorCode::unsupported) throw;
        request.headers.clear();
        reply = bucket_.send_once(target, request);
      }
      // The status is sent before the work is done, so the body has the verdict.
      if (const Xml verdict(reply.body); !verdict.root("CompleteMultipartUploadResult"))
        throw Transient("S3 did not complete the upload " + quote(verdict.text("Code")));
    };
    with_file(url_, [&] { with_retries(complete); });
    id_.clear();
  }

 private:
  struct Part {
    Buffer memory;
    std::atomic<std::uint64_t> filled{0};
  };

  Part& part_at(std::uint64_t index) {
    std::unique_lock lock(mutex_);
    // Only sending makes room, so nothing waits unless a part is being sent.
    const auto has_room = [&] {
      return parts_.contains(index) || sending_ == 0 ||
             (parts_.size() + 1) * part_bytes_ <= buffer_budget;
    };
    while (!sent_.wait_for(lock, std::chrono::milliseconds(interruption_milliseconds), has_room)) {
      lock.unlock();
      InterruptionScope::poll();
      lock.lock();
    }
    Part& part = parts_[index];
    if (!part.memory.owner)
      part.memory = allocate(std::min(part_bytes_, size_ - index * part_bytes_));
    return part;
  }

  void send_part(std::uint64_t index, std::span<const std::byte> bytes) {
    ++sending_;
    std::string tag = with_file(url_, [&] {
      std::string given =
          bucket_
              .send(fmt::format("{}?partNumber={}&uploadId={}", target_, index + 1, id_),
                    {.method = "PUT", .body = bytes})
              .header("etag");
      if (given.empty())
        fail(ErrorCode::unavailable, "the server gave a part no ETag. Check the endpoint");
      return given;
    });
    const std::scoped_lock lock(mutex_);
    tags_[index] = std::move(tag);
    parts_.erase(index);
    --sending_;
    sent_.notify_all();
  }

  Bucket bucket_;
  std::string url_;
  std::string target_;
  bool in_order_;
  bool is_new_;
  std::uint64_t size_ = 0;
  std::uint64_t part_bytes_ = 0;
  /// Encoded for a query. Empty unless the upload is open.
  std::string id_;

  std::mutex mutex_;
  std::condition_variable sent_;
  std::map<std::uint64_t, Part> parts_;
  std::vector<std::string> tags_;
  std::atomic<unsigned> sending_{0};
};

}  // namespace

std::unique_ptr<Output> s3_output(const std::string& url, const OutputOptions& options) {
  return std::make_unique<Upload>(url, options);
}

}  // namespace tensorkeep::remote
