# The CUDA back end. cuda_test runs on the stand-in. cuda_any_driver_test, which gpu-check runs, has
# the tests that need none of its controls, and uses the libcuda.so.1 that the loader finds.
set(for_any_driver fixture.c abi_test.cc capture_test.c check_test.c process_test.c results_test.c
  clusters_test.c conditional_test.c cxx_update_test.cc update_test.c)
rln_test_program(cuda_test ${for_any_driver} cost_test.c devices_test.c failure_test.c)
rln_test_program(cuda_any_driver_test ${for_any_driver})
foreach(target IN ITEMS cuda_test cuda_any_driver_test)
  target_link_libraries(${target} PRIVATE standin_cuda)
  target_link_options(${target} PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
endforeach()
target_compile_definitions(cuda_any_driver_test PRIVATE ANY_DRIVER)
target_compile_options(cuda_any_driver_test PRIVATE
  $<$<COMPILE_LANGUAGE:C>:-Werror=implicit-function-declaration>)
set_target_properties(cuda_any_driver_test PROPERTIES SKIP_BUILD_RPATH ON)
add_test(NAME cuda COMMAND cuda_test)

# Linked to no driver. It redirects dlopen, so that a real one on the machine changes nothing.
rln_test_program(cuda_loading_test loading_test.c)
target_compile_definitions(cuda_loading_test PRIVATE STANDIN="$<TARGET_SONAME_FILE:standin_cuda>")
target_link_options(cuda_loading_test PRIVATE LINKER:--wrap=dlopen)
add_dependencies(cuda_loading_test standin_cuda)
add_test(NAME cuda_loading COMMAND cuda_loading_test)

# A profiler written against NVIDIA's own NVTX headers.
if(EXISTS "${RLN_CUDA_INCLUDE_DIR}/nvtx3/nvToolsExt.h")
  add_library(cuda_test_profiler MODULE profiler.c)
  rln_configure(cuda_test_profiler)
  target_include_directories(cuda_test_profiler SYSTEM PRIVATE "${RLN_CUDA_INCLUDE_DIR}")
  target_sources(cuda_test PRIVATE profiler_test.c)
  target_compile_definitions(cuda_test PRIVATE PROFILER="$<TARGET_FILE:cuda_test_profiler>")
  add_dependencies(cuda_test cuda_test_profiler)
else()
  add_test(NAME cuda_profiler_needs_nvidia_nvtx COMMAND "${CMAKE_COMMAND}" -E false)
endif()

# For `make gpu-check`, when it runs on the stand-in.
standin_add_twins(gpu_check_twins "${PROJECT_SOURCE_DIR}/tests/gpu/twins.cc")

# The example, as nvcc compiles it. The middle of its string is at 0.216 in the exact solution.
if(RLN_NVCC)
  set(example "${PROJECT_SOURCE_DIR}/examples/cuda")
  add_custom_command(
    OUTPUT example.o
    COMMAND "${RLN_NVCC}" -gencode arch=compute_80,code=compute_80 -Xcompiler -fPIC
            -I "${PROJECT_SOURCE_DIR}/include" -c "${example}/main.cu" -o example.o
    DEPENDS "${example}/main.cu" "${example}/kernels.cu"
    VERBATIM)
  standin_add_twins(cuda_example_twins example_twins.cc)
  target_include_directories(cuda_example_twins PRIVATE "${PROJECT_SOURCE_DIR}/examples")
  add_executable(cuda_example "${CMAKE_CURRENT_BINARY_DIR}/example.o")
  set_target_properties(cuda_example PROPERTIES LINKER_LANGUAGE CXX)
  target_link_options(cuda_example PRIVATE LINKER:--no-as-needed)
  target_link_libraries(cuda_example PRIVATE relaunch cuda_example_twins standin_cudart)
  add_test(NAME cuda_example COMMAND cuda_example)
  add_test(NAME cuda_example_checked COMMAND cuda_example)
  set_tests_properties(cuda_example_checked PROPERTIES ENVIRONMENT RELAUNCH_CHECK=5)
  set_tests_properties(cuda_example cuda_example_checked PROPERTIES
    PASS_REGULAR_EXPRESSION "at 0.2[12] either way; 40 calls, 2 captures, 36 replays"
    FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")
else()
  add_test(NAME cuda_example_needs_nvcc COMMAND "${CMAKE_COMMAND}" -E false)
endif()
