#include "stores/s3/aws_bucket.hpp"

#include <map>
#include <mutex>

#include "core/base/fail.hpp"
#include "core/base/per_process.hpp"
#include "core/base/url.hpp"
#include "stores/aws/identity.hpp"
#include "stores/aws/key_cache.hpp"
#include "stores/aws/xml.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

constexpr std::size_t most_known_buckets = 1024;

template <class Facts>
struct KnownBuckets {
  static KnownBuckets& of_process() {
    static PerProcess<KnownBuckets> all;
    return all.get();
  }

  std::mutex mutex;
  std::map<std::string, Facts> by_name;
};

bool says_keys_are_stale(const std::string& code) {
  return code == "ExpiredToken" || code == "TokenRefreshRequired" || code == "InvalidToken" ||
         code == "InvalidAccessKeyId";
}

}  // namespace

AwsBucket::AwsBucket(const std::string& url)
    : Bucket(url),
      profile_(Profile::chosen()),
      endpoint_(profile_, "s3"),
      is_anonymous_(is_switched_on({"AWS_NO_SIGN_REQUEST"})),
      keys_(is_anonymous_ ? KeySource() : choose_key_source(profile_)) {}

template <class Use>
auto AwsBucket::with_facts(const Use& use) const {
  auto& known = KnownBuckets<Facts>::of_process();
  const std::scoped_lock lock(known.mutex);
  if (known.by_name.size() > most_known_buckets) known.by_name.clear();
  const std::string key = fmt::format("{}\n{}\n{}", endpoint_.custom, endpoint_.region, name());
  return use(known.by_name.try_emplace(key, Facts{endpoint_.region}).first->second);
}

std::string AwsBucket::region() const {
  return with_facts([](const Facts& facts) { return facts.region; });
}

bool AwsBucket::may_check_crcs() const {
  // People set this for servers that reject the newer checksums.
  const std::string wanted =
      profile_.setting("AWS_REQUEST_CHECKSUM_CALCULATION", "request_checksum_calculation");
  return lower_case(wanted) != "when_required" &&
         !with_facts([](const Facts& facts) { return facts.ignores_crcs; });
}

void AwsBucket::note_that_crcs_are_unchecked() const {
  with_facts([](Facts& facts) { facts.ignores_crcs = true; });
}

std::string AwsBucket::url_of(const std::string& target) const {
  std::string endpoint = endpoint_.url_in(region());
  const std::string style = profile_.settings["s3.addressing_style"];
  // A certificate covers no name with more dots.
  const bool fits_a_host =
      name().find_first_of("._") == std::string::npos && lower_case(name()) == name();
  if (endpoint_.custom.empty() ? !fits_a_host || style == "path" : style != "virtual")
    return in_path(endpoint, target);
  return endpoint.insert(endpoint.find("://") + 3, name() + ".") + target;
}

Credentials AwsBucket::credentials() const {
  Credentials current = is_anonymous_ ? Credentials() : current_keys(keys_).as_credentials();
  current.region = region();
  current.authorities = endpoint_.authorities;
  return current;
}

std::string AwsBucket::region_named_by(const Reply& reply, const Credentials& sent) const {
  constexpr const char* header = "x-amz-bucket-region";
  if (std::string named = reply.header(header); !named.empty()) return named;
  const Xml xml(reply.body);
  if (std::string named = xml.text("Region"); !named.empty()) return named;
  const bool is_opt_in = xml.text("Code") == "IllegalLocationConstraintException";
  if (!is_opt_in && reply.status != 301) return {};
  // Whatever its status, the reply about the bucket itself has the header.
  std::string named = exchange(url_of("/"), {"HEAD"}, sent).header(header);
  if (!named.empty() || !is_opt_in) return named;
  // "The eu-south-1 location constraint is incompatible for the region specific endpoint..."
  const std::vector<std::string> words = shell_words(xml.text("Message"));
  if (words.size() < 3 || words[2] != "location") return {};
  return words[1] == "unspecified" ? "us-east-1" : words[1];
}

bool AwsBucket::adapt_to(const Reply& reply, const Credentials& sent) const {
  const std::string named = region_named_by(reply, sent);
  if (is_region(named) && named != sent.region) {
    with_facts([&](Facts& facts) { facts.region = named; });
    return true;
  }
  // Another thread learnt the region between the choice of this request's host and its signing.
  if (reply.status == 301 && named == sent.region) return true;
  const bool needs_keys = sent.key_id.empty() && reply.status == 403;
  return !is_anonymous_ && (needs_keys || says_keys_are_stale(Xml(reply.body).text("Code"))) &&
         replace_refused_keys(keys_, sent);
}

std::string AwsBucket::advice_on_denial(const std::string& code, const Credentials& sent) const {
  if (is_anonymous_) return "Unset AWS_NO_SIGN_REQUEST, which makes requests anonymous";
  if (sent.key_id.empty()) {
    return fmt::format("No credentials were found in {}. Set up one of those",
                       places_searched(profile_, keys_));
  }
  if (code == "ExpiredToken") return fmt::format("Renew the session's token in {}", keys_.name);
  return fmt::format(
      "Check the credentials, which are from {}, and their permissions. Without s3:ListBucket, a "
      "missing key is denied too",
      keys_.name);
}

}  // namespace tensorkeep::remote
