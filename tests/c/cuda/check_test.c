/* What check mode says of CUDA graphs, and how they are drawn. */
#include <dlfcn.h>
#include <stdlib.h>

#include "fixture.h"

static const rln_cache_options CHECKED = {.check = 1};

static rln_status add_three_times(void *context, rln_stream stream) {
  axpy *work = context;
  for (int i = 0; i < 3; i++) OK(launch_axpy(&work[i], stream));
  return RLN_OK;
}

TEST(check_mode_names_the_launch_the_argument_and_both_values) {
  use_device(0);
  const axpy one = new_axpy();
  axpy work[] = {one, one, one};
  rln_cache *cache = captured(CHECKED, add_three_times, work);
  work[1].a = 2.5F;
  expect_mismatch(cache, add_three_times, work, "launch 2 (axpy), argument 1: was 1.0, now 2.5");
  EXPECT(read_number(one.y), 6 + 9);
  rln_cache_destroy(cache);
  cache = captured(CHECKED, add_three_times, work);
  work[2].x = new_number(3);
  expect_mismatch(cache, add_three_times, work, "launch 3 (axpy), argument 2: was 0x");
  work[0].blocks = 4;
  expect_mismatch(cache, add_three_times, work,
                  "launch 1 (axpy), grid size: was (1, 1, 1), now (4, 1, 1)");
  rln_cache_destroy(cache);
  expect_no_graphs();
}

static int extra_launches;
static unsigned char fill_value;
static size_t copied_bytes = 4;

static rln_status fill_copy_and_add(void *context, rln_stream stream) {
  axpy *work = context;
  OK(cuMemsetD8Async(work->y, fill_value, 4, stream));
  OK(cuMemcpyAsync(work->y, work->x, copied_bytes, stream));
  for (int i = 0; i < extra_launches; i++) OK(launch_axpy(work, stream));
  return RLN_OK;
}

TEST(check_mode_sees_the_drivers_fills_and_copies_and_new_launches) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured(CHECKED, fill_copy_and_add, &work);
  fill_value = 9;
  expect_mismatch(cache, fill_copy_and_add, &work, "launch 1 (fill), argument 2: was 0, now 9");
  copied_bytes = 2;
  expect_mismatch(cache, fill_copy_and_add, &work, "launch 2 (copy), argument 3: was 4, now 2");
  extra_launches = 1;
  expect_mismatch(cache, fill_copy_and_add, &work, "launch 3 (axpy) is new");
  rln_cache_destroy(cache);
}

static CUstream stray_stream;

static rln_status add_with_a_stray_launch(void *context, rln_stream stream) {
  rln_status status = launch_axpy(context, stream);
  if (!status) status = launch_axpy(context, stray_stream);
  return status ? status : launch_axpy(context, stream);
}

TEST(check_mode_finds_a_launch_on_either_default_stream_and_loses_no_work) {
  use_device(0);
  const CUstream strays[] = {NULL, CU_STREAM_PER_THREAD};
  for (int i = 0; i < 4; i++) {
    if (i == 2) use_new_stream();
    stray_stream = strays[i % 2];
    axpy work = new_axpy();
    rln_cache *cache = new_cache((rln_cache_options){.check = 100});
    for (int call = 0; call < 20; call++) run(cache, add_with_a_stray_launch, &work);
    EXPECT(read_number(work.y), 60);
    expect_explained(cache, "work on the default stream of cuda:0");
    rln_cache_destroy(cache);
    expect_no_graphs();
  }
}

/* As <<<>>> code does that never asks for its errors. */
static rln_status add_on_the_stray_stream(void *context, rln_stream stream) {
  (void)stream;
  launch_axpy(context, stray_stream);
  return RLN_OK;
}

TEST(check_mode_loses_no_work_when_every_launch_strays_and_none_is_tested) {
  use_device(0);
  const CUstream strays[] = {NULL, CU_STREAM_PER_THREAD};
  for (int i = 0; i < 4; i++) {
    stray_stream = strays[i % 2];
    axpy work = new_axpy();
    rln_cache *cache = new_cache(CHECKED);
    const rln_call call = {.struct_size = sizeof call, .device = CUDA0};
    for (int n = 0; n < 20; n++) {
      OK((i < 2 ? rln_cache_run : rln_cache_precapture)(cache, &call, add_on_the_stray_stream,
                                                        &work, NULL));
    }
    EXPECT(read_number(work.y), 20);
    expect_explained(cache, "work on the default stream of cuda:0");
    rln_cache_destroy(cache);
    expect_no_graphs();
  }
}

