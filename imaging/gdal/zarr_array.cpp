#include "imaging/gdal/zarr_array.h"

#include <gdal_priv.h>

#include "imaging/gdal/data_types.h"
#include "imaging/gdal/sandbox.h"

namespace convserve::gdal {
namespace {

ImageFile as_folder(const ImageFile::Opener& open_file) {
  return {.name = "array", .open_sidecar = [open_file](const std::string& path) {
            constexpr std::string_view kInside = "array/";
            return path.starts_with(kInside) ? open_file(path.substr(kInside.size())) : nullptr;
          }};
}

class ZarrArray : public ChunkedArray {
 public:
  explicit ZarrArray(const ImageFile::Opener& open_file) : sandbox_(as_folder(open_file), false) {
    const Sandbox::Scope scope(sandbox_);
    const std::array<const char*, 2> drivers = {"Zarr", nullptr};
    dataset_.reset(GDALDataset::Open(sandbox_.path().c_str(),
                                     GDAL_OF_MULTIDIM_RASTER | GDAL_OF_INTERNAL, drivers.data()));
    const std::shared_ptr<GDALGroup> root = dataset_ ? dataset_->GetRootGroup() : nullptr;
    if (root) array_ = root->OpenMDArray("array");
    if (const std::string error = sandbox_.take_error(); !array_)
      reject("the Zarr array is damaged, or of a kind that is not supported ({})", error);
    const GDALDataType type = array_->GetDataType().GetNumericDataType();
    if (type == GDT_Unknown || GDALDataTypeIsComplex(type) != 0)
      reject("the Zarr array's elements are not real numbers");
    if (type == GDT_Byte) dtype = DType::UInt8;
    if (type == GDT_UInt16) dtype = DType::UInt16;
    white = white_of(type);
    for (const auto& axis : array_->GetDimensions())
      shape.push_back(static_cast<int64_t>(axis->GetSize()));
    for (const GUInt64 length : array_->GetBlockSize())
      chunk.push_back(static_cast<int64_t>(length));
  }

  void read(const View& to, std::byte* target) override {
    const Sandbox::Scope scope(sandbox_);
    const Index first = origin(to.region);
    const Shape sizes = to.shape();
    const std::vector<GUInt64> start(first.begin(), first.end());
    const std::vector<size_t> count(sizes.begin(), sizes.end());
    const std::vector<GPtrDiff_t> strides(to.strides.begin(), to.strides.end());
    const bool is_read =
        array_->Read(start.data(), count.data(), nullptr, strides.data(),
                     GDALExtendedDataType::Create(
                         to.dtype == DType::Float64 ? GDT_Float64 : data_type_of(to.dtype)),
                     target);
    if (const std::string error = sandbox_.take_error(); !is_read || !error.empty())
      reject_damaged(error.empty() ? "a chunk cannot be decoded" : error);
  }

 private:
  Sandbox sandbox_;
  GDALDatasetUniquePtr dataset_;
  std::shared_ptr<GDALMDArray> array_;
};

}  // namespace

std::unique_ptr<ChunkedArray> open_zarr_array(const ImageFile::Opener& open_file) {
  return std::make_unique<ZarrArray>(open_file);
}

}  // namespace convserve::gdal
