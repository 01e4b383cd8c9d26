/* What a hit costs, in calls that only the stand-in can count. */
#include "fixture.h"

static long driver_calls_of_a_hit(rln_cache *cache, axpy *work) {
  const long calls = standin_calls(NULL), allocated = allocations;
  EXPECT(run(cache, launch_axpy, work), RLN_RAN_REPLAY);
  EXPECT(allocations, allocated);
  return standin_calls(NULL) - calls;
}

TEST(a_hit_makes_at_most_four_driver_calls_and_allocates_nothing) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){0}, launch_axpy, &work);
  EXPECT(driver_calls_of_a_hit(cache, &work), 3);
  use_new_stream();
  EXPECT(driver_calls_of_a_hit(cache, &work), 4 + 1); /* it waits for the last stream, once */
  EXPECT(driver_calls_of_a_hit(cache, &work), 4);
  use_device(1);
  EXPECT(driver_calls_of_a_hit(cache, &work), 4 + 2); /* it switches device, and back */
  EXPECT(standin_calls("cuGraphLaunch"), 5);
  EXPECT(read_number(work.y), 6);
  rln_cache_destroy(cache);
}
