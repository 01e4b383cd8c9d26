// relaunch.hpp: typed calls, with copies, buckets and reasons.
#include <numeric>
#include <vector>

#include "harness.h"
#include "relaunch/relaunch.hpp"
#include "thrown_by.hpp"

namespace {

using relaunch::Cache;
using Argument = Cache::Argument;
using Floats = std::vector<float>;

constexpr rln_device kCpu{RLN_DEVICE_CPU, 0};
constexpr rln_dtype kFloat{RLN_DTYPE_FLOAT, 32, 1};

struct Vector {
  Floats values;
  int64_t size = static_cast<int64_t>(values.size());
  rln_tensor tensor{values.data(), kCpu, 1, kFloat, &size, nullptr, 0};
};

Floats read(const rln_tensor &tensor) {
  const auto *first = static_cast<const float *>(tensor.data);
  return {first, first + tensor.shape[0]};
}

// Sets each element of `to` to its element of `from`, plus the sum of `from`.
void launch_add_sum(rln_stream stream, const rln_tensor &from, const rln_tensor &to) {
  struct Launch {
    const float *from;
    float *to;
    int64_t size;
  };
  const Launch launch{static_cast<float *>(from.data), static_cast<float *>(to.data),
                      from.shape[0]};
  const auto kernel = [](void *args) {
    const auto &[x, y, size] = *static_cast<const Launch *>(args);
    const float sum = std::accumulate(x, x + size, 0.0F);
    for (int64_t i = 0; i < size; i++) y[i] = x[i] + sum;
  };
  relaunch::check(rln_launch_host(stream, kernel, &launch, sizeof launch));
}

void in_place(rln_stream stream, const rln_argument *arguments) {
  launch_add_sum(stream, *arguments[0].as.tensor, *arguments[0].as.tensor);
}

void into_result(rln_stream stream, const rln_argument *arguments) {
  const rln_tensor &x = *arguments[0].as.tensor;
  Cache::Outcome made{};
  rln_object *result = nullptr;
  OK(rln_tensor_empty(kCpu, kFloat, x.shape, 1, &result));
  made.result.reset(result);
  launch_add_sum(stream, x, made.tensor());
  OK(rln_capture_set_result(result));
}

template <class Number>
Cache::Parameters padded_with(Number fill) {
  return Cache::Parameters().padded("x", {{0, "batch"}}, fill).bucket("batch", {8, 4});
}

}  // namespace

TEST(cxx_scalars_reach_the_body_and_are_in_the_key) {
  Cache cache;
  Vector x{{1}};
  const auto step = [&](uint64_t word, int64_t integer, double real) {
    const auto body = [&](rln_stream stream, const rln_argument *given) {
      CHECK(given[0].as.tensor->data == x.values.data() && given[1].as.word == word);
      CHECK(given[2].as.integer == integer && given[3].as.real == real);
      in_place(stream, given);
    };
    return cache
        .call(kCpu,
              {Argument::tensor(x.tensor), Argument::word(word), Argument::integer(integer),
               Argument::real(real)},
              body)
        .how;
  };
  EXPECT(step(1, -2, 0.5), RLN_RAN_WARM_UP);
  EXPECT(step(1, -2, 0.5), RLN_RAN_CAPTURE);
  EXPECT(step(1, -2, 0.5), RLN_RAN_REPLAY);
  EXPECT(step(7, -2, 0.5), RLN_RAN_WARM_UP);
  EXPECT(step(1, 7, 0.5), RLN_RAN_WARM_UP);
  EXPECT(step(1, -2, 7), RLN_RAN_WARM_UP);
  EXPECT(x.values[0], 64);
}

TEST(cxx_new_tensors_replay_a_precapture_and_are_copied_back) {
  Cache cache(Cache::Parameters().named("n").copied("x"));
  const auto body = [](rln_stream stream, const rln_argument *given) {
    in_place(stream, given + 1);
  };
  Vector first{{1, 2}}, second{{10, 20}};
  EXPECT(
      cache.precapture_call(kCpu, {Argument::integer(1), Argument::tensor(first.tensor)}, body).how,
      RLN_RAN_CAPTURE);
  const auto outcome =
      cache.call(kCpu, {Argument::integer(1), Argument::tensor(second.tensor)}, body);
  CHECK(outcome.how == RLN_RAN_REPLAY && !outcome.reason && !outcome.result);
  CHECK((first.values == Floats{4, 5} && second.values == Floats{40, 50}));
  EXPECT(thrown_by<relaunch::Error>([&] { outcome.tensor(); }).status(), RLN_TYPE_MISMATCH);
}

TEST(cxx_a_read_only_tensor_is_not_copied_back) {
  Cache cache(Cache::Parameters().copied("x"));
  Vector x{{1}};
  const auto error = thrown_by<relaunch::Error>(
      [&] { cache.call(kCpu, {Argument::read_only(x.tensor)}, in_place); });
  CONTAINS(error.what(), "argument 'x', which is read-only");
  CHECK(x.values[0] == 1 && error.reason() == RLN_REASON_NONE);
}

