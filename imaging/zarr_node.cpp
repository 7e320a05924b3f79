#include "imaging/zarr_node.h"

#include "base/error.h"
#include "base/text.h"
#include "imaging/decoder.h"

namespace convserve {

ZarrNode::ZarrNode(const ImageFile::Opener& opener, std::string path)
    : open_file(opener), folder(std::move(path)), own(parse("zarr.json")) {
  if (!own.is_null()) {
    attributes = own.value("attributes", Document::object());
    return;
  }
  own = parse(".zarray");
  if (const Document found = parse(".zattrs"); found.is_object()) attributes = found;
}

ZarrNode ZarrNode::sibling(const std::string& name) const {
  return {open_file, std::filesystem::path(folder + "../" + name + "/").lexically_normal()};
}

Shape ZarrNode::shape() const {
  if (!is_array()) reject_damaged(text("the array {} is missing", in_quotes(folder)));
  return own["shape"];
}

Document ZarrNode::axis_names() const {
  return attributes.value("_ARRAY_DIMENSIONS", own.value("dimension_names", Document()));
}

// Python writes NaN and Infinity as bare words, which are not JSON.
Document ZarrNode::parse(const std::string& name) const {
  constexpr int64_t kLargest = 16 << 20;
  const std::shared_ptr<ByteBuffer> file = open_file(folder + name);
  if (!file) return {};
  if (file->size() > kLargest) reject("{} is larger than 16 MiB", in_quotes(folder + name));
  std::string written(file->size(), '\0');
  file->read(0, std::as_writable_bytes(std::span(written)));
  for (const std::string_view word : {": NaN", ": Infinity", ": -Infinity"}) {
    for (size_t at = 0; (at = written.find(word, at)) != std::string::npos;)
      written.replace(at, word.size(), ": null");
  }
  Document parsed = Document::parse(written, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) reject_damaged(in_quotes(folder + name) + " is not a JSON object");
  return parsed;
}

}  // namespace convserve
