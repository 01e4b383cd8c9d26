# The OpenCL loader layer. It needs no OpenCL to build, and the library looks for it beside itself.
add_library(relaunch_opencl_layer SHARED enqueues.c extensions.c handles.c layer.c objects.c)
rln_configure(relaunch_opencl_layer)
target_link_libraries(relaunch_opencl_layer PRIVATE ${CMAKE_DL_LIBS})
# Never unloaded: drivers keep callbacks that point into it.
target_link_options(relaunch_opencl_layer PRIVATE LINKER:-z,nodelete)
set_target_properties(relaunch_opencl_layer PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "$<TARGET_FILE_DIR:relaunch>")
add_dependencies(relaunch relaunch_opencl_layer)

if(RLN_INSTALL AND SKBUILD)
  install(TARGETS relaunch_opencl_layer LIBRARY DESTINATION relaunch/lib COMPONENT python)
elseif(RLN_INSTALL)
  install(TARGETS relaunch_opencl_layer LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
