// An updating cache, through the C++ wrapper.
#include <array>
#include <vector>

#include "core/thrown_by.hpp"
#include "harness.h"
#include "relaunch/relaunch.hpp"

TEST(a_lambda_is_recorded_on_each_call_and_its_exception_has_no_effect) {
  using relaunch::Cache;
  using relaunch::check;
  const rln_device cuda{RLN_DEVICE_CUDA, 0};
  std::array<int32_t, 8> numbers{};
  void *data;
  rln_object *owner;
  check(rln_alloc(cuda, sizeof numbers, &data, &owner));
  check(rln_upload(cuda, nullptr, data, numbers.data(), sizeof numbers));
  Cache cache(Cache::Parameters().named("index"), Cache::Options().update());

  const auto store = [&](rln_stream stream, const rln_argument *arguments) {
    const auto index = static_cast<int32_t>(arguments[0].as.integer);
    check(rln_fill(cuda, stream, static_cast<int32_t *>(data) + index, &index, sizeof index, 1));
    if (index == 4) throw relaunch::Cancelled();
  };
  std::vector<uint32_t> ran;
  for (int64_t index = 1; index < 7; index++) {
    const auto call = [&] {
      ran.push_back(cache.call(cuda, {Cache::Argument::integer(index)}, store).how);
    };
    if (index == 4) {
      CONTAINS(thrown_by<relaunch::Cancelled>(call).what(), "cancelled");
    } else {
      call();
    }
  }
  CHECK((ran == std::vector<uint32_t>{RLN_RAN_WARM_UP, RLN_RAN_CAPTURE, RLN_RAN_UPDATE,
                                      RLN_RAN_UPDATE, RLN_RAN_UPDATE}));
  check(rln_download(cuda, nullptr, numbers.data(), data, sizeof numbers));
  CHECK((numbers == std::array<int32_t, 8>{0, 1, 2, 3, 0, 5, 6, 0}));
  rln_object_release(owner);
}
