find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

add_executable(convserve
  estimate.cpp
  infer.cpp
  inspect.cpp
  job_results.cpp
  jobs.cpp
  local_endpoint.cpp
  main.cpp
  npy.cpp
  operators.cpp
  option_sources.cpp
  plan_report.cpp
  profile.cpp
  progress_bar.cpp
  remote.cpp
  remote_call.cpp
  result_file.cpp
  selftest.cpp
  serve.cpp
  table.cpp
  units.cpp
)
target_link_libraries(convserve PRIVATE server CLI11::CLI11 nlohmann_json::nlohmann_json)
