#include "cli/remote_call.h"

#include <algorithm>
#include <future>
#include <map>
#include <thread>

#include "server/grpc/large_image_messages.h"

namespace convserve {
namespace {

using InferStream = grpc::ClientReaderWriter<v1::InferRequest, v1::InferResponse>;

// One input's chunks.
struct Upload {
  int32_t index = 0;
  StoredTensor source;
  AxisOrder order;
  int64_t sent = 0;

  double share_sent() const {
    const int64_t size = source.type().bytes();
    return sent == size ? 1 : static_cast<double>(sent) / static_cast<double>(size);
  }
};

// Keeps the inputs level with each other, as the model reads them. False if the call has ended.
bool send(InferStream& stream, std::vector<Upload> uploads) {
  v1::InferRequest message;
  v1::Chunk& chunk = *message.mutable_chunk();
  while (!uploads.empty()) {
    Upload& upload = *std::ranges::min_element(uploads, {}, &Upload::share_sent);
    const int64_t length = std::min(kChunkBytes, upload.source.type().bytes() - upload.sent);
    if (length == 0) break;
    chunk.set_index(upload.index);
    chunk.set_offset(upload.sent);
    chunk.mutable_data()->resize(length);
    upload.source.read_as(upload.order, upload.sent,
                          std::as_writable_bytes(std::span(*chunk.mutable_data())));
    upload.sent += length;
    if (!stream.Write(message)) return false;
  }
  return true;
}

void send_request(InferStream& stream, const Request& request,
                  std::future<std::optional<v1::Accepted>> acceptance) {
  v1::InferRequest start;
  export_start(request, *start.mutable_start());
  std::vector<Upload> files;
  for (int32_t i = 0; i < std::ssize(request.inputs); ++i) {
    const WireTensor& input = request.inputs[i];
    if (!input.stream || input.order) continue;
    files.push_back({i, {{DType::UInt8, {input.stream->size()}}, {0}, input.stream}, {0}});
  }
  if (!stream.Write(start) || !send(stream, files)) return;

  const std::optional<v1::Accepted> accepted = acceptance.get();
  if (!accepted || accepted->input_orders_size() != std::ssize(request.inputs)) return;
  std::vector<Upload> tensors;
  for (int32_t i = 0; i < std::ssize(request.inputs); ++i) {
    const WireTensor& input = request.inputs[i];
    const std::optional<DType> dtype = parse_datatype(input.datatype);
    if (!input.order || !dtype) continue;
    tensors.push_back({i,
                       {{*dtype, input.shape}, *input.order, input.stream},
                       import_order(accepted->input_orders(i), input.shape.size())});
  }
  send(stream, tensors);
}

}  // namespace

void call_large_image(v1::LargeImage::Stub& stub, grpc::ClientContext& context,
                      const Request& request, const std::string& url) {
  const std::unique_ptr<InferStream> stream = stub.Infer(&context);
  std::promise<std::optional<v1::Accepted>> acceptance;
  // Either half stops the other by cancelling the call.
  const auto guarded = [&](const auto& half) -> std::exception_ptr {
    try {
      half();
      return nullptr;
    } catch (...) {
      context.TryCancel();
      return std::current_exception();
    }
  };
  std::future<std::exception_ptr> sending =
      std::async(std::launch::async, [&, accepted = acceptance.get_future()] mutable {
        return guarded([&] {
          send_request(*stream, request, std::move(accepted));
          stream->WritesDone();
        });
      });

  std::optional<Response> response;
  const std::exception_ptr receiving = guarded([&] {
    std::map<int32_t, std::unique_ptr<OutputSink>> sinks;
    for (v1::InferResponse message; stream->Read(&message);) {
      if (message.has_accepted() && !response) {
        response = import_accepted(message.accepted());
        acceptance.set_value(message.accepted());
        request.transfer->accept(*response, {});
      } else if (message.has_output()) {
        const int32_t index = message.output().index();
        sinks[index] = request.transfer->open_output(index, import_header(message.output()));
      } else if (message.has_chunk()) {
        sinks.at(message.chunk().index())->write(message.chunk().offset(), message.chunk().data());
      } else if (message.has_progress()) {
        request.transfer->report(message.progress());
      }
    }
  });
  if (!response) acceptance.set_value(std::nullopt);
  const std::exception_ptr unsent = sending.get();
  const grpc::Status status = stream->Finish();
  if (receiving || unsent) std::rethrow_exception(receiving ? receiving : unsent);
  if (!status.ok() || !response) fail(Code::Unavailable, "{}: {}", url, status.error_message());
}

}  // namespace convserve
