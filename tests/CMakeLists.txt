enable_language(CXX)
add_subdirectory(support/standin)

add_library(test_harness OBJECT c/harness.c)
rln_configure(test_harness)

# A test program of the given sources. It links the static library, so it can see internals.
function(rln_test_program target)
  add_executable(${target} ${ARGN} $<TARGET_OBJECTS:test_harness>)
  rln_configure(${target})
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/tests/c")
  target_link_libraries(${target} PRIVATE relaunch_static Threads::Threads ${CMAKE_DL_LIBS} m)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS c/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()

standin_add_twins(cg_twins python/cg_twins.cc)
