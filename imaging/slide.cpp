#include "imaging/slide.h"

#include "base/error.h"
#include "imaging/libvips.h"

namespace convserve {
namespace {

class SlideDecoder : public Decoder {
 public:
  SlideDecoder(const std::shared_ptr<ByteBuffer>& file, int64_t level,
               const SpillFolder& spill_folder)
      : spilled_(spill_folder.budget()), file_(std::dynamic_pointer_cast<FileBytes>(file)) {
    if (!file_) move_to_disk(*file, spill_folder);
    try {
      read_levels();
      require_level(header.levels, level);
      image_ = load(level);
    } catch (const vips::VError&) {
      reject_damaged("OpenSlide cannot open the slide");
    }
    header.size = {image_.height(), image_.width()};
    header.format = pixel_format_of(image_);
    header.metadata = metadata_of(image_);
  }

  DecodedRows read(const Box& crop) override {
    Tensor pixels({DType::UInt8, {crop[0].size(), crop[1].size(), header.format.channels}});
    try {
      copy_crop(image_, crop, pixels.data());
    } catch (const vips::VError&) {
      reject_damaged(text("OpenSlide cannot decode rows {} to {}", crop[0].begin, crop[0].end - 1));
    }
    return {pixels};
  }

 private:
  void move_to_disk(ByteBuffer& file, const SpillFolder& spill_folder) {
    constexpr int64_t kChunkBytes = 1 << 20;
    file_ = spill_folder.create_file();
    std::vector<std::byte> chunk;
    for (int64_t done = 0; done < file.size(); done += std::ssize(chunk)) {
      chunk.resize(std::min(kChunkBytes, file.size() - done));
      file.read(done, chunk);
      if (Pipe* pipe = file.pipe()) pipe->discard_before(done + std::ssize(chunk));
      spilled_.grow(Use::Spill, std::ssize(chunk));
      file_->write(done, chunk);
    }
  }

  void read_levels() {
    const vips::VImage first = load(0);
    const auto number = [&](const std::string& name) {
      return std::stoll(first.get_string(name.c_str()));
    };
    for (int64_t i = 0; i < number("openslide.level-count"); ++i) {
      header.levels.push_back({number(text("openslide.level[{}].height", i)),
                               number(text("openslide.level[{}].width", i))});
    }
  }

  // Its resolution is that of level 0.
  vips::VImage load(int64_t level) const {
    return vips::VImage::openslideload(text("/proc/self/fd/{}", file_->descriptor()).c_str(),
                                       vips::VImage::option()
                                           ->set("level", static_cast<int>(level))
                                           ->set("rgb", true)
                                           ->set("revalidate", true)
                                           ->set("fail_on", VIPS_FAIL_ON_ERROR));
  }

  Claim spilled_;
  std::shared_ptr<FileBytes> file_;
  vips::VImage image_;
};

}  // namespace

std::unique_ptr<Decoder> open_slide(const std::shared_ptr<ByteBuffer>& file, int64_t level,
                                    const SpillFolder& spill_folder) {
  start_libvips();
  if (vips_type_find("VipsOperation", "openslideload") == 0) {
    reject(
        "this is a scanner's slide, and this libvips has no OpenSlide loader; with one that has, "
        "convert it: vips copy 'slide.svs[rgb]' "
        "'slide.tif[tile,pyramid,bigtiff,compression=jpeg,Q=90]'");
  }
  return std::make_unique<SlideDecoder>(file, level, spill_folder);
}

}  // namespace convserve
