#include "cli/job_results.h"

#include <algorithm>

#include "engine/npy.h"
#include "io/spill_folder.h"

namespace convserve {
namespace {

class FileSink : public OutputSink {
 public:
  FileSink(std::shared_ptr<ByteBuffer> file, const OutputHeader& header)
      : file_(std::move(file)), order_(header.order) {
    const std::optional<TensorType> type = header.type();
    if (!type) return;
    const std::string start = npy_header(*type);
    file_->write(0, std::as_bytes(std::span(start)));
    tensor_.emplace(*type, row_major_order(type->shape.size()), file_, std::ssize(start));
  }

  void write(int64_t offset, std::string_view bytes) override {
    const std::span<const std::byte> data = std::as_bytes(std::span(bytes));
    tensor_ ? tensor_->write_as(order_, offset, data) : file_->write(offset, data);
  }

 private:
  std::shared_ptr<ByteBuffer> file_;
  AxisOrder order_;
  std::optional<StoredTensor> tensor_;
};

}  // namespace

JobResults::JobResults(const FileJob& job, Listener listener) : listener_(std::move(listener)) {
  for (const JobOutput& output : job.outputs) {
    Result& result = results_.emplace_back(output.kind);
    if (format_of(output.path) == "zarr") {
      result.bytes = result.store.emplace(output.path).zip().bytes();
    } else if (!output.path.empty()) {
      result.bytes = result.file.emplace(output.path).bytes();
    } else if (output.kind == JobOutput::Kind::File) {
      result.bytes = SpillFolder().create_file();
    }
  }
}

void JobResults::accept(const Response& response, const std::vector<AxisOrder>& /*input_orders*/) {
  for (const auto& [name, value] : response.parameters) {
    if (const auto* number = std::get_if<double>(&value)) mapping_[name] = *number;
  }
  listener_.accept(response.preprocessing());
}

std::unique_ptr<OutputSink> JobResults::open_output(size_t index, const OutputHeader& header) {
  Result& result = results_.at(index);
  result.header = header;
  if (result.kind != JobOutput::Kind::File) {
    return std::make_unique<OutputCollector>(header, result.strings);
  }
  const std::optional<TensorType> type = header.type();
  if (result.file)
    result.file->require_room(type ? type->bytes() : header.pixel_bytes, header.is_file);
  if (result.store) result.store->zip().require_room(header.pixel_bytes, /*is_compressed=*/true);
  return std::make_unique<FileSink>(result.bytes, header);
}

const JobResults::Result* JobResults::mask() const {
  const auto found =
      std::ranges::find_if(results_, [](const Result& one) { return one.header.is_mask; });
  return found != results_.end() ? &*found : nullptr;
}

std::optional<int64_t> JobResults::page() const {
  const auto found = mapping_.find("page");
  return found != mapping_.end() ? std::optional(static_cast<int64_t>(found->second))
                                 : std::nullopt;
}

void JobResults::commit() {
  for (Result& result : results_) {
    if (result.file) result.file->commit();
    if (result.store) result.store->commit();
  }
}

}  // namespace convserve
