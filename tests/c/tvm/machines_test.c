/* `vm` as an opaque pointer, which says nothing when its owner ends and another has its address. */
#include <cuda.h>
#include <pthread.h>

#include "heap.h"
#include "standin.h"
#include "tvm/fixture.h"
#include "tvm/machines.h"

typedef struct {
  int runs;
  rln_object *func;
} machine;

static void start(machine *self, rln_packed call) {
  self->runs = 0;
  OK(rln_function_create(&self->runs, call, NULL, &self->func));
}

static void run(machine *self, rln_value args) {
  OK(TRY_CALL(run_or_capture(), pointer(self), object(self->func), args, integer(0)));
}

static rln_value two_numbers(void) {
  make_current(0);
  return ARRAY(object(number_on(CUDA(0), 1)), object(number_on(CUDA(0), 0)));
}

TEST(each_vm_has_graphs_of_its_own_which_end_with_it) {
  const rln_value args = two_numbers();
  machine vms[2];
  for (int i = 0; i < 2; i++) start(&vms[i], copy_first_to_second);
  for (int i = 0; i < 6; i++) run(&vms[i % 2], args);
  CHECK(vms[0].runs == 2 && vms[1].runs == 2);
  OK(rln_stream_synchronize(CUDA(0), NULL));
  for (int i = 0; i < 2; i++) {
    EXPECT(standin_live("exec"), 2 - i);
    rln_object_release(vms[i].func);
    rlni_machines_collect();
  }
  EXPECT(standin_live("exec"), 0);
}

TEST(a_thousand_vms_at_one_address_share_nothing_and_leave_nothing) {
  const rln_value args = two_numbers();
  machine vm;
  long blocks = 0;
  for (int i = 0; i < 1000; i++) {
    start(&vm, copy_first_to_second);
    for (int call = 0; call < 3; call++) run(&vm, args);
    EXPECT(vm.runs, 2);
    OK(rln_stream_synchronize(CUDA(0), NULL));
    EXPECT(standin_live("exec"), 1);
    rln_object_release(vm.func);
    if (i == 10) blocks = heap_blocks();
  }
  EXPECT(heap_blocks(), blocks);
  rlni_machines_collect();
}

TEST(an_old_function_that_lives_on_does_not_keep_its_graph_for_the_next_vm) {
  const rln_value args = two_numbers();
  machine vm;
  for (int i = 0; i < 2; i++) {
    start(&vm, copy_first_to_second);
    kept(vm.func);
    run(&vm, args);
    EXPECT(vm.runs, 2);
  }
}

TEST(the_calls_of_a_living_vm_release_one_that_has_ended) {
  const rln_value args = two_numbers();
  machine living, ended;
  start(&living, copy_first_to_second);
  start(&ended, copy_first_to_second);
  run(&living, args);
  run(&ended, args);
  kept(living.func);
  rln_object_release(ended.func);
  for (int i = 0; i < 1024; i++) run(&living, args);
  EXPECT(standin_live("exec"), 1);
  EXPECT(living.runs, 2);
}

TEST(a_vm_whose_cpu_kernels_are_not_routed_runs_each_call_once) {
  rln_object *sum = floats(1);
  const rln_value args = ARRAY(object(number_on(CPU, 1)), object(sum));
  machine vm;
  start(&vm, add_first_to_second);
  kept(vm.func);
  for (int i = 0; i < 20; i++) run(&vm, args);
  EXPECT(vm.runs, 20);
  EXPECT(*data(sum), 20);
}

static machine *started(rln_packed call) {
  static machine vm;
  start(&vm, call);
  kept(vm.func);
  return &vm;
}

TEST(a_vms_hit_allocates_nothing_and_only_asks_for_the_context_before_its_launch) {
  machine *vm = started(copy_first_to_second);
  const rln_value args = two_numbers();
  run(vm, args);
  const long calls = standin_calls(NULL), requests = heap_requests();
  for (int i = 0; i < 10; i++) run(vm, args);
  EXPECT(standin_calls("cuGraphLaunch"), 10);
  EXPECT(standin_calls(NULL) - calls, 20);
  EXPECT(heap_requests(), requests);
}

