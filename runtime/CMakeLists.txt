add_library(runtime
  devices.cpp
  gpus.cpp
  plan.cpp
  plan_cache.cpp
  run.cpp
  selftest.cpp
  slow_layers.cpp
  split_plan.cpp
  split_run.cpp
  statistic.cpp
  tiled_kernel.cpp
  watchdog.cpp
  whole_plan.cpp
  whole_run.cpp
)
target_link_libraries(runtime PUBLIC io sharding)
