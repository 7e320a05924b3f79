add_library(runtime
  byte_store.cpp
  devices.cpp
  file_bytes.cpp
  plan.cpp
  plan_cache.cpp
  run.cpp
  selftest.cpp
  split_plan.cpp
  split_run.cpp
  spool.cpp
  statistic.cpp
  stored_tensor.cpp
  whole_plan.cpp
  whole_run.cpp
  whole_schedule.cpp
)
target_link_libraries(runtime PUBLIC sharding)
