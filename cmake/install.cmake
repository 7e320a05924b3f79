# Not install(TARGETS): that pads the build tree's rpath with empty entries, which mean the working
# directory, and keeps the entry that conda's compiler adds. bundle.py sets the rpaths instead.
function(install_bundle component modules)
  install(PROGRAMS $<TARGET_FILE:convserve> DESTINATION bin COMPONENT ${component} ${ARGN})
  set(binaries bin/convserve)
  foreach(module ${modules})
    if(TARGET ${module})
      install(PROGRAMS $<TARGET_FILE:${module}> DESTINATION lib COMPONENT ${component} ${ARGN})
      string(APPEND binaries " lib/$<TARGET_FILE_NAME:${module}>")
    endif()
  endforeach()
  install(FILES LICENSE DESTINATION share/doc/convserve COMPONENT ${component} ${ARGN})
  install(CODE "
    execute_process(
      COMMAND \"${PROJECT_SOURCE_DIR}/.deps/toolchain/bin/python\"
              \"${PROJECT_SOURCE_DIR}/scripts/lib/bundle.py\"
              \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" ${binaries}
      COMMAND_ERROR_IS_FATAL ANY
    )
  " COMPONENT ${component} ${ARGN})
endfunction()

install_bundle(program "convserve_gdal;convserve_cuda")
install_bundle(wheel "convserve_gdal;convserve_cuda;convserve_python" EXCLUDE_FROM_ALL)
