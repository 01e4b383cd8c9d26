// relaunch.hpp: options, statistics, graph breaks and holds.
#include <memory>
#include <vector>

#include "harness.h"
#include "relaunch/relaunch.hpp"
#include "thrown_by.hpp"

namespace {

using relaunch::Cache;

constexpr rln_device kCpu{RLN_DEVICE_CPU, 0};

struct Copy {
  int from = 0, to = 0;
  rln_status operator()(rln_stream stream) { return rln_copy(kCpu, stream, &to, &from, sizeof to); }
};

relaunch::Object new_shape(int64_t size) {
  rln_object *shape = nullptr;
  OK(rln_shape_create(&size, 1, &shape));
  return relaunch::Object(shape);
}

}  // namespace

TEST(cxx_options_reach_the_cache) {
  Copy copy;
  Cache small(Cache::Options().max_graphs(1).name("small").word_names({"slot"}));
  for (const int slot : {1, 2, 3}) small.precapture(kCpu, {slot}, copy);
  EXPECT(small.stats().graphs, 1);
  CONTAINS(small.explain().c_str(), "small");
  CONTAINS(small.to_dot().c_str(), "digraph");

  Cache checked(Cache::Options().check(1));
  checked.precapture(kCpu, {}, copy);
  EXPECT(checked.run(kCpu, {}, copy), RLN_RAN_CHECK);

  Cache updating(Cache::Options().update());
  for (int i = 0; i < 3; i++) CHECK(updating.run(kCpu, {}, copy) != RLN_RAN_REPLAY);

  Cache tiny(Cache::Options().strict().max_bytes(1));
  EXPECT(thrown_by<relaunch::Error>([&] { tiny.precapture(kCpu, {}, copy); }).status(),
         RLN_NOT_REPLAYED);
  EXPECT(thrown_by<relaunch::Error>([] { Cache(Cache::Options().capture_mode(9)); }).status(),
         RLN_INVALID_ARGUMENT);
}

TEST(cxx_seals_counts_and_clears) {
  Cache cache;
  Copy copy;
  cache.precapture(kCpu, {1}, copy);
  cache.seal();
  for (int i = 0; i < 3; i++) EXPECT(cache.run(kCpu, {2}, copy), RLN_RAN_EAGERLY);
  EXPECT(cache.run(kCpu, {1}, copy), RLN_RAN_REPLAY);
  CHECK(cache.stats().sealed && cache.stats().replays == 1 && cache.stats().graphs == 1);
  cache.unseal();
  cache.clear();
  CHECK(!cache.stats().sealed && !cache.stats().graphs);
  cache.run(kCpu, {1}, copy);
  thrown_by<relaunch::Error>([&] { cache.run(kCpu, {1}, [&](rln_stream) { cache.clear(); }); });
}

TEST(a_cxx_break_runs_on_every_call_and_goes_with_its_graph) {
  Cache cache;
  Copy copy;
  const auto seen = std::make_shared<std::vector<int>>();
  for (copy.from = 1; copy.from <= 4; copy.from++) {
    cache.run(kCpu, {}, [&](rln_stream stream) {
      relaunch::check(copy(stream));
      relaunch::graph_break(kCpu, "note", [&copy, seen](rln_stream) { seen->push_back(copy.to); });
    });
  }
  CHECK(*seen == std::vector({1, 2, 3, 4}) && cache.stats().replays == 2);
  EXPECT(seen.use_count(), 2);
  cache.clear();
  EXPECT(seen.use_count(), 1);
}

TEST(the_exception_of_a_cxx_break_reaches_the_caller) {
  Cache cache;
  Copy copy;
  bool throws = false;
  const auto call = [&] {
    cache.run(kCpu, {}, [&](rln_stream stream) {
      relaunch::check(copy(stream));
      relaunch::graph_break(kCpu, "validate", [&throws](rln_stream) {
        if (throws) throw std::domain_error("diverged");
      });
    });
  };
  for (int round = 0; round < 8; round++) {
    throws = true;
    CONTAINS(thrown_by<std::domain_error>(call).what(), "diverged");
    throws = false;
    call(), call();
  }
  CHECK(cache.stats().replays > 0);
}

TEST(a_cxx_graph_holds_what_its_body_gives_it) {
  Cache cache;
  int to = 0;
  const auto source = std::make_shared<int>(7);
  const std::vector<rln_argument> arguments{Cache::Argument::integer(1)};
  const auto body = [&](rln_stream stream, const rln_argument *) {
    int *middle = relaunch::hold(std::vector<int>(1)).data();
    relaunch::check(rln_copy(kCpu, stream, middle, relaunch::hold(source).get(), sizeof to));
    relaunch::check(rln_copy(kCpu, stream, &to, middle, sizeof to));
    relaunch::set_result(new_shape(3));
  };
  cache.precapture_call(kCpu, arguments, body);
  *source = 8;
  const Cache::Outcome outcome = cache.call(kCpu, arguments, body);
  CHECK(outcome.how == RLN_RAN_REPLAY && outcome.result && to == 8 && source.use_count() == 2);
  cache.clear();
  EXPECT(source.use_count(), 1);
  thrown_by<relaunch::Error>([&] { relaunch::hold(source); });
  EXPECT(source.use_count(), 1);
}

TEST(a_cxx_allocation_is_made_once) {
  Cache cache;
  thrown_by<std::length_error>([&] {
    cache.allocation(kCpu, 0, []() -> relaunch::Object { throw std::length_error("too long"); });
  });
  const relaunch::Object first = cache.allocation(kCpu, 0, [] { return new_shape(1); });
  CHECK(cache.allocation(kCpu, 0, [] { return new_shape(2); }) == first);
  CHECK(cache.allocation(kCpu, 1, [] { return new_shape(2); }) != first);
}
