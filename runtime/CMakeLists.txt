add_library(runtime
  devices.cpp
  memory_plan.cpp
  plan.cpp
  plan_cache.cpp
  run.cpp
  schedule.cpp
  selftest.cpp
)
target_link_libraries(runtime PUBLIC backends)
