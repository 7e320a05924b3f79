#pragma once

#include <tiffio.h>

#include <memory>

#include "imaging/metadata.h"

// What the reader and the writer share of libtiff.

namespace convserve {

// Callbacks, as read(), write() and lseek() with the file first.
struct TiffIo {
  thandle_t file;
  TIFFReadWriteProc read;
  TIFFReadWriteProc write;
  TIFFSeekProc seek;
  TIFFSizeProc size;
};

// Null if it fails.
std::shared_ptr<TIFF> open_tiff(const TiffIo& io, const char* mode);

template <class T>
T tiff_field(TIFF* file, uint32_t tag) {
  T value{};
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

// Of the current directory: its resolution, georeferencing, no-data value and extra bands.
void read_tiff_metadata(TIFF* file, ImageMetadata& metadata);
// The first three of those, and the colour profile.
void write_tiff_metadata(TIFF* file, const ImageMetadata& metadata);

}  // namespace convserve
