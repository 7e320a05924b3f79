add_library(sharding
  axes.cpp
  bands.cpp
  layouts.cpp
  memory_plan.cpp
  pass.cpp
  passes.cpp
  split_schedule.cpp
  steps.cpp
  strips.cpp
  windows.cpp
)
target_link_libraries(sharding PUBLIC backends)
