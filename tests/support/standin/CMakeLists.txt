# The CUDA stand-in: see docs/standin.md. Nothing here is installed.
cmake_minimum_required(VERSION 3.20)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(standin C CXX)
  enable_testing()
endif()

set(RLN_CUDA_INCLUDE_DIR "" CACHE PATH "The folder that holds NVIDIA's cuda.h (13.0 or later)")
if(NOT EXISTS "${RLN_CUDA_INCLUDE_DIR}/cudaTypedefs.h")
  message(FATAL_ERROR "The stand-in needs RLN_CUDA_INCLUDE_DIR, the folder of NVIDIA's headers")
endif()
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)

set(standin_dir "${CMAKE_BINARY_DIR}/standin")

function(standin_configure target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 11
    C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${standin_dir}"
    RUNTIME_OUTPUT_DIRECTORY "${standin_dir}")
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  # POSIX, unlike ISO C, lets a void pointer hold a function's address.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-pedantic)
  target_include_directories(${target}
    PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
  target_include_directories(${target} SYSTEM PUBLIC "${RLN_CUDA_INCLUDE_DIR}")
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

# A library made of the sources in the folder `side` and the entry points generated for them.
function(standin_library target side name soversion)
  list(TRANSFORM ARGN PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/${side}/" OUTPUT_VARIABLE sources)
  set(entries "${CMAKE_CURRENT_BINARY_DIR}/${side}_entries")
  add_custom_command(
    OUTPUT "${entries}.c" "${entries}.h"
    COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/generate.py" ${side}
            --compiler "${CMAKE_C_COMPILER}" --include "${RLN_CUDA_INCLUDE_DIR}"
            --out "${CMAKE_CURRENT_BINARY_DIR}" ${sources}
    DEPENDS generate.py ${sources} "${RLN_CUDA_INCLUDE_DIR}/cuda.h"
    VERBATIM)
  set_source_files_properties("${entries}.c" PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
  add_library(${target} SHARED ${sources} "${entries}.c" "${entries}.h")
  standin_configure(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion})
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
endfunction()

standin_library(standin_cuda driver cuda 1
  addresses.c calls.c capture.c conditional.c context.c copy.c device.c event.c exec.c graph.c
  image.c inspect.c launch.c memory.c module.c node_params.c own_twins.c queue.c stream.c support.c
  trace.c update.c user_object.c work.c)

standin_library(standin_cudart runtime cudart 13 device.c graphs.c kernels.c memory.c runtime.c)
target_link_libraries(standin_cudart PRIVATE standin_cuda)
# Programs ask for each symbol under the version "libcudart.so.13".
target_link_options(standin_cudart PRIVATE LINKER:--default-symver)

foreach(name IN ITEMS conditional driver graph runtime update)
  add_executable(standin_${name}_test selftest/${name}_test.c)
  standin_configure(standin_${name}_test)
  target_link_libraries(standin_${name}_test PRIVATE standin_cuda)
  add_test(NAME standin_${name} COMMAND standin_${name}_test)
endforeach()
target_link_libraries(standin_runtime_test PRIVATE standin_cudart)

# Linked to no driver: it probes the one that the loader finds.
add_executable(standin_probe
  probe/captures.c probe/conditionals.c probe/main.c probe/others.c probe/scene.c
  probe/unsafe_calls.c probe/updates.c)
standin_configure(standin_probe)
set_target_properties(standin_probe PROPERTIES SKIP_BUILD_RPATH ON)
add_test(NAME standin_probe COMMAND standin_probe)
add_test(NAME standin_probe_coverage
  COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/probe/check_coverage.py"
          $<TARGET_FILE:standin_probe>)
# An older driver refuses a look-up that the stand-in assumes to succeed.
add_test(NAME standin_probe_disagreement COMMAND standin_probe proc-too-old)
set_tests_properties(standin_probe standin_probe_coverage PROPERTIES
  ENVIRONMENT "LD_LIBRARY_PATH=${standin_dir}")
set_tests_properties(standin_probe_disagreement PROPERTIES
  ENVIRONMENT "LD_LIBRARY_PATH=${standin_dir};STANDIN_DRIVER_VERSION=10020"
  PASS_REGULAR_EXPRESSION "observed: status=1 found=0 . DISAGREE")

# A shared library of host twins (see host_cuda.h), to link or preload. Its symbols are hidden,
# since nvcc gives its launch stubs the same names. Without fused multiply-adds, results do not
# depend on the host.
function(standin_add_twins target)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-unknown-pragmas -ffp-contract=off)
  target_link_libraries(${target} PRIVATE standin_cuda)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
endfunction()

enable_language(CXX)
standin_add_twins(standin_test_twins selftest/twins.cc)
set_target_properties(standin_test_twins PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${standin_dir}")

find_program(RLN_NVCC nvcc HINTS "${RLN_CUDA_INCLUDE_DIR}/../bin")
if(RLN_NVCC)
  # Each way of packing device code, since parameter sizes are read from it.
  set(nvcc_flags_cubin -gencode arch=compute_80,code=sm_80 --compress-mode=none)
  set(nvcc_flags_zstd -gencode arch=compute_100,code=sm_100 --compress-mode=size
      -Xfatbin -compress-all --default-stream per-thread)
  set(nvcc_flags_lz4 -gencode arch=compute_80,code=compute_80 --compress-mode=speed)
  foreach(packing IN ITEMS cubin zstd lz4)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/nvcc_test_${packing}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND "${RLN_NVCC}" ${nvcc_flags_${packing}} -Xcompiler -fPIC
              -I "${CMAKE_CURRENT_SOURCE_DIR}"
              -c "${CMAKE_CURRENT_SOURCE_DIR}/selftest/nvcc_test.cu" -o "${object}"
      DEPENDS selftest/nvcc_test.cu selftest/kernels.cu selftest/harness.h standin.h
      VERBATIM)
    add_executable(standin_nvcc_${packing}_test "${object}")
    set_target_properties(standin_nvcc_${packing}_test PROPERTIES
      LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY "${standin_dir}")
    target_link_options(standin_nvcc_${packing}_test PRIVATE LINKER:--no-as-needed)
    target_link_libraries(standin_nvcc_${packing}_test
      PRIVATE standin_test_twins standin_cudart standin_cuda)
    add_test(NAME standin_nvcc_${packing} COMMAND standin_nvcc_${packing}_test)
  endforeach()
else()
  message(STATUS "No nvcc: the stand-in's tests of <<<>>> programs are left out")
endif()