TEST(a_vms_hit_tells_inputs_shapes_and_devices_apart) {
  machine *vm = started(copy_first_to_second);
  rln_object *inputs[4], *outputs[2];
  for (int i = 0; i < 4; i++) inputs[i] = number_on(CUDA(i / 2), 0);
  for (int i = 0; i < 2; i++) outputs[i] = number_on(CUDA(i), 0);
  for (int call = 1; call <= 300; call++) {
    const uint32_t which = random_below(4);
    make_current((int)random_below(2));
    set_number(inputs[which], (float)call);
    CALL(run_or_capture(), pointer(vm), object(vm->func),
         ARRAY(object(inputs[which]), object(outputs[which / 2])), integer(0),
         SHAPE(random_below(3)));
    EXPECT(number_in(outputs[which / 2]), call);
  }
  EXPECT(vm->runs, 2 * 4 * 3);
}

TEST(a_vms_hit_inside_a_foreign_capture_is_recorded_into_it) {
  machine *vm = started(copy_first_to_second);
  const rln_value args = two_numbers();
  rln_stream stream;
  OK(rln_stream_create(CUDA(0), &stream));
  OK(rln_stream_set_current(CUDA(0), stream, NULL));
  for (int i = 0; i < 2; i++) run(vm, args);
  CUgraph graph;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  run(vm, args);
  OK(cuStreamEndCapture(stream, &graph));
  EXPECT(vm->runs, 3);
  EXPECT(standin_calls("cuGraphLaunch"), 1);
}

TEST(a_vms_launch_that_fails_is_reported_and_the_next_call_works) {
  machine *vm = started(copy_first_to_second);
  const rln_value args = two_numbers();
  run(vm, args);
  standin_fail("cuGraphLaunch", 1, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(TRY_CALL(run_or_capture(), pointer(vm), object(vm->func), args, integer(0)) != RLN_OK);
  EXPECT(rln_last_driver_code(), CUDA_ERROR_OUT_OF_MEMORY);
  for (int i = 0; i < 2; i++) run(vm, args);
  EXPECT(standin_calls("cuGraphLaunch"), 2);
}

static int copy_and_hold(void *self, const rln_value *args, int32_t count, rln_value *result) {
  rln_value copy = {0};
  OK(return_a_copy(self, args, count, &copy));
  const rln_status status = copy_first_to_second(self, VALUES(copy, args[1]), result);
  rln_value_release(&copy);
  return status;
}

TEST(memory_that_only_a_vms_graph_holds_outlives_its_last_replay) {
  machine vm;
  rln_object *x = number_on(CUDA(0), 1), *y = number_on(CUDA(0), 0);
  make_current(0);
  start(&vm, copy_and_hold);
  run(&vm, ARRAY(object(x), object(y)));
  set_number(x, 2);
  const long marks = standin_calls("cuEventRecord");
  run(&vm, ARRAY(object(x), object(y)));
  EXPECT(standin_calls("cuEventRecord"), marks + 1);
  rln_object_release(vm.func);
  rlni_machines_collect();
  EXPECT(number_in(y), 2);
}

static void *make_and_drop_vms(void *args) {
  machine vm;
  make_current(0);
  for (int i = 0; i < 100; i++) {
    start(&vm, copy_first_to_second);
    for (int call = 0; call < 20; call++) run(&vm, *(const rln_value *)args);
    EXPECT(vm.runs, 2);
    rln_object_release(vm.func);
  }
  return NULL;
}

TEST(threads_make_run_and_drop_vms_at_once) {
  enum { THREADS = 4 };
  rln_value args[THREADS];
  pthread_t threads[THREADS];
  run_or_capture();
  for (int i = 0; i < THREADS; i++) args[i] = two_numbers();
  for (int i = 0; i < THREADS; i++) {
    OK(pthread_create(&threads[i], NULL, make_and_drop_vms, &args[i]));
  }
  for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
  OK(rln_stream_synchronize(CUDA(0), NULL));
  rlni_machines_collect();
  EXPECT(standin_live("exec"), 0);
}
