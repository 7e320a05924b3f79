#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "imaging/file_cursor.h"

struct tiff;

namespace convserve {

// How one of a TIFF's images is stored. The numbers are those of its tags.
struct TiffDirectory {
  uint64_t offset = 0;
  ImageSize size;
  // A strip is as wide as the image.
  ImageSize block;
  bool is_tiled = false;
  bool has_planes = false;
  int channels = 0;
  int bits = 0;
  int sample_format = 0;
  int compression = 0;
  int photometric = 0;
  // Of the last channel.
  Alpha alpha = Alpha::None;
};

// The structure of a TIFF, which decides what reads its pixels: its pages, its levels, and how they
// are stored. It uses libtiff, and knows nothing of GeoTIFF but whether its tags are there.
class TiffFile {
 public:
  // Refuses a file whose first directory cannot be read.
  explicit TiffFile(std::shared_ptr<ByteBuffer> file);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  // Of the first page.
  struct Summary {
    std::string description;
    // Without georeferencing.
    ImageMetadata metadata;
    // The resolution's numbers, whatever its unit.
    Resolution per_unit;
    ImageSize size;
    int64_t channels = 1;
    int orientation = 1;
    // In a scanner's own format.
    bool is_slide = false;
    bool names_its_writer = false;
    // For a place on the map, or a no-data value.
    bool has_gdal_tags = false;
  };
  const Summary& summary() const { return summary_; }

  // Whether that page is there, and is an image of the first one's size.
  bool has_full_page(int64_t page);
  // The numbers of all such pages, without masks and overviews.
  std::vector<int64_t> full_pages();
  // A page and its reductions, largest first. They are the directories under it, as in OME-TIFF,
  // or for the first page those after it, as GDAL's overviews are.
  std::vector<TiffDirectory> levels(int64_t page);
  // A strip or a tile, still compressed, and with any JPEG tables that it shares. Empty if the file
  // leaves it out.
  std::string read_block(const TiffDirectory& directory, int64_t number);

 private:
  // Throws if `succeeded` is false, or libtiff has tried to read past the end.
  void require(bool succeeded) const;
  // False after the last page, and at one that libtiff cannot make sense of.
  bool go_to_next_page();

  FileCursor cursor_;
  // The first since the last call that succeeded.
  mutable std::string error_;
  std::shared_ptr<tiff> handle_;
  Summary summary_;
};

}  // namespace convserve
