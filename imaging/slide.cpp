#include "imaging/slide.h"

#include "graph/error.h"

namespace convserve {

Slide::Slide(const std::shared_ptr<ByteStore>& file, const SpillFolder& spill_folder)
    : spilled_(spill_folder.budget()), file_(std::dynamic_pointer_cast<FileBytes>(file)) {
  if (vips_type_find("VipsOperation", "openslideload") == 0) {
    reject(
        "this is a scanner's slide, and this libvips has no OpenSlide loader; with one that has, "
        "convert it: vips copy 'slide.svs[rgb]' "
        "'slide.tif[tile,pyramid,bigtiff,compression=jpeg,Q=90]'");
  }
  if (file_) return;
  constexpr int64_t kChunkBytes = 1 << 20;
  file_ = spill_folder.create_file();
  std::vector<std::byte> chunk;
  for (int64_t done = 0; done < file->size(); done += std::ssize(chunk)) {
    chunk.resize(std::min(kChunkBytes, file->size() - done));
    file->read(done, chunk);
    file->discard_before(done + std::ssize(chunk));
    spilled_.grow(std::ssize(chunk));
    file_->write(done, chunk);
  }
}

std::vector<ImageSize> Slide::levels() const {
  const vips::VImage first = load(0);
  const auto number = [&](const std::string& name) {
    return std::stoll(first.get_string(name.c_str()));
  };
  std::vector<ImageSize> sizes(number("openslide.level-count"));
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = {number(text("openslide.level[{}].height", i)),
                number(text("openslide.level[{}].width", i))};
  }
  return sizes;
}

vips::VImage Slide::load(size_t level) const {
  return vips::VImage::openslideload(text("/proc/self/fd/{}", file_->descriptor()).c_str(),
                                     vips::VImage::option()
                                         ->set("level", static_cast<int>(level))
                                         ->set("rgb", true)
                                         ->set("revalidate", true)
                                         ->set("fail_on", VIPS_FAIL_ON_ERROR));
}

}  // namespace convserve
