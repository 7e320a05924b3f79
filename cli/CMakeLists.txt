find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)

add_library(cli
  estimate.cpp
  infer.cpp
  input_folder.cpp
  inspect.cpp
  job_report.cpp
  job_results.cpp
  jobs.cpp
  local_endpoint.cpp
  operators.cpp
  option_sources.cpp
  plan_report.cpp
  profile.cpp
  progress_bar.cpp
  remote.cpp
  remote_call.cpp
  result_file.cpp
  result_store.cpp
  run_job.cpp
  selftest.cpp
  serve.cpp
  serve_options.cpp
  table.cpp
)
target_link_libraries(cli PUBLIC server CLI11::CLI11 PRIVATE nlohmann_json::nlohmann_json PkgConfig::archive)

add_executable(convserve main.cpp)
target_link_libraries(convserve PRIVATE cli)
