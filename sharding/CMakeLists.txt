add_library(sharding
  axes.cpp
  bands.cpp
  layouts.cpp
  memory_plan.cpp
  needless_copies.cpp
  pass.cpp
  passes.cpp
  row_buffers.cpp
  segments.cpp
  split_schedule.cpp
  steps.cpp
  strips.cpp
  tile_cost.cpp
  tiles.cpp
  whole_schedule.cpp
)
target_link_libraries(sharding PUBLIC backends)
