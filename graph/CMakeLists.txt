find_package(PkgConfig REQUIRED)
pkg_check_modules(glib REQUIRED IMPORTED_TARGET GLOBAL glib-2.0)

add_library(graph
  copy.cpp
  dtype.cpp
  error.cpp
  graph.cpp
  layout.cpp
  op.cpp
  ops/conv.cpp
  ops/elementwise.cpp
  ops/host.cpp
  ops/matmul.cpp
  ops/movement.cpp
  ops/pool.cpp
  ops/reduce.cpp
  ops/resize.cpp
  ops/rules.cpp
  ops/selection.cpp
  ops/source.cpp
  ops/suppression.cpp
  ops/views.cpp
  ops/window.cpp
  passes/any_size.cpp
  passes/baked_sizes.cpp
  passes/excerpt.cpp
  passes/expose_statistics.cpp
  passes/fold_batch_norm.cpp
  passes/fold_pads.cpp
  passes/fuse_activations.cpp
  passes/fuse_epilogues.cpp
  passes/narrow_pools.cpp
  passes/round_activations.cpp
  passes/size_trials.cpp
  passes/specialize.cpp
  passes/tail.cpp
  shape.cpp
  signature.cpp
  tensor.cpp
  text.cpp
  work.cpp
)
target_include_directories(graph PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(graph PRIVATE PkgConfig::glib)
# The CUDA back end's library holds part of it too.
set_target_properties(graph PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
