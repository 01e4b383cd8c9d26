// Loops and branches in C++.
#include <stdexcept>

#include "harness.h"
#include "relaunch/relaunch.hpp"

namespace {

constexpr rln_device kCpu{RLN_DEVICE_CPU, 0};

rln_tensor flag_at(int32_t &value) {
  return {&value, kCpu, 0, {RLN_DTYPE_INT, 32, 1}, nullptr, nullptr, 0};
}

auto adding(int32_t amount, int32_t &total) {
  struct Addition {
    int32_t *total;
    int64_t amount;
  };
  return [addition = Addition{&total, amount}](rln_stream stream) {
    const auto add = [](void *args) {
      const Addition &self = *static_cast<Addition *>(args);
      *self.total += static_cast<int32_t>(self.amount);
    };
    return rln_launch_host(stream, add, &addition, sizeof addition);
  };
}

}  // namespace

TEST(cxx_each_replay_loops_and_branches_by_its_own_flags) {
  relaunch::Cache cache;
  int32_t left = 0, total = 0;
  const rln_tensor flag = flag_at(left);
  const auto iterate = [&](rln_stream stream) {
    relaunch::check(adding(-1, left)(stream));
    relaunch::cond(flag, adding(1, total), adding(100, total));
    relaunch::cond(flag, adding(10, total));
  };
  const int32_t cases[][2] = {{0, 0}, {0, 0}, {3, 122}, {9, 44}, {1, 100}};
  for (const auto &[times, added] : cases) {
    left = times, total = 0;
    cache.run(kCpu, {0}, [&](rln_stream) { relaunch::while_loop(flag, iterate, 4); });
    EXPECT(total, added);
  }
  EXPECT(cache.stats().replays, 3);
}

TEST(cxx_only_a_body_that_is_reached_throws) {
  relaunch::Cache cache;
  int32_t value = 1, total = 0;
  const auto throws = [](rln_stream) { throw std::range_error("no"); };
  const auto body = [&](rln_stream) { relaunch::cond(flag_at(value), adding(1, total), throws); };
  for (int i = 0; i < 3; i++) cache.run(kCpu, {0}, body);
  EXPECT(total, 3);
  int caught = 0;
  try {
    relaunch::while_loop(flag_at(value), throws);
  } catch (const std::range_error &) {
    caught++;
  }
  value = 0;
  try {
    cache.run(kCpu, {0}, body);
  } catch (const std::range_error &) {
    caught++;
  }
  EXPECT(caught, 2);
}
