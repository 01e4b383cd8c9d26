// relaunch.hpp: lambdas as bodies, exceptions and scopes.
#include <atomic>
#include <string>

#include "harness.h"
#include "relaunch/relaunch.hpp"
#include "thrown_by.hpp"

namespace {

constexpr rln_device kCpu{RLN_DEVICE_CPU, 0};

void launch_increment(rln_stream stream, int *value) {
  const auto kernel = [](void *args) { ++**static_cast<int **>(args); };
  relaunch::check(rln_launch_host(stream, kernel, static_cast<void *>(&value), sizeof value));
}

}  // namespace

TEST(a_lambda_is_captured_and_replayed) {
  relaunch::Cache cache;
  int value = 0, host_runs = 0;
  const auto body = [&](rln_stream stream) {
    host_runs++;
    launch_increment(stream, &value);
  };
  EXPECT(cache.run(kCpu, {1, 2}, body), RLN_RAN_WARM_UP);
  EXPECT(cache.run(kCpu, {1, 2}, body), RLN_RAN_CAPTURE);
  EXPECT(cache.run(kCpu, {1, 2}, body), RLN_RAN_REPLAY);
  EXPECT(cache.precapture(kCpu, {3}, body), RLN_RAN_CAPTURE);
  EXPECT(cache.run(kCpu, {3}, body), RLN_RAN_REPLAY);
  CHECK(value == 5 && host_runs == 4);
}

TEST(a_key_tells_apart_numbers_of_every_kind) {
  relaunch::Cache cache;
  int value = 0;
  const auto body = [&](rln_stream stream) { launch_increment(stream, &value); };
  for (const double dt : {0.1, 0.2, -0.1}) {
    EXPECT(cache.run(kCpu, {dt}, body), RLN_RAN_WARM_UP);
    EXPECT(cache.run(kCpu, {static_cast<float>(dt), 1}, body), RLN_RAN_WARM_UP);
    const std::atomic<double> shared{dt};
    EXPECT(cache.precapture(kCpu, {shared}, body), RLN_RAN_CAPTURE);
  }
  // An integer is the same word however it is given.
  enum { kSeven = 7 };
  const int negative = -1;
  const std::atomic<int> seven{7};
  const std::initializer_list<uint64_t> words = {UINT64_MAX, 7};
  EXPECT(cache.precapture(kCpu, {negative, kSeven}, body), RLN_RAN_CAPTURE);
  EXPECT(cache.run(kCpu, {negative, seven}, body), RLN_RAN_REPLAY);
  EXPECT(cache.run(kCpu, words, body), RLN_RAN_REPLAY);
  EXPECT(cache.run(kCpu, std::vector<uint64_t>(words), body), RLN_RAN_REPLAY);
}

TEST(an_exception_ends_the_capture_and_reaches_the_caller) {
  relaunch::Cache cache;
  int value = 0;
  for (uint64_t key = 0; key < 1000; key++) {
    cache.run(kCpu, {key}, [&](rln_stream stream) { launch_increment(stream, &value); });
    const auto body = [&](rln_stream stream) {
      const relaunch::StreamScope scope(kCpu, &value);
      launch_increment(stream, &value);
      if (key % 2) throw std::out_of_range("row 7");
      throw 42;  // NOLINT(bugprone-std-exception-baseclass)
    };
    const auto call = [&] { cache.run(kCpu, {key}, body); };
    if (key % 2) {
      CONTAINS(thrown_by<std::out_of_range>(call).what(), "row 7");
    } else {
      EXPECT(thrown_by<int>(call), 42);
    }
    int32_t capturing = 1;
    OK(rln_stream_is_capturing(kCpu, nullptr, &capturing));
    CHECK(!capturing && !rln_stream_current(kCpu));
  }
  rln_stats stats{};
  stats.struct_size = sizeof stats;
  OK(rln_cache_stats(cache.get(), &stats));
  CHECK(value == 2000 && stats.failures == 1000 && !stats.graphs);
}

TEST(a_cancelled_lambda_is_not_run_again) {
  relaunch::Cache cache;
  int runs = 0, value = 0;
  const auto body = [&](rln_stream stream) {
    if (++runs == 2) throw relaunch::Cancelled();
    launch_increment(stream, &value);
  };
  thrown_by<relaunch::Cancelled>([&] { cache.precapture(kCpu, {1}, body); });
  EXPECT(runs, 2);
  EXPECT(cache.run(kCpu, {1}, body), RLN_RAN_CAPTURE);
}

TEST(a_status_becomes_an_exception) {
  relaunch::Cache cache;
  const auto own =
      thrown_by<relaunch::Error>([&] { cache.run(kCpu, {}, [](rln_stream) { return -4; }); });
  EXPECT(own.status(), -4);
  const auto bad =
      thrown_by<relaunch::Error>([] { const relaunch::StreamScope scope({2, -1}, nullptr); });
  CHECK(bad.status() == RLN_INVALID_ARGUMENT && !bad.driver_code());
  CONTAINS(bad.what(), "device id -1");
}
