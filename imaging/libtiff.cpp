#include "imaging/libtiff.h"

#include <array>
#include <charconv>
#include <cmath>

#include "graph/error.h"
#include "graph/text.h"

namespace convserve {
namespace {

constexpr uint32_t kPixelScale = 33550;
constexpr uint32_t kTiepoints = 33922;
constexpr uint32_t kTransformation = 34264;
constexpr uint32_t kKeys = 34735;
constexpr uint32_t kKeyNumbers = 34736;
constexpr uint32_t kKeyText = 34737;
constexpr uint32_t kNoData = 42113;
constexpr uint32_t kPolynomials = 50844;

// Failures show in return values, and libvips' own handlers would add them to its error log.
int stay_quiet(TIFF* /*file*/, void* /*data*/, const char* /*module*/, const char* /*format*/,
               va_list /*values*/) {
  return 1;
}

// libtiff describes a tag that it does not know from the file, and that says how to ask for it.
template <class T>
std::vector<T> read_list(TIFF* file, uint32_t tag, TIFFDataType type) {
  const TIFFField* field = TIFFFindField(file, tag, TIFF_ANY);
  if (field == nullptr || TIFFFieldDataType(field) != type) return {};
  T* values = nullptr;
  uint32_t count = 0;
  if (TIFFFieldPassCount(field) == 0) {
    if (type != TIFF_ASCII || TIFFGetField(file, tag, &values) == 0) return {};
    while (values[count] != 0) ++count;
  } else if (TIFFFieldSetGetCountSize(field) == 4) {
    TIFFGetField(file, tag, &count, &values);
  } else {
    uint16_t short_count = 0;
    TIFFGetField(file, tag, &short_count, &values);
    count = short_count;
  }
  return values != nullptr ? std::vector<T>(values, values + count) : std::vector<T>{};
}

std::string read_text(TIFF* file, uint32_t tag) {
  const std::vector<char> characters = read_list<char>(file, tag, TIFF_ASCII);
  return {characters.begin(), std::ranges::find(characters, '\0')};
}

std::optional<double> parse_no_data(std::string written) {
  std::erase_if(written, [](char character) { return character == ' ' || character == '+'; });
  if (written.empty()) return std::nullopt;
  double value = 0;
  if (std::from_chars(written.data(), written.data() + written.size(), value).ec != std::errc{}) {
    reject("the no-data value {} is not a number", in_quotes(written));
  }
  return value;
}

std::optional<Resolution> read_resolution(TIFF* file) {
  const auto unit = tiff_field<uint16_t>(file, TIFFTAG_RESOLUTIONUNIT);
  const double across = tiff_field<float>(file, TIFFTAG_XRESOLUTION);
  const double down = tiff_field<float>(file, TIFFTAG_YRESOLUTION);
  if (unit == RESUNIT_NONE || !std::isnormal(across) || !std::isnormal(down)) return std::nullopt;
  const double millimetres = unit == RESUNIT_CENTIMETER ? 10 : 25.4;
  return Resolution{across / millimetres, down / millimetres};
}

void declare(TIFF* file, uint32_t tag, TIFFDataType type) {
  static std::array<char, 8> name = {"GeoTIFF"};
  const bool is_text = type == TIFF_ASCII;
  const short count = is_text ? TIFF_VARIABLE : TIFF_VARIABLE2;
  const TIFFFieldInfo field{
      tag, count, count, type, FIELD_CUSTOM, 1, static_cast<unsigned char>(!is_text), name.data()};
  TIFFMergeFieldInfo(file, &field, 1);
}

template <class T>
void write_list(TIFF* file, uint32_t tag, TIFFDataType type, const std::vector<T>& values) {
  if (values.empty()) return;
  declare(file, tag, type);
  if (TIFFSetField(file, tag, static_cast<uint32_t>(values.size()), values.data()) == 0) {
    fail(Code::Internal, "the TIFF tag {} cannot be written", tag);
  }
}

void write_text(TIFF* file, uint32_t tag, const std::string& value) {
  if (value.empty()) return;
  declare(file, tag, TIFF_ASCII);
  if (TIFFSetField(file, tag, value.c_str()) == 0) {
    fail(Code::Internal, "the TIFF tag {} cannot be written", tag);
  }
}

}  // namespace

std::shared_ptr<TIFF> open_tiff(const TiffIo& io, const char* mode) {
  const std::shared_ptr<TIFFOpenOptions> options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), stay_quiet, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), stay_quiet, nullptr);
  TIFF* opened = TIFFClientOpenExt(
      "image", mode, io.file, io.read, io.write, io.seek, [](thandle_t) { return 0; }, io.size,
      nullptr, nullptr, options.get());
  if (opened == nullptr) return nullptr;
  return {opened, TIFFClose};
}

void read_tiff_metadata(TIFF* file, ImageMetadata& metadata) {
  metadata.resolution = read_resolution(file);
  metadata.georeferencing = {
      .pixel_scale = read_list<double>(file, kPixelScale, TIFF_DOUBLE),
      .tiepoints = read_list<double>(file, kTiepoints, TIFF_DOUBLE),
      .transformation = read_list<double>(file, kTransformation, TIFF_DOUBLE),
      .polynomials = read_list<double>(file, kPolynomials, TIFF_DOUBLE),
      .keys = read_list<uint16_t>(file, kKeys, TIFF_SHORT),
      .key_numbers = read_list<double>(file, kKeyNumbers, TIFF_DOUBLE),
      .key_text = read_text(file, kKeyText)};
  metadata.no_data = parse_no_data(read_text(file, kNoData));
  uint16_t count = 0;
  uint16_t* kinds = nullptr;
  TIFFGetFieldDefaulted(file, TIFFTAG_EXTRASAMPLES, &count, &kinds);
  metadata.extra_band_is_alpha = count == 0 || (count == 1 && kinds[0] != EXTRASAMPLE_UNSPECIFIED);
}

void write_tiff_metadata(TIFF* file, const ImageMetadata& metadata) {
  if (const std::optional<Resolution>& resolution = metadata.resolution) {
    TIFFSetField(file, TIFFTAG_RESOLUTIONUNIT, RESUNIT_CENTIMETER);
    TIFFSetField(file, TIFFTAG_XRESOLUTION, resolution->across * 10);
    TIFFSetField(file, TIFFTAG_YRESOLUTION, resolution->down * 10);
  }
  if (const std::string& profile = metadata.icc_profile; !profile.empty()) {
    TIFFSetField(file, TIFFTAG_ICCPROFILE, static_cast<uint32_t>(profile.size()), profile.data());
  }
  const Georeferencing& tags = metadata.georeferencing;
  write_list(file, kPixelScale, TIFF_DOUBLE, tags.pixel_scale);
  write_list(file, kTiepoints, TIFF_DOUBLE, tags.tiepoints);
  write_list(file, kTransformation, TIFF_DOUBLE, tags.transformation);
  write_list(file, kPolynomials, TIFF_DOUBLE, tags.polynomials);
  write_list(file, kKeys, TIFF_SHORT, tags.keys);
  write_list(file, kKeyNumbers, TIFF_DOUBLE, tags.key_numbers);
  write_text(file, kKeyText, tags.key_text);
  if (metadata.no_data) write_text(file, kNoData, text("{}", *metadata.no_data));
}

}  // namespace convserve
