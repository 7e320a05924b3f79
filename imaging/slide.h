#pragma once

#include "imaging/libvips.h"
#include "runtime/spill_folder.h"

namespace convserve {

// A microscope slide in its scanner's format, read by libvips' OpenSlide loader.
class Slide {
 public:
  // Refuses it, with a way to convert it, if libvips has no such loader. OpenSlide opens files only
  // by name, so one that is not on disk is first moved to the spill folder.
  Slide(const std::shared_ptr<ByteStore>& file, const SpillFolder& spill_folder);

  // Largest first. These two throw libvips' errors.
  std::vector<ImageSize> levels() const;
  // It must not outlive this. Its resolution is that of level 0.
  vips::VImage load(size_t level) const;

 private:
  Claim spilled_;
  std::shared_ptr<FileBytes> file_;
};

}  // namespace convserve
