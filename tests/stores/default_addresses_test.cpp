// The addresses of clouds and of metadata services, as strings. Nothing here sends a request.
#include "stores/aws/endpoints.hpp"
#include "stores/aws/machine_roles.hpp"
#include "stores/hub/address.hpp"
#include "stores/s3/aws_bucket.hpp"
#include "stores/s3/google_bucket.hpp"
#include "support/expect.hpp"
#include "support/variable.hpp"

namespace tensorkeep::test {
namespace {

struct AwsHost {
  const char* service;
  const char* region;
  bool wants_fips;
  bool wants_ipv6;
  const char* host;
};

// As botocore 1.45 resolves them.
constexpr AwsHost aws_hosts[] = {
    {"s3", "eu-south-1", false, false, "s3.eu-south-1.amazonaws.com"},
    {"s3", "eu-south-1", false, true, "s3.dualstack.eu-south-1.amazonaws.com"},
    {"s3", "eu-south-1", true, false, "s3-fips.eu-south-1.amazonaws.com"},
    {"s3", "eu-south-1", true, true, "s3-fips.dualstack.eu-south-1.amazonaws.com"},
    {"s3", "cn-north-1", false, false, "s3.cn-north-1.amazonaws.com.cn"},
    {"s3", "us-gov-west-1", false, false, "s3.us-gov-west-1.amazonaws.com"},
    {"s3", "us-gov-west-1", false, true, "s3.dualstack.us-gov-west-1.amazonaws.com"},
    {"s3", "us-gov-west-1", true, false, "s3-fips.us-gov-west-1.amazonaws.com"},
    {"s3", "us-gov-west-1", true, true, "s3-fips.dualstack.us-gov-west-1.amazonaws.com"},
    {"s3", "eusc-de-east-1", false, false, "s3.eusc-de-east-1.amazonaws.eu"},
    {"s3", "us-iso-east-1", false, false, "s3.us-iso-east-1.c2s.ic.gov"},
    {"s3", "us-isob-east-1", false, false, "s3.us-isob-east-1.sc2s.sgov.gov"},
    {"s3", "eu-isoe-west-1", false, false, "s3.eu-isoe-west-1.cloud.adc-e.uk"},
    {"s3", "us-isof-south-1", false, false, "s3.us-isof-south-1.csp.hci.ic.gov"},
    {"sts", "eu-south-1", false, false, "sts.eu-south-1.amazonaws.com"},
    {"sts", "eu-south-1", false, true, "sts.eu-south-1.api.aws"},
    {"sts", "eu-south-1", true, false, "sts-fips.eu-south-1.amazonaws.com"},
    {"sts", "eu-south-1", true, true, "sts-fips.eu-south-1.api.aws"},
    {"sts", "cn-north-1", false, false, "sts.cn-north-1.amazonaws.com.cn"},
    {"sts", "cn-north-1", false, true, "sts.cn-north-1.api.amazonwebservices.com.cn"},
    {"sts", "us-gov-west-1", false, false, "sts.us-gov-west-1.amazonaws.com"},
    {"sts", "us-gov-west-1", false, true, "sts.us-gov-west-1.api.aws"},
    {"sts", "us-gov-west-1", true, false, "sts.us-gov-west-1.amazonaws.com"},
    {"sts", "us-gov-west-1", true, true, "sts-fips.us-gov-west-1.api.aws"},
    {"sts", "eusc-de-east-1", false, false, "sts.eusc-de-east-1.amazonaws.eu"},
    {"sts", "eusc-de-east-1", false, true, "sts.eusc-de-east-1.api.amazonwebservices.eu"},
    {"sts", "us-iso-east-1", false, false, "sts.us-iso-east-1.c2s.ic.gov"},
    {"sts", "us-iso-east-1", false, true, "sts.us-iso-east-1.api.aws.ic.gov"},
    {"sts", "us-isob-east-1", false, false, "sts.us-isob-east-1.sc2s.sgov.gov"},
    {"sts", "us-isob-east-1", false, true, "sts.us-isob-east-1.api.aws.scloud"},
    {"sts", "eu-isoe-west-1", false, false, "sts.eu-isoe-west-1.cloud.adc-e.uk"},
    {"sts", "eu-isoe-west-1", false, true, "sts.eu-isoe-west-1.api.cloud-aws.adc-e.uk"},
    {"sts", "us-isof-south-1", false, false, "sts.us-isof-south-1.csp.hci.ic.gov"},
    {"sts", "us-isof-south-1", false, true, "sts.us-isof-south-1.api.aws.hci.ic.gov"},
};

TEST(DefaultAddresses, EachPartitionHasItsOwnHosts) {
  const ScopedVariable no_endpoint("AWS_ENDPOINT_URL", "");
  for (const AwsHost& row : aws_hosts) {
    const ScopedVariable fips("AWS_USE_FIPS_ENDPOINT", row.wants_fips ? "true" : "false");
    const ScopedVariable ipv6("AWS_USE_DUALSTACK_ENDPOINT", row.wants_ipv6 ? "True" : "");
    EXPECT_EQ(remote::Endpoint({}, row.service).url_in(row.region),
              std::string("https://") + row.host);
  }
}

TEST(DefaultAddresses, ABucketIsInTheHostWhereACertificateCoversIt) {
  const ScopedVariable ignored("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true");
  const ScopedVariable region("AWS_REGION", "eu-west-3");
  EXPECT_EQ(remote::AwsBucket("s3://b/k").url_of("/k"), "https://b.s3.eu-west-3.amazonaws.com/k");
  EXPECT_EQ(remote::AwsBucket("s3://a.b").url_of("/k"), "https://s3.eu-west-3.amazonaws.com/a.b/k");
  const ScopedVariable no_emulator("STORAGE_EMULATOR_HOST", "");
  EXPECT_EQ(remote::GoogleBucket("gs://b/k").url_of("/k"), "https://storage.googleapis.com/b/k");
}

TEST(DefaultAddresses, AnInstanceHasOneForEachKindOfIp) {
  const ScopedVariable no_endpoint("AWS_EC2_METADATA_SERVICE_ENDPOINT", "");
  EXPECT_EQ(remote::instance_metadata_url({}), "http://169.254.169.254");
  const ScopedVariable mode("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6");
  EXPECT_EQ(remote::instance_metadata_url({}), "http://[fd00:ec2::254]");
}

TEST(DefaultAddresses, AContainersTokenGoesInTheClearOnlyToItsAgent) {
  EXPECT_EQ(remote::container_role_url(), "");
  for (const char* url : {"http://169.254.170.23/v1", "http://[fd00:ec2::23]:80/v1", "http://[::1]",
                          "http://127.0.0.2:9/", "http://localhost/a", "https://a.invalid/"}) {
    const ScopedVariable full("AWS_CONTAINER_CREDENTIALS_FULL_URI", url);
    EXPECT_EQ(remote::container_role_url(), url);
  }
  for (const char* url : {"http://a.invalid/", "http://127.0.0.1.invalid/", "ftp://localhost/",
                          "http://localhost:80@a.invalid/", "localhost"}) {
    const ScopedVariable full("AWS_CONTAINER_CREDENTIALS_FULL_URI", url);
    EXPECT_ERROR(invalid_argument, remote::container_role_url()) << url;
  }
  for (const std::string path : {"/v2/credentials/1", "@a.invalid"}) {
    const ScopedVariable relative("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", path.c_str());
    EXPECT_EQ(remote::container_role_url(), "http://169.254.170.2/" + path.substr(path[0] == '/'));
  }
}

TEST(DefaultAddresses, ThePagesOfTheHubStandForWhatTheyShow) {
  const ScopedVariable no_endpoint("HF_ENDPOINT", "");
  EXPECT_EQ(remote::hub_endpoint(), "https://huggingface.co");
  const auto address = [](const std::string& url) {
    const auto page = remote::HubAddress::from_page(url);
    return page ? page->url() : "";
  };
  EXPECT_EQ(address("https://huggingface.co/o/n"), "hf://o/n@main/");
  EXPECT_EQ(address("https://hf.co/datasets/o/n/tree/refs/pr/1/a?x"),
            "hf://datasets/o/n@refs%2Fpr%2F1/a");
  EXPECT_EQ(address("https://hf.co/o/n/blob/v1/a%20b.bin"), "hf://o/n@v1/a b.bin");
  for (const char* url :
       {"https://hf.co/o/n/resolve/main/a.bin", "https://hf.co/gpt2/resolve/tree/a",
        "https://hf.co.invalid/o/n", "http://hf.co/o/n", "https://hf.co/o"})
    EXPECT_EQ(address(url), "") << url;
}

}  // namespace
}  // namespace tensorkeep::test