TEST(cxx_each_type_of_fill_pads_a_tensor) {
  const auto expect_fill = [](const Cache::Parameters &parameters, float fill) {
    Cache cache(parameters);
    Vector x{{0, 0, 0}};
    const auto outcome = cache.call(kCpu, {Argument::read_only(x.tensor)}, into_result);
    CHECK((read(outcome.tensor()) == Floats{fill, fill, fill, 2 * fill}));
  };
  expect_fill(padded_with(-3), -3);
  expect_fill(padded_with(0.5), 0.5);
  expect_fill(padded_with(true), 1);
}

TEST(cxx_sizes_share_a_graph_and_results_are_trimmed) {
  Cache cache(padded_with(100).trim({{0, "batch"}}));
  int replays = 0;
  for (const int size : {3, 1, 2, 4, 5, 8, 6, 3}) {
    Vector x{Floats(size, 1)};
    const auto outcome = cache.call(kCpu, {Argument::read_only(x.tensor)}, into_result);
    const int padding = (size <= 4 ? 4 : 8) - size;
    CHECK(read(outcome.tensor()) == Floats(size, static_cast<float>(1 + size + 100 * padding)));
    EXPECT(cache.bucket_for("batch", size), size + padding);
    replays += outcome.how == RLN_RAN_REPLAY;
  }
  EXPECT(replays, 4);
}

TEST(cxx_a_size_above_the_buckets_runs_eagerly_with_its_reason) {
  Cache cache(padded_with(100));
  CHECK(cache.refusals().empty());
  Vector x{Floats(9, 1)};
  for (int i = 0; i < 3; i++) {
    const auto outcome = cache.call(kCpu, {Argument::tensor(x.tensor)}, into_result);
    CHECK(outcome.how == RLN_RAN_EAGERLY && outcome.reason == RLN_REASON_ABOVE_BUCKETS);
    CHECK(read(outcome.tensor()) == Floats(9, 10) && outcome.notice.empty() == (i > 0));
  }
  const auto refusals = cache.refusals();
  EXPECT(refusals.size(), 1);
  CHECK(refusals[0].reason == RLN_REASON_ABOVE_BUCKETS && refusals[0].calls == 3);
  CONTAINS(refusals[0].text, "'batch' is above its largest bucket, 8");
  EXPECT(thrown_by<relaunch::Error>([&] { cache.bucket_for("batch", 9); }).status(),
         RLN_LIMIT_EXCEEDED);
}

TEST(cxx_a_strict_caches_error_has_the_reason) {
  Cache cache(padded_with(0), Cache::Options().strict());
  Vector x{Floats(9, 1)};
  const auto above =
      thrown_by<relaunch::Error>([&] { cache.call(kCpu, {Argument::tensor(x.tensor)}, in_place); });
  CHECK(above.status() == RLN_NOT_REPLAYED && above.reason() == RLN_REASON_ABOVE_BUCKETS);
  CHECK(x.values == Floats(9, 1));
  rln_cache_seal(cache.get());
  EXPECT(thrown_by<relaunch::Error>([&] { cache.run(kCpu, {1}, [](rln_stream) {}); }).reason(),
         RLN_REASON_SEALED);
}

TEST(cxx_an_exception_leaves_the_buffers_free_for_the_next_call) {
  Cache cache(Cache::Parameters().copied("x"));
  Vector x{{1}};
  const auto throws = [](rln_stream, const rln_argument *) { throw std::out_of_range("row 7"); };
  const auto step = [&](auto body) { return cache.call(kCpu, {Argument::tensor(x.tensor)}, body); };
  CONTAINS(thrown_by<std::out_of_range>([&] { step(throws); }).what(), "row 7");
  for (int i = 0; i < 2; i++) step(in_place);
  EXPECT(step(in_place).how, RLN_RAN_REPLAY);
  EXPECT(x.values[0], 8);
}

TEST(cxx_bad_parameters_throw_an_error_that_names_the_cause) {
  const auto error =
      thrown_by<relaunch::Error>([] { const Cache cache(padded_with(0).trim({{0, "rows"}})); });
  CONTAINS(error.what(), "there is no bucket 'rows'");
}

TEST(cxx_tensors_move_and_scalars_are_dynamic) {
  Cache cache(Cache::Parameters().dynamic<float>("t").moving("to").dynamic<int8_t>("level"));
  const auto store = [](rln_stream stream, const rln_argument *arguments) {
    return rln_copy(kCpu, stream, arguments[1].as.tensor->data, arguments[0].as.tensor->data, 4);
  };
  Floats slots(8);
  const auto step = [&](size_t slot, int level) {
    const rln_tensor to{&slots[slot], kCpu, 0, kFloat, nullptr, nullptr, 0};
    const double t = 0.5 * static_cast<double>(slot);
    cache.call(kCpu, {Argument::real(t), Argument::tensor(to), Argument::integer(level)}, store);
  };
  for (size_t slot = 0; slot < 7; slot++) step(slot, -128);
  CONTAINS(thrown_by<relaunch::Error>([&] { step(7, 128); }).what(), "out of range for int8");
  CHECK(slots == Floats({0, 0.5, 1, 1.5, 2, 2.5, 3, 0}));
  CHECK(cache.stats().graphs == 1 && cache.stats().replays == 4);
}
