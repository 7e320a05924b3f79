find_package(ZLIB REQUIRED)

add_library(io
  byte_budget.cpp
  byte_buffer.cpp
  file_bytes.cpp
  read_pacer.cpp
  spill_buffer.cpp
  spill_folder.cpp
  spool.cpp
  stored_tensor.cpp
  zlib_streams.cpp
)
target_link_libraries(io PUBLIC graph ZLIB::ZLIB)
