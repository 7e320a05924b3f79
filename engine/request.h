#pragma once

#include <expected>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "graph/geometry/image_size.h"
#include "graph/layout.h"
#include "graph/rewrites/excerpt.h"
#include "graph/tensor.h"
#include "repository/datatypes.h"

// What transports and the engine say to each other. It is KServe's data model, free of any
// wire format.

namespace convserve {

class ByteBuffer;
class Claim;
class Transfer;

// A tensor as it travels. Nothing in it has been checked against anything else.
struct WireTensor {
  std::string name;
  std::string datatype;
  Shape shape;
  std::string_view bytes;
  // Keeps `bytes` alive. Without it, the transport does so until it has the reply.
  std::shared_ptr<const void> owner;
  // In place of `bytes`: elements, or one file, that are still on their way or lie on disk.
  std::shared_ptr<ByteBuffer> stream;
  // The layout of those elements. Without it, Transfer::accept() says which they are to have.
  std::optional<AxisOrder> order;

  static WireTensor of(std::string name, const Tensor& tensor);
  static WireTensor of_strings(std::string name, Shape shape,
                               const std::vector<std::string>& strings);

  // These refuse bytes that do not match the datatype and the shape.
  Tensor tensor() const;
  std::vector<std::string_view> strings() const;
};

struct OutputRequest {
  std::string name;
  std::optional<int64_t> classification;
  std::optional<bool> argmax;
  std::optional<double> threshold;
  std::optional<std::string> encoding;
  std::optional<int64_t> quality;
  std::optional<int64_t> bit_depth;
  bool pyramid = false;
  bool keep_location = false;
  bool palette = false;
};

// In the pixels of the upright image, at the chosen level.
struct Region {
  int64_t x = 0;
  int64_t y = 0;
  int64_t width = 0;
  int64_t height = 0;

  // From "X,Y,W,H".
  static Region parse(std::string_view written);
  std::string format() const { return text("{},{},{},{}", x, y, width, height); }
  // Its rows and columns.
  Box box() const { return {{y, y + height}, {x, x + width}}; }
};

struct Request {
  std::string model;
  std::string version;
  std::vector<WireTensor> inputs;
  // If there are none, every output is returned as `every_output` says.
  std::vector<OutputRequest> outputs;
  OutputRequest every_output;
  // For encoded images: the level of a pyramid, and the only part whose result is wanted.
  int64_t level = 0;
  std::optional<Region> region;
  // In place of a region, for one of several workers. A Zarr result's chunks then have that side.
  std::optional<Block> block;
  int64_t chunk_side = 0;
  // Triton's parameters, which count where dynamic_batching allows. Zero means the default.
  int64_t priority = 0;
  int64_t timeout_microseconds = 0;
  // The memory that the transport holds for it.
  int64_t message_bytes = 0;
  // No message has to hold the reply, so it may be of any size.
  bool is_in_process = false;
  // The thread that calls infer() only waits for the reply, and so may compute the request itself.
  bool lends_thread = false;
  // What the transport found wrong. The engine replies with it, so that it counts for the model.
  std::optional<Error> defect;
  // If set, the outputs go here as they are made, and the reply has none.
  std::shared_ptr<Transfer> transfer;
  // Throws once the client has gone or its deadline has passed.
  std::function<void()> check_wanted = [] {};
};

struct Response {
  std::string model;
  std::string version;
  std::vector<WireTensor> outputs;
  std::map<std::string, std::variant<double, std::string>> parameters;
  // The request's part of --max-queue-bytes, for the transport to hold until the reply has left.
  std::shared_ptr<Claim> buffers;

  // What was done to the first image, in words.
  std::string preprocessing() const;
  // As parameters for that image of the request, unless it changes nothing.
  void add_mapping(const ImageMapping& mapping, size_t image);
};

using Reply = std::expected<Response, Error>;

}  // namespace convserve
