# Not install(TARGETS): that pads the build tree's rpath with empty entries, which mean the working
# directory, and keeps the entry that conda's compiler adds. bundle.py sets the rpaths instead.
install(PROGRAMS $<TARGET_FILE:convserve> DESTINATION bin)
install(PROGRAMS $<TARGET_FILE:convserve_gdal> DESTINATION lib)
set(installed_binaries "bin/convserve lib/libconvserve_gdal.so")
if(TARGET convserve_cuda)
  install(PROGRAMS $<TARGET_FILE:convserve_cuda> DESTINATION lib)
  string(APPEND installed_binaries " lib/libconvserve_cuda.so")
endif()
install(FILES LICENSE DESTINATION share/doc/convserve)

install(CODE "
  execute_process(
    COMMAND \"${PROJECT_SOURCE_DIR}/.deps/toolchain/bin/python\"
            \"${PROJECT_SOURCE_DIR}/scripts/lib/bundle.py\"
            \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" ${installed_binaries}
    COMMAND_ERROR_IS_FATAL ANY
  )
")
