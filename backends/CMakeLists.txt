find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)

add_library(backends
  arrange.cpp
  cpu/arg_extreme.cpp
  cpu/conv.cpp
  cpu/conv/choose_kernel.cpp
  cpu/conv/conv_geometry.cpp
  cpu/conv/depthwise.cpp
  cpu/conv/direct.cpp
  cpu/conv/fused_epilogue.cpp
  cpu/conv/igemm.cpp
  cpu/conv/packed_filters.cpp
  cpu/conv/sparse_igemm.cpp
  cpu/conv/winograd.cpp
  cpu/cpu_device.cpp
  cpu/elementwise.cpp
  cpu/gather.cpp
  cpu/grid_sample.cpp
  cpu/integer/axis_phase.cpp
  cpu/integer/byte_map.cpp
  cpu/integer/choose_layer.cpp
  cpu/integer/depthwise.cpp
  cpu/integer/direct.cpp
  cpu/integer/epilogue.cpp
  cpu/integer/layer.cpp
  cpu/integer/real_steps.cpp
  cpu/integer/short_sums.cpp
  cpu/integer/winograd.cpp
  cpu/layer.cpp
  cpu/loop_nest.cpp
  cpu/matmul.cpp
  cpu/onednn.cpp
  cpu/pieces.cpp
  cpu/recurrence.cpp
  cpu/remap.cpp
  cpu/rowwise.cpp
  cpu/simd/integer_microkernels.cpp
  cpu/simd/microkernels.cpp
  cpu/statistics.cpp
  cpu/stencil.cpp
  cpu/transposition.cpp
  cpu/typed_map.cpp
  cuda/card.cpp
  cuda/channels_first.cpp
  cuda/conv.cpp
  cuda/conv_engines.cpp
  cuda/cuda_device.cpp
  cuda/elementwise.cpp
  cuda/kernels.cpp
  cuda/load_library.cpp
  cuda/matmul.cpp
  cuda/movement.cpp
  cuda/peer_check.cpp
  cuda/pinned_pool.cpp
  cuda/recurrence.cpp
  cuda/reductions.cpp
  cuda/selection.cpp
  cuda/stencils.cpp
  cuda/walks.cpp
  device.cpp
  executors.cpp
  feeder.cpp
  host_stream.cpp
  memory.cpp
  reference/elementwise.cpp
  reference/filters.cpp
  reference/movement.cpp
  reference/recurrence.cpp
  reference/reductions.cpp
  reference/reference.cpp
  reference/selection.cpp
  team.cpp
  view_copies.cpp
  weight_store.cpp
)
target_link_libraries(backends
  PUBLIC graph
  PRIVATE DNNL::dnnl hwy::hwy TBB::tbb ${CMAKE_DL_LIBS}
)
# For an arena's leave_policy.
target_compile_definitions(backends PRIVATE TBB_PREVIEW_PARALLEL_PHASE=1)
# Lets the compiler vectorise selects such as PRelu's; results do not change.
target_compile_options(backends PRIVATE -fno-trapping-math -fopenmp-simd)

# Vectorised address arithmetic would take the ports that the multiplications need.
set_source_files_properties(cpu/simd/integer_microkernels.cpp cpu/simd/microkernels.cpp
  PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize
)

# ThreadSanitizer cannot see the locks inside oneTBB, so team.cpp tells it what they order.
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  set_source_files_properties(team.cpp PROPERTIES COMPILE_OPTIONS "-fno-sanitize=thread;-DCONVSERVE_TSAN")
endif()

add_subdirectory(cuda/nvidia)
