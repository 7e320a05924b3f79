#pragma once

#include <nlohmann/json.hpp>

#include "graph/shape.h"
#include "imaging/image_file.h"

namespace convserve {

using Document = nlohmann::json;

// The documents of an array or a group, in either version. They are empty if it is not there.
class ZarrNode {
 public:
  // The opener must outlive it. The path is empty, or ends in a slash.
  ZarrNode(const ImageFile::Opener& opener, std::string path);

  ZarrNode child(const std::string& path) const { return {open_file, folder + path + "/"}; }
  // Another array of the group that this one is in.
  ZarrNode sibling(const std::string& name) const;
  bool is_array() const { return own.contains("shape"); }
  Shape shape() const;
  // Null if it has none.
  Document axis_names() const;
  // OME-Zarr 0.5 moved its keys under one of its own.
  const Document& ome() const {
    return attributes.contains("ome") ? attributes["ome"] : attributes;
  }

  const ImageFile::Opener& open_file;
  std::string folder;
  Document own;
  Document attributes = Document::object();

 private:
  Document parse(const std::string& name) const;
};

}  // namespace convserve
