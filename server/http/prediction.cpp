#include "server/http/prediction.h"

#include "base/text.h"
#include "engine/listings.h"
#include "engine/transfer.h"
#include "imaging/formats.h"
#include "io/spill_buffer.h"
#include "io/spool.h"
#include "server/http/multipart.h"
#include "server/http/prediction_form.h"

namespace convserve {
namespace {

using Kind = PredictionForm::Kind;

PredictionForm form_for(Service& service, const HttpRequest& request, const ModelName& model) {
  const ModelEntry entry = service.engine.repository().find(model.name, model.version);
  const std::shared_ptr<Model>& ready = entry.ready_model();
  PredictionForm form = with_context("model " + in_quotes(model.name),
                                     [&] { return PredictionForm(ready->served, request.query); });
  form.request.model = model.name;
  form.request.version = model.version;
  return form;
}

class BufferSink : public OutputSink {
 public:
  explicit BufferSink(ByteBuffer& file) : file_(file) {}

  void write(int64_t offset, std::string_view bytes) override {
    file_.write(offset, std::as_bytes(std::span(bytes)));
  }

 private:
  ByteBuffer& file_;
};

// A file whose size is known goes through a pipe, and is computed as it arrives. Any other is
// stored first. The result is stored until it is complete, so a client may read late, a TIFF may go
// back to finish its header, and a failure never looks like a picture.
class Prediction : public Handler,
                   public Transfer,
                   public std::enable_shared_from_this<Prediction> {
 public:
  Prediction(Service& service, const HttpRequest& request, const ModelName& model)
      : engine_(service.engine),
        wake_(request.wake),
        form_(form_for(service, request, model)),
        field_(FormField::of(request.header("content-type"))),
        picture_(std::make_shared<SpillBuffer>(engine_.spill_folder())) {
    if (request.body_size && !field_) {
      file_ = std::make_shared<Spool>(checked_add(*request.body_size, 0), engine_.spill_folder());
    } else {
      engine_.spill_folder().require_room(
          Spool::bytes_beyond_memory(request.body_size.value_or(0)));
      file_ = std::make_shared<SpillBuffer>(engine_.spill_folder());
    }
    try {
      place_ = service.streams.add({});
    } catch (const Error& error) {
      throw HttpError(error.code() == Code::Unavailable ? 503 : 429, error);
    }
  }

  bool wants_body() override {
    return is_finished() || !has_started_ || file_->pipe()->is_writable(wake_);
  }

  void take(std::string_view bytes) override {
    field_ ? field_->take(bytes, std::bind_front(&Prediction::store, this)) : store(bytes);
  }

  void end_body() override {
    if (field_) field_->require_end();
    if (received_ == 0) reject("the body is empty; send a file, as with curl -T picture.jpg");
    if (!has_started_) start();
  }

  std::optional<HttpReply> reply() override {
    if (!is_finished()) return std::nullopt;
    if (form_.kind == Kind::Classes)
      return HttpReply::of_json(as_line({{"classes", read_classes(list_)}}));
    if (form_.kind == Kind::Objects) return HttpReply::of_json(objects_document(list_));
    HttpReply reply{.headers = {{"Content-Type", media_type_of(encoding_)}}, .file = picture_};
    if (const ImageMapping& to = header_.mapping; header_.is_mask)
      reply.headers["Convserve-Mask"] =
          text("{},{},{},{}", to.scale_x, to.scale_y, to.offset_x, to.offset_y);
    reply.held = place_;
    return reply;
  }

  void close() override {
    is_closed_ = true;
    place_.reset();
    if (is_done_) return;
    if (Pipe* pipe = file_->pipe()) pipe->abort(client_gone());
    engine_.recheck_requests();
  }

  void accept(const Response& /*response*/, const std::vector<AxisOrder>& /*orders*/) override {}
  void report(double /*progress*/) override {}

  std::unique_ptr<OutputSink> open_output(size_t /*index*/, const OutputHeader& header) override {
    header_ = header;
    if (form_.kind != Kind::Picture) return std::make_unique<OutputCollector>(header, list_);
    return std::make_unique<BufferSink>(*picture_);
  }

 private:
  // Enough to tell a TIFF or a scan.
  static constexpr int64_t kSignatureBytes = 4;

  static std::string media_type_of(const std::string& name) {
    const Encoding encoding = parse_encoding(name);
    if (is_picture(encoding)) return "image/" + name;
    if (is_zarr(encoding)) return "application/zip";
    return encoding == Encoding::NiftiGzip ? "application/gzip" : "application/octet-stream";
  }

  static Error client_gone() { return {Code::Cancelled, "the client has gone"}; }

  // Throws the engine's failure.
  bool is_finished() const {
    if (!is_done_) return false;
    if (failure_) throw Error(*failure_);
    return true;
  }

  void store(std::string_view bytes) {
    // The model may not need the end of the file.
    if (is_finished()) return;
    file_->write(received_, std::as_bytes(std::span(bytes)));
    received_ += std::ssize(bytes);
    Pipe* pipe = file_->pipe();
    if (pipe == nullptr) return;
    pipe->publish(received_);
    if (!has_started_ && received_ >= kSignatureBytes) start();
  }

  void start() {
    has_started_ = true;
    Request request = std::move(form_.request);
    if (std::optional<std::string>& encoding = request.outputs[0].encoding;
        form_.kind == Kind::Picture)
      encoding = encoding_ = encoding.value_or(encoding_to_suit(*file_));
    request.inputs = {{.datatype = std::string(kBytesDatatype), .shape = {1}, .stream = file_}};
    request.transfer = shared_from_this();
    request.check_wanted = [this] {
      if (is_closed_) throw client_gone();
    };
    engine_.infer(std::move(request), [self = shared_from_this()](const Reply& reply) {
      if (!reply) self->failure_ = reply.error();
      self->is_done_ = true;
      self->wake_();
    });
  }

  Engine& engine_;
  const Wake wake_;
  PredictionForm form_;
  std::optional<FormField> field_;
  std::shared_ptr<void> place_;
  std::shared_ptr<ByteBuffer> file_;
  int64_t received_ = 0;
  bool has_started_ = false;
  std::string encoding_;

  // The engine's threads fill these in before `is_done_`.
  OutputHeader header_;
  WireTensor list_;
  const std::shared_ptr<SpillBuffer> picture_;
  std::optional<Error> failure_;
  std::atomic<bool> is_done_ = false;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace

std::shared_ptr<Handler> open_prediction(Service& service, const HttpRequest& request,
                                         const ModelName& model) {
  return std::make_shared<Prediction>(service, request, model);
}

std::string describe_prediction(Service& service, const HttpRequest& request,
                                const ModelName& model) {
  constexpr std::array kKinds = {"classes", "objects", "picture"};
  const PredictionForm form = form_for(service, request, model);
  return as_line({{"output", form.request.outputs[0].name},
                  {"kind", kKinds[std::to_underlying(form.kind)]},
                  {"labels", form.labels}});
}

}  // namespace convserve