static CUstream side;
static CUevent event;
static bool forks = true;

static void do_nothing(void *unused) { (void)unused; }

static rln_status run_a_diamond(void *context, rln_stream stream) {
  axpy *work = context;
  CUstream branch = forks ? side : stream;
  OK(cuMemsetD8Async(work->y, 0, 4, stream));
  OK(cuEventRecord(event, stream));
  OK(cuStreamWaitEvent(branch, event, 0));
  OK(launch_axpy(work, branch));
  OK(cuLaunchHostFunc(stream, do_nothing, NULL));
  OK(cuEventRecord(event, branch));
  OK(cuStreamWaitEvent(stream, event, 0));
  return status_of(cuMemcpyAsync(work->x, work->y, 4, stream));
}

TEST(a_fork_is_drawn_as_a_diamond_and_check_mode_sees_it_go) {
  use_device(0);
  OK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  axpy work = new_axpy();
  rln_cache *cache = captured(CHECKED, run_a_diamond, &work);
  char *text;
  OK(rln_cache_to_dot(cache, &text));
  CONTAINS(text, "g1_0 [label=\"fill\"];\n    g1_1 [label=\"axpy\"];");
  CONTAINS(text,
           "g1_3 [label=\"copy\"];\n    g1_0 -> g1_1;\n    g1_0 -> g1_2;\n    g1_1 -> g1_3;\n"
           "    g1_2 -> g1_3;\n  }");
  free(text);
  forks = false;
  expect_mismatch(cache, run_a_diamond, &work, "wait for each other in another order");
  rln_cache_destroy(cache);
}

static rln_status splice_a_child_graph(void *context, rln_stream stream) {
  CUstreamCaptureStatus capturing;
  CUgraph parent, child;
  CUgraphNode node;
  OK(cuStreamGetCaptureInfo(stream, &capturing, NULL, &parent, NULL, NULL, NULL));
  if (!capturing) return launch_axpy(context, stream);
  OK(cuStreamBeginCapture(side, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(launch_axpy(context, side));
  OK(cuStreamEndCapture(side, &child));
  OK(cuGraphAddChildGraphNode(&node, parent, NULL, 0, child));
  OK(cuGraphDestroy(child));
  return status_of(cuStreamUpdateCaptureDependencies(stream, &node, NULL, 1, 0));
}

TEST(check_mode_looks_inside_a_child_graph) {
  use_device(0);
  side = use_new_stream();
  use_new_stream();
  axpy work = new_axpy();
  const rln_cache_options relaxed = {.check = 1, .capture_mode = RLN_CAPTURE_RELAXED};
  rln_cache *cache = captured(relaxed, splice_a_child_graph, &work);
  work.a = 3;
  expect_mismatch(cache, splice_a_child_graph, &work, "(axpy), argument 1: was 1.0, now 3.0");
  EXPECT(read_number(work.y), 8);
  rln_cache_destroy(cache);
}

static rln_status launch_a_template(void *context, rln_stream stream) {
  return status_of(cuLaunchKernel(context, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
}

TEST(a_cxx_kernel_is_named_as_in_its_source) {
  CHECK(dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL));
  use_device(0);
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module,
                      ".version 7.0\n.target sm_52\n.address_size 64\n"
                      ".visible .entry _ZN12_GLOBAL__N_15scaleIfEEvv() { ret; }\n"));
  OK(cuModuleGetFunction(&function, module, "_ZN12_GLOBAL__N_15scaleIfEEvv"));
  rln_cache *cache = captured(CHECKED, launch_a_template, function);
  char *text;
  OK(rln_cache_to_dot(cache, &text));
  CONTAINS(text, "[label=\"(anonymous namespace)::scale<float>\"]");
  free(text);
  rln_cache_destroy(cache);
}
