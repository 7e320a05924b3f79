#include "cli/job_results.h"

#include <algorithm>
#include <iostream>

#include "base/text.h"
#include "cli/npy.h"

namespace convserve {
namespace {

class FileSink : public OutputSink {
 public:
  FileSink(std::shared_ptr<FileBytes> file, const OutputHeader& header)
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
  std::shared_ptr<FileBytes> file_;
  AxisOrder order_;
  std::optional<StoredTensor> tensor_;
};

}  // namespace

JobResults::JobResults(const FileJob& job) : input_name_(job.inputs.front().path.string()) {
  for (const TensorFile& output : job.outputs) {
    Result& result = results_.emplace_back();
    if (!output.path.empty()) result.file.emplace(output.path);
  }
}

void JobResults::accept(const Response& response, const std::vector<AxisOrder>& /*input_orders*/) {
  std::cerr << printable(input_name_ + ": " + response.preprocessing()) << '\n';
  bar_.emplace();
}

void JobResults::report(double progress) {
  if (bar_) bar_->show(progress);
}

std::unique_ptr<OutputSink> JobResults::open_output(size_t index, const OutputHeader& header) {
  Result& result = results_.at(index);
  if (result.file) {
    result.is_mask_file = header.is_mask;
    const std::optional<TensorType> type = header.type();
    result.file->require_room(type ? type->bytes() : header.pixel_bytes, header.is_file);
    return std::make_unique<FileSink>(result.file->bytes(), header);
  }
  return std::make_unique<OutputCollector>(header, result.classes);
}

bool JobResults::has_mask_file() const {
  return std::ranges::any_of(results_, &Result::is_mask_file);
}

void JobResults::close() {
  bar_.reset();
  results_.clear();
}

void JobResults::commit() {
  bar_.reset();
  for (Result& result : results_) {
    if (result.file) result.file->commit();
  }
}

}  // namespace convserve
