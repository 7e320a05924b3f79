#include "imaging/tiff_file.h"

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace convserve {
namespace {

constexpr int kMostDirectories = 64;

FileCursor& cursor_of(thandle_t handle) { return *static_cast<FileCursor*>(handle); }

// A handler that returns 1 keeps the message from libtiff's global ones.
int keep_first_error(TIFF* /*file*/, void* error, const char* /*module*/, const char* format,
                     va_list values) {
  if (error == nullptr || !static_cast<std::string*>(error)->empty()) return 1;
  std::array<char, 200> message{};
  std::vsnprintf(message.data(), message.size(), format, values);
  *static_cast<std::string*>(error) = as_utf8(message.data());
  return 1;
}

std::shared_ptr<TIFF> open_handle(FileCursor& cursor, std::string& error) {
  const std::shared_ptr<TIFFOpenOptions> options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_first_error, &error);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep_first_error, nullptr);
  TIFF* opened = TIFFClientOpenExt(
      "TIFF", "rm", &cursor,
      [](thandle_t file, void* to, tmsize_t count) { return cursor_of(file).read(to, count); },
      [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
      [](thandle_t file, toff_t offset, int whence) -> toff_t {
        return cursor_of(file).seek(static_cast<int64_t>(offset), whence);
      },
      [](thandle_t) { return 0; }, [](thandle_t file) -> toff_t { return cursor_of(file).size(); },
      nullptr, nullptr, options.get());
  if (opened == nullptr) return nullptr;
  return {opened, TIFFClose};
}

template <class T>
T field(TIFF* file, uint32_t tag) {
  T value{};
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

std::string_view text_field(TIFF* file, uint32_t tag) {
  const char* value = field<const char*>(file, tag);
  return value != nullptr ? value : "";
}

template <class T, class Count>
std::span<const T> list_field(TIFF* file, uint32_t tag) {
  Count count = 0;
  const T* values = nullptr;
  TIFFGetField(file, tag, &count, &values);
  return {values, count};
}

std::string_view bytes_field(TIFF* file, uint32_t tag) {
  return std::string_view(list_field<char, uint32_t>(file, tag));
}

bool has_any_tag(TIFF* file, const Index& tags) {
  for (int i = 0; i < TIFFGetTagListCount(file); ++i) {
    if (std::ranges::contains(tags, TIFFGetTagListEntry(file, i))) return true;
  }
  return false;
}

// The marks by which OpenSlide knows them.
bool is_from_a_scanner(TIFF* file) {
  constexpr int64_t kHamamatsuFlag = 65420;
  const std::string_view description = text_field(file, TIFFTAG_IMAGEDESCRIPTION);
  const std::string_view software = text_field(file, TIFFTAG_SOFTWARE);
  const bool is_marked = description.starts_with("Aperio") ||
                         description.contains("leica-microsystems.com/scn") ||
                         software.starts_with("Philips") || software.starts_with("MedScan");
  return (is_marked && TIFFIsTiled(file) != 0) ||
         bytes_field(file, TIFFTAG_XMLPACKET).contains("<iScan") ||
         has_any_tag(file, {kHamamatsuFlag});
}

std::optional<Resolution> resolution_of(TIFF* file) {
  const auto unit = field<uint16_t>(file, TIFFTAG_RESOLUTIONUNIT);
  const double across = field<float>(file, TIFFTAG_XRESOLUTION);
  const double down = field<float>(file, TIFFTAG_YRESOLUTION);
  if (unit == RESUNIT_NONE || !std::isnormal(across) || !std::isnormal(down)) return std::nullopt;
  const double millimetres = unit == RESUNIT_CENTIMETER ? 10 : 25.4;
  return Resolution{across / millimetres, down / millimetres};
}

std::span<const uint16_t> extra_samples(TIFF* file) {
  return list_field<uint16_t, uint16_t>(file, TIFFTAG_EXTRASAMPLES);
}

Alpha alpha_of(TIFF* file) {
  const std::span<const uint16_t> kinds = extra_samples(file);
  if (kinds.empty() || kinds.back() == EXTRASAMPLE_UNSPECIFIED) return Alpha::None;
  return kinds.back() == EXTRASAMPLE_ASSOCALPHA ? Alpha::Premultiplied : Alpha::Straight;
}

TiffDirectory current_directory(TIFF* file) {
  const auto length = [&](uint32_t tag) -> int64_t { return field<uint32_t>(file, tag); };
  const auto code = [&](uint32_t tag) -> int { return field<uint16_t>(file, tag); };
  const ImageSize size{length(TIFFTAG_IMAGELENGTH), length(TIFFTAG_IMAGEWIDTH)};
  const bool is_tiled = TIFFIsTiled(file) != 0;
  return {.offset = TIFFCurrentDirOffset(file),
          .size = size,
          .block = is_tiled
                       ? ImageSize{length(TIFFTAG_TILELENGTH), length(TIFFTAG_TILEWIDTH)}
                       : ImageSize{std::min(length(TIFFTAG_ROWSPERSTRIP), size.height), size.width},
          .is_tiled = is_tiled,
          .has_planes = code(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE &&
                        code(TIFFTAG_SAMPLESPERPIXEL) > 1,
          .channels = code(TIFFTAG_SAMPLESPERPIXEL),
          .bits = code(TIFFTAG_BITSPERSAMPLE),
          .sample_format = code(TIFFTAG_SAMPLEFORMAT),
          .compression = code(TIFFTAG_COMPRESSION),
          .photometric = code(TIFFTAG_PHOTOMETRIC),
          .alpha = alpha_of(file)};
}

// A slide's thumbnail and label are in strips and unmarked, and GDAL's masks are marked as such.
// Either side may have been rounded, at each halving.
bool holds_reduction_of(TIFF* file, const TiffDirectory& full) {
  const TiffDirectory candidate = current_directory(file);
  const auto kind = field<uint32_t>(file, TIFFTAG_SUBFILETYPE);
  const auto real = [](int64_t length) { return static_cast<double>(length); };
  const ImageSize small = candidate.size;
  const ImageSize large = full.size;
  const double skew =
      (real(small.height) * real(large.width)) - (real(small.width) * real(large.height));
  return (kind == FILETYPE_REDUCEDIMAGE || (kind == 0 && candidate.is_tiled)) &&
         candidate.channels == full.channels && small.width > 0 && small.height > 0 &&
         small.width + small.height < large.width + large.height &&
         std::abs(skew) <= 2 * real(large.width + large.height);
}

bool holds_another_image_of(TIFF* file, ImageSize size) {
  return (field<uint32_t>(file, TIFFTAG_SUBFILETYPE) & FILETYPE_MASK) == 0 &&
         current_directory(file).size == size;
}

}  // namespace

TiffFile::TiffFile(std::shared_ptr<ByteBuffer> file)
    : cursor_(std::move(file)), handle_(open_handle(cursor_, error_)) {
  TIFF* tiff = handle_.get();
  if (tiff != nullptr && is_from_a_scanner(tiff)) {
    summary_.is_slide = true;
    return;
  }
  require(tiff != nullptr);
  if (field<uint32_t>(tiff, TIFFTAG_IMAGEDEPTH) > 1)
    reject("a TIFF with a volume in one page is not supported; save it as OME-TIFF");
  summary_ = {
      .description = std::string(text_field(tiff, TIFFTAG_IMAGEDESCRIPTION)),
      .metadata = {.icc_profile = std::string(bytes_field(tiff, TIFFTAG_ICCPROFILE)),
                   .resolution = resolution_of(tiff),
                   .extra_channel_is_alpha =
                       extra_samples(tiff).size() == (alpha_of(tiff) == Alpha::None ? 0 : 1)},
      .per_unit = {field<float>(tiff, TIFFTAG_XRESOLUTION),
                   field<float>(tiff, TIFFTAG_YRESOLUTION)},
      .size = current_directory(tiff).size,
      .channels = std::max(current_directory(tiff).channels, 1),
      .orientation = field<uint16_t>(tiff, TIFFTAG_ORIENTATION),
      .names_its_writer = !text_field(tiff, TIFFTAG_SOFTWARE).empty(),
      .has_gdal_tags = has_any_tag(tiff, {TIFFTAG_MODELTIEPOINTTAG, TIFFTAG_MODELTRANSFORMATIONTAG,
                                          TIFFTAG_RPCCOEFFICIENT, TIFFTAG_GDAL_NODATA})};
}

// libtiff skips a tag or a directory that lies past the end, and that may be the mask or the grid.
void TiffFile::require(bool succeeded) const {
  cursor_.rethrow();
  if (cursor_.has_passed_the_end()) reject_damaged("the TIFF refers to bytes past its end");
  const std::string error = std::exchange(error_, "");
  if (!succeeded) reject_damaged(error);
}

bool TiffFile::go_to_next_page() {
  const bool is_there = TIFFReadDirectory(handle_.get()) != 0;
  require(true);
  return is_there;
}

bool TiffFile::has_full_page(int64_t page) {
  const bool is_there = page <= INT32_MAX && TIFFSetDirectory(handle_.get(), page) != 0;
  require(true);
  return is_there && holds_another_image_of(handle_.get(), summary_.size);
}

std::vector<int64_t> TiffFile::full_pages() {
  TIFF* file = handle_.get();
  require(TIFFSetDirectory(file, 0) != 0);
  std::vector<int64_t> pages = {0};
  for (int64_t page = 1; go_to_next_page(); ++page) {
    require_few_planes(page / 2);
    const bool is_reduced =
        (field<uint32_t>(file, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0;
    if (!is_reduced && holds_another_image_of(file, summary_.size)) pages.push_back(page);
  }
  return pages;
}

std::vector<TiffDirectory> TiffFile::levels(int64_t page) {
  TIFF* file = handle_.get();
  require(TIFFSetDirectory(file, page) != 0);
  const TiffDirectory full = current_directory(file);
  std::vector<TiffDirectory> levels = {full};
  const auto consider = [&] {
    if (holds_reduction_of(file, full)) levels.push_back(current_directory(file));
  };
  const auto listed = list_field<uint64_t, uint16_t>(file, TIFFTAG_SUBIFD);
  std::vector<uint64_t> offsets(listed.begin(), listed.end());
  offsets.resize(std::min<size_t>(offsets.size(), kMostDirectories));
  for (const uint64_t offset : offsets) {
    if (TIFFSetSubDirectory(file, offset) != 0) consider();
  }
  for (int i = 1; page == 0 && offsets.empty() && i < kMostDirectories; ++i) {
    if (!go_to_next_page() || holds_another_image_of(file, full.size)) break;
    consider();
  }
  require(true);
  std::ranges::stable_sort(levels, std::greater{}, [](const TiffDirectory& level) {
    return level.size.width + level.size.height;
  });
  return levels;
}

std::string TiffFile::read_block(const TiffDirectory& directory, int64_t number) {
  TIFF* file = handle_.get();
  if (TIFFCurrentDirOffset(file) != directory.offset)
    require(TIFFSetSubDirectory(file, directory.offset) != 0);
  const uint64_t length = TIFFGetStrileByteCount(file, number);
  if (length == 0) return "";
  if (std::cmp_greater(length, cursor_.size())) reject_damaged("a tile is longer than the file");
  std::string block(length, '\0');
  const auto read = directory.is_tiled ? TIFFReadRawTile : TIFFReadRawStrip;
  require(read(file, number, block.data(), std::ssize(block)) == std::ssize(block));
  // The tables are a JPEG without an image. Their end marker and the block's start marker go.
  const std::string_view tables =
      directory.compression == COMPRESSION_JPEG ? bytes_field(file, TIFFTAG_JPEGTABLES) : "";
  if (tables.size() > 4 && block.size() > 2) block.replace(0, 2, tables, 0, tables.size() - 2);
  return block;
}

}  // namespace convserve
