#include "cli/input_folder.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "imaging/image_file.h"

namespace convserve {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& file) {
  const std::string last = lower_case(file.extension().string());
  return last == ".gz" ? lower_case(file.stem().extension().string()) + last : last;
}

std::vector<fs::path> inputs_in_folder(const fs::path& folder) {
  static const std::set<std::string> extensions = {
      ".avif", ".bif", ".bmp", ".btf",  ".gif", ".heic", ".heif", ".j2k",
      ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".ndpi", ".nii",  ".nii.gz",
      ".npy",  ".png", ".scn", ".svs",  ".tif", ".tiff", ".webp"};
  std::vector<fs::path> files;
  std::set<fs::path> others;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    // Such as the copies of each file's attributes that macOS leaves.
    if (entry.path().filename().string().starts_with('.')) continue;
    std::error_code unknown;
    if (entry.is_directory(unknown) ? zarr_document_in(entry.path()).has_value()
                                    : extensions.contains(extension_of(entry.path()))) {
      files.push_back(entry.path());
    } else {
      others.insert(entry.path().filename());
    }
  }
  const std::string name = in_quotes(folder.string());
  if (error) reject("cannot read the folder {}: {}", name, error.message());
  if (files.empty())
    reject("the folder {} holds no images or .npy files; those in folders below it are not read",
           name);
  if (!others.empty()) {
    std::cerr << text("{}: passing over {} of its entries that are no images, such as {}\n", name,
                      others.size(), in_quotes(others.begin()->string()));
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace convserve
