#include "stores/s3/s3_store.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "stores/aws/xml.hpp"
#include "stores/http/remote_source.hpp"
#include "stores/s3/aws_bucket.hpp"
#include "stores/s3/google_bucket.hpp"
#include "stores/s3/upload.hpp"

namespace tensorkeep::remote {
namespace {

std::shared_ptr<const Bucket> bucket_of(const std::string& url) {
  if (Url(url).scheme == "gs") return std::make_shared<GoogleBucket>(url);
  return std::make_shared<AwsBucket>(url);
}

class S3Folder final : public Folder {
 public:
  explicit S3Folder(std::string url) : url_(std::move(url)), bucket_(bucket_of(url_)) {}

  std::string path_of(std::string_view name) const override { return url_ + std::string(name); }

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    const std::string url = path_of(normal_name(name));
    return std::make_shared<RemoteSource>(bucket_, Bucket::target_of(url), url);
  }

  Listing list_checked(std::string_view inner) const override {
    std::string prefix = std::string(Url(url_).path.substr(1)) + normal_name(inner);
    if (!prefix.empty() && !prefix.ends_with('/')) prefix += '/';
    Listing listing;
    std::set<std::string> pages;
    for (std::string page; pages.insert(page).second;) {
      const std::string target =
          fmt::format("/?{}delimiter=%2F&encoding-type=url&list-type=2&prefix={}", page,
                      percent_encoded(prefix));
      const Xml xml(bucket_->send(target).body);
      const pugi::xml_node result = xml.root("ListBucketResult");
      if (!result)
        fail(ErrorCode::unavailable, "the server's reply is no listing of S3. Check the endpoint");
      add_entries(result, prefix, listing);
      if (xml.text("IsTruncated") != "true") return listing;
      page = "continuation-token=" + percent_encoded(xml.text("NextContinuationToken")) + "&";
    }
    fail(ErrorCode::unavailable, "the server's listing runs in a circle. Check the endpoint");
  }

  static void add_entries(const pugi::xml_node& result, const std::string& prefix,
                          Listing& listing) {
    const bool is_encoded = std::string_view(result.child_value("EncodingType")) == "url";
    for (const bool is_folder : {false, true}) {
      for (const pugi::xml_node& entry :
           result.children(is_folder ? "CommonPrefixes" : "Contents")) {
        std::string key = entry.child_value(is_folder ? "Prefix" : "Key");
        if (is_encoded) {
          std::ranges::replace(key, '+', ' ');
          key = percent_decoded(key);
        }
        if (is_folder && key.ends_with('/')) key.pop_back();
        if (!key.starts_with(prefix) || !is_entry_name(key.substr(prefix.size()))) continue;
        listing.push_back({key.substr(prefix.size()),
                           parse_count(entry.child_value("Size")).value_or(0), is_folder});
      }
    }
  }

  std::string url_;
  std::shared_ptr<const Bucket> bucket_;
};

}  // namespace

std::shared_ptr<const Folder> S3Store::folder(const Location& location, bool /*read_ahead*/) const {
  return std::make_shared<S3Folder>(location.as_folder().text());
}

std::unique_ptr<Output> S3Store::create(const Location& file, const OutputOptions& options) const {
  return s3_output(bucket_of(file.text()), file.text(), options);
}

void S3Store::remove(const Location& file) const {
  with_file(file.text(), [&] {
    // To S3, deleting the empty key means deleting the bucket.
    refuse_folder(file);
    bucket_of(file.text())->send(Bucket::target_of(file.text()), {"DELETE"});
  });
}

}  // namespace tensorkeep::remote
