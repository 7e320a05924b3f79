find_package(nlohmann_json CONFIG REQUIRED)

add_library(repository
  config/image_config_file.cpp
  config/model_config.cpp
  config/text_file.cpp
  config/text_proto.cpp
  datatypes.cpp
  detector.cpp
  model.cpp
  model_interface.cpp
  model_source.cpp
  postprocess_choice.cpp
  repository.cpp
  saved_shapes.cpp
  ultralytics.cpp
  version_folders.cpp
)
target_link_libraries(repository
  PUBLIC imaging model_loader runtime
  PRIVATE absl::strings config_proto nlohmann_json::nlohmann_json PkgConfig::glib
)
