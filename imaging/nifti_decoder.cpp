#include "imaging/nifti_decoder.h"

#include <algorithm>
#include <bit>

#include "imaging/file_cursor.h"
#include "imaging/gzip.h"
#include "imaging/nifti_header.h"
#include "io/spill_buffer.h"

namespace convserve {
namespace {

std::string header_bytes_of(ByteBuffer& file) {
  if (is_gzip(file)) return GzipReader(file).read(NiftiHeader::kLongest);
  return start_of(file, NiftiHeader::kLongest);
}

template <class Function>
auto visit_voxel_type(int type, const Function& function) {
  switch (type) {
    case NiftiHeader::kUInt8: return function(uint8_t{});
    case NiftiHeader::kInt8: return function(int8_t{});
    case NiftiHeader::kUInt16: return function(uint16_t{});
    case NiftiHeader::kInt16: return function(int16_t{});
    case NiftiHeader::kUInt32: return function(uint32_t{});
    case NiftiHeader::kInt32: return function(int32_t{});
    case NiftiHeader::kUInt64: return function(uint64_t{});
    case NiftiHeader::kInt64: return function(int64_t{});
    case NiftiHeader::kFloat32: return function(float{});
    case NiftiHeader::kFloat64: return function(double{});
    default:
      reject("the NIfTI datatype {} is not supported; its voxels must be real numbers", type);
  }
}

class NiftiDecoder : public Decoder {
 public:
  NiftiDecoder(std::shared_ptr<ByteBuffer> file, const DecodeOptions& options,
               SpillFolder spill_folder)
      : file_(std::move(file)),
        spill_folder_(std::move(spill_folder)),
        nifti_(NiftiHeader::parse(header_bytes_of(*file_))),
        is_compressed_(is_gzip(*file_)),
        voxel_bytes_(
            visit_voxel_type(nifti_.type, [](auto voxel) { return int64_t{sizeof voxel}; })),
        end_(checked_add(nifti_.first_voxel,
                         checked_multiply(element_count({nifti_.sizes.begin(), nifti_.sizes.end()}),
                                          voxel_bytes_))) {
    if (!is_compressed_) require_all(file_->size());
    if (is_compressed_)
      spill_folder_.require_room(std::max<int64_t>(end_ - SpillBuffer::kMostInMemory, 0));
    if (!is_compressed_) expect_to_read_again(*file_);
    auto [width, height, depths, times, channels] = nifti_.sizes;
    if (channels == 1 && times > 1 && takes_as_channels(times, options)) std::swap(times, channels);
    require_few_planes(times * depths);
    header.size = {height, width};
    header.format = {.dtype = DType::Float32,
                     .channels = channels,
                     .colour = channels == 1 ? ColourModel::Grey : ColourModel::Multichannel,
                     .white = 1};
    header.holes = Holes::WhereNan;
    header.metadata.stack = {times, depths, true};
    header.metadata.spacing = spacing_of(nifti_.place);
    header.metadata.scan = nifti_.place;
    header.metadata.extra_channel_is_alpha = false;
  }

  void go_to_plane(int64_t plane) override { plane_ = plane; }

  DecodedRows read(const Box& crop) override {
    if (std::exchange(is_compressed_, false)) unpack();
    const auto [height, width] = header.size;
    const int64_t channels = header.format.channels;
    Tensor pixels({DType::Float32, {crop[0].size(), crop[1].size(), channels}});
    std::vector<std::byte> stored(crop[0].size() * width * voxel_bytes_);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t plane = (channel * header.metadata.stack.planes()) + plane_;
      file_->read(nifti_.first_voxel + (((plane * height) + crop[0].begin) * width * voxel_bytes_),
                  stored);
      visit_voxel_type(nifti_.type, [&]<class T>(T /*voxel*/) {
        float* to = pixels.elements<float>().data() + channel;
        for (int64_t y = 0; y < crop[0].size(); ++y) {
          for (int64_t x = crop[1].begin; x < crop[1].end; ++x, to += channels)
            *to = value_of<T>(&stored[((y * width) + x) * sizeof(T)]);
        }
      });
    }
    return {pixels};
  }

 private:
  // The fourth axis is meant for time, but is also where a scan's contrasts are usually kept.
  static bool takes_as_channels(int64_t count, const DecodeOptions& options) {
    if (!options.picked.empty() || options.model_channels == count) return true;
    if (options.model_channels == 1) return false;
    reject(
        "its fourth axis of {} may be times or channels, and the model takes neither 1 nor {} "
        "channels; choose them with `bands` in image.pbtxt",
        count, count);
  }

  template <class T>
  float value_of(const std::byte* stored) const {
    std::array<std::byte, sizeof(T)> bytes{};
    std::copy_n(stored, sizeof(T), bytes.begin());
    if (nifti_.is_swapped) std::ranges::reverse(bytes);
    return static_cast<float>((static_cast<double>(std::bit_cast<T>(bytes)) * nifti_.slope) +
                              nifti_.intercept);
  }

  void require_all(int64_t size) const {
    if (size < end_) reject_damaged(text("its header needs {} bytes, but it has {}", end_, size));
  }

  // A plane's channels lie far apart, and gzip cannot seek.
  void unpack() {
    constexpr int64_t kPiece = 1 << 20;
    const auto contents = std::make_shared<SpillBuffer>(spill_folder_);
    GzipReader reader(*file_);
    // One more read than the voxels need reaches the checksum.
    for (int64_t size = 0; size <= end_; size += kPiece) {
      const std::string piece = reader.read(kPiece);
      contents->write(size, std::as_bytes(std::span(piece)));
      if (std::ssize(piece) < kPiece) break;
    }
    require_all(contents->size());
    if (Pipe* pipe = file_->pipe()) pipe->discard_before(file_->size());
    file_ = contents;
  }

  std::shared_ptr<ByteBuffer> file_;
  SpillFolder spill_folder_;
  NiftiHeader nifti_;
  bool is_compressed_;
  int64_t voxel_bytes_;
  int64_t end_;
  int64_t plane_ = 0;
};

}  // namespace

bool is_nifti(ByteBuffer& file) { return NiftiHeader::starts(header_bytes_of(file)); }

std::unique_ptr<Decoder> open_nifti(std::shared_ptr<ByteBuffer> file, const DecodeOptions& options,
                                    const SpillFolder& spill_folder) {
  require_level({}, options.level);
  return std::make_unique<NiftiDecoder>(std::move(file), options, spill_folder);
}

}  // namespace convserve
