# The package `relaunch`. A build leaves it importable from <build>/python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

set(package "${PROJECT_BINARY_DIR}/python/relaunch")

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS extension/*.c)
Python_add_library(relaunch_python MODULE WITH_SOABI ${extension_sources})
rln_configure(relaunch_python)
target_include_directories(relaunch_python PRIVATE extension)
# The shared library, so that plug-ins in C and Rust see the same stream table.
target_link_libraries(relaunch_python PRIVATE relaunch Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(relaunch_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}" INSTALL_RPATH "$ORIGIN/lib")

if(SKBUILD)
  # scikit-build-core adds python/relaunch itself. A wheel cannot hold a symbolic link, so a linker
  # script answers to -lrelaunch.
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/librelaunch.so" "INPUT(librelaunch.so.0)\n")
  install(TARGETS relaunch_python LIBRARY DESTINATION relaunch COMPONENT python)
  install(TARGETS relaunch LIBRARY DESTINATION relaunch/lib COMPONENT python NAMELINK_SKIP)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/librelaunch.so"
    DESTINATION relaunch/lib COMPONENT python)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/include" DESTINATION relaunch COMPONENT python)
else()
  # Links, so that an edit needs no build.
  file(GLOB modules CONFIGURE_DEPENDS relaunch/*)
  list(FILTER modules EXCLUDE REGEX "/__pycache__$")
  file(GLOB old_links "${package}/*.py" "${package}/*.pyi")
  file(REMOVE ${old_links} "${package}/py.typed")
  file(MAKE_DIRECTORY "${package}")
  foreach(source IN LISTS modules ITEMS "${PROJECT_SOURCE_DIR}/include")
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK "${source}" "${package}/${name}" SYMBOLIC)
  endforeach()
  # torch.compile finds its back ends in the metadata, which a wheel gets from pyproject.toml.
  file(STRINGS "${PROJECT_SOURCE_DIR}/pyproject.toml" backend REGEX "^relaunch = ")
  string(REPLACE "\"" "" backend "${backend}")
  file(WRITE "${package}.dist-info/entry_points.txt" "[torch_dynamo_backends]\n${backend}\n")
  file(WRITE "${package}.dist-info/METADATA"
    "Metadata-Version: 2.1\nName: relaunch\nVersion: ${PROJECT_VERSION}\n")
endif()
