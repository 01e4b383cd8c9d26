cmake_minimum_required(VERSION 3.20)
project(relaunch VERSION 0.2.0 LANGUAGES C
  DESCRIPTION "One current stream for the process, and graphs that replay a function's launches")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" rln_is_top_level)

option(RLN_INSTALL "Add the library to the installation" ${rln_is_top_level})
option(RLN_BUILD_PYTHON "Build the Python package" OFF)
option(RLN_BUILD_TESTS "Build the tests and the CUDA stand-in" OFF)
option(RLN_WERROR "Treat warnings as errors" OFF)
set(RLN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND rln_is_top_level)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(rln_is_top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
if(RLN_SANITIZE)
  add_compile_options(-fsanitize=${RLN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${RLN_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)

# For all C code that may include the library's internal headers.
function(rln_configure target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wshadow -fno-plt $<$<BOOL:${RLN_WERROR}>:-Werror>)
  target_include_directories(${target} PRIVATE
    "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
endfunction()

file(GLOB_RECURSE rln_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER rln_sources EXCLUDE REGEX "/opencl/layer/[^/]*$") # a library of its own
add_library(relaunch_objects OBJECT ${rln_sources})
rln_configure(relaunch_objects)
target_compile_options(relaunch_objects PRIVATE -fno-semantic-interposition)

# No hit and no eager launch spends its time in these files, so they are compiled for size.
set(rln_cold_sources
  backends/cuda/conditional backends/cuda/describe backends/cuda/inspect backends/cuda/topology
  backends/cuda/update backends/opencl/driver backends/opencl/loaders backends/opencl/observer
  backends/opencl/recording
  base/dtype base/error base/tvm_library
  cache/allocations cache/cache cache/changes cache/check cache/dot cache/eager cache/explain
  cache/reasons cache/record cache/update
  call/bind call/buffers call/describe
  ffi/errors ffi/library ffi/module ffi/prototype ffi/registry
  graph/capture graph/control graph/forks graph/join graph/own_streams graph/retire
  graph/streams graph/update
  tvm/install tvm/libraries tvm/machines tvm/result
  watch/trace watch/uses watch/verdict)
list(TRANSFORM rln_cold_sources REPLACE "(.+)" "src/\\1.c")
set_source_files_properties(${rln_cold_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-Os>")

add_library(relaunch SHARED $<TARGET_OBJECTS:relaunch_objects>)
add_library(relaunch_static STATIC $<TARGET_OBJECTS:relaunch_objects>)
add_library(relaunch::relaunch ALIAS relaunch)
add_library(relaunch::static ALIAS relaunch_static)
foreach(target IN ITEMS relaunch relaunch_static)
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(relaunch PROPERTIES
  SOVERSION 0 LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")
set_target_properties(relaunch_static PROPERTIES OUTPUT_NAME relaunch EXPORT_NAME static)
# Never unloaded: threads keep destructors, and objects keep deleters, that point into it.
target_link_options(relaunch PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
  LINKER:-z,nodelete LINKER:-Bsymbolic-functions)

# A wheel has a layout of its own: see python/CMakeLists.txt.
if(RLN_INSTALL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()

add_subdirectory(src/backends/opencl/layer)
if(RLN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(RLN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT RLN_SANITIZE)
    add_subdirectory(bench)
  endif()
endif()
