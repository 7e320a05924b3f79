#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/option_sources.h"
#include "cli/serve_options.h"
#include "engine/version.h"

namespace convserve {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

struct Options {
  EngineOptions engine;
  ServeOptions serve;
  InferOptions infer;
  InspectOptions inspect;
  Connection status;
  std::string log_format = "text";
};

// An empty value leaves the option unset.
std::string count_or_auto(std::string count) {
  if (count == "auto") return "";
  if (from_one_to(1024)(count).empty()) return count;
  throw CLI::ValidationError("'" + count + "' is neither auto nor a number from 1 to 1024");
}

void add_client_options(CLI::App& command, Connection& server) {
  add_switch(command, "--tls", server.uses_tls,
             "Reach the server over TLS; the next three imply it");
  add_setting(command, "--root-cert", server.tls.root,
              "What the server's certificate must be signed by")
      ->type_name("FILE");
  add_setting(command, "--client-cert", server.tls.certificate, "For mutual TLS")
      ->type_name("FILE");
  add_setting(command, "--client-key", server.tls.key, "Its private key")->type_name("FILE");
  add_setting(command, "--token", server.token,
              "The bearer token; CONVSERVE_TOKEN keeps it out of ps");
  add_setting(command, "--token-file", server.token_file, "Or a file whose first token is sent")
      ->type_name("FILE");
}

void add_gpu_options(CLI::App& command, GpuSettings& gpu) {
  add_setting(command, "--gpu-fusion", gpu.fusion,
              "cuDNN's fused engines: ready, compiled (slow to plan) or off")
      ->check(CLI::IsMember({"ready", "compiled", "off"}).description(""));
  add_setting(command, "--gpu-layout", gpu.layout, "nchw, nhwc, or auto for nchw only at fp32")
      ->check(CLI::IsMember({"auto", "nchw", "nhwc"}).description(""));
  add_setting(command, "--gpu-heuristic", gpu.heuristic,
              "How cuDNN ranks engines: a, or b (slower to plan)")
      ->check(CLI::IsMember({"a", "b"}).description(""));
  add_size(command, "--gpu-workspace", gpu.workspace,
           "Prefer cuDNN's engines that need no more [1/16 of the memory limit, up to 1GiB]");
  add_switch(command, "--gpu-graphs", gpu.uses_graphs, "Replay each plan as a CUDA graph [true]");
  add_switch(command, "--gpu-memory-pool", gpu.uses_memory_pool,
             "Allocate from CUDA's stream-ordered pool [true]");
  add_switch(command, "--gpu-peer-copies", gpu.uses_peer_copies,
             "Copy directly between GPUs; false stages through the host [true]");
  add_setting(command, "--gpu-timeout-secs", gpu.timeout_seconds,
              "A GPU that does not answer for this long has failed; 0 waits for ever")
      ->check(CLI::Range(0, 1 << 24).description(""));
}

void add_device_options(CLI::App& command, DeviceOptions& options) {
  add_setting(command, "--devices", options.devices,
              "Where to compute: auto, cpu, cuda (every GPU), or a list such as cuda:0,cuda:1");
  add_setting(command, "--shard-min-pixels", options.shard_min_pixels,
              "An image at least this large is split across the devices")
      ->check(from_one_to(int64_t{1} << 52));
  add_setting(command, "--threads", options.threads,
              "Compute threads [the CPUs that the cgroup allows]")
      ->check(from_one_to(1024));
  add_setting(command, "--executors", options.executors,
              "Requests that compute at once on a CPU device; auto follows the load [auto]")
      ->transform(count_or_auto)
      ->type_name("auto|N");
  add_size(command, "--device-memory-limit", options.memory_limit,
           "For each device, as in 512MiB or 2GB [half of memory, shared out]");
  add_setting(command, "--precision", options.precision, "fp32 or bf16, or on a GPU tf32 or fp16")
      ->check(CLI::IsMember({"fp32", "tf32", "fp16", "bf16"}).description(""));
  add_setting(command, "--cpu-kernels", options.cpu_kernels,
              "auto, or onednn for only its convolutions and products")
      ->check(CLI::IsMember({"auto", "onednn"}).description(""));
  add_gpu_options(command, options.gpu);
}

void add_engine_options(CLI::App& command, EngineOptions& options) {
  add_device_options(command, options.device);
  add_setting(command, "--plan-cache-size", options.plan_cache_size,
              "Input shapes kept planned for each model")
      ->check(from_one_to(1 << 16));
  add_setting(command, "--max-image-pixels", options.max_image_pixels,
              "Most pixels of encoded images that are decoded at once")
      ->check(from_one_to(int64_t{1} << 40));
  add_setting(command, "--spill-dir", options.spill_folder,
              "For tensors that must be kept and do not fit [TMPDIR, else /var/tmp]")
      ->type_name("DIR");
  add_size(command, "--max-spill-bytes", options.max_spill_bytes,
           "In spill files at once [the disk's free room]");
}

CLI::App& add_serve(CLI::App& app, Options& options) {
  CLI::App& command =
      *app.add_subcommand("serve", "Serve a model repository, or one model, over HTTP and gRPC");
  add_serve_options(command, options.serve, options.engine);
  add_setting(command, "--log-format", options.log_format, "text or json")
      ->check(CLI::IsMember({"text", "json"}).description(""));
  add_engine_options(command, options.engine);
  return command;
}

// Returns the option that names a config.
CLI::Option* add_image_options(CLI::App& command, ImageOptions& image) {
  command
      .add_option("--level", image.level, "Of a pyramidal TIFF or a slide; 0 is the largest [0]")
      ->check(CLI::Range(0, 1 << 16).description(""));
  const auto set_region = [&image](const std::string& written) {
    try {
      image.region = Region::parse(written);
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  };
  command
      .add_option_function<std::string>("--region", set_region,
                                        "Compute only this part, in the level's pixels")
      ->type_name("X,Y,W,H");
  return command.add_option("--image-config", image.config, "The image.pbtxt for a model file");
}

CLI::App& add_infer(CLI::App& app, Options& options) {
  CLI::App& command =
      *app.add_subcommand("infer", "Run a model on image or .npy files, here or on a server");
  InferOptions& infer = options.infer;
  command
      .add_option("MODEL", infer.model,
                  "An ONNX file or a model's folder; with --url, NAME[:VERSION]")
      ->required();
  command
      .add_option(
          "INPUT", infer.inputs,
          "Files and folders, with a job for each file, or NAME=PATH for each of a model's inputs")
      ->required();
  command
      .add_option("-o,--output", infer.outputs,
                  "A .png, .jpg, .tif, .nii, .nii.gz, .zarr, .npy, .json or .geojson, a folder, or "
                  "NAME=PATH for one of several outputs")
      ->allow_extra_args(false);
  CLI::Option* url = command.add_option("--url", infer.server.url, "The server to send to")
                         ->type_name("HOST:PORT");
  CLI::Option* top_k = command.add_option("--top-k", infer.top_k, "Print the best classes")
                           ->check(from_one_to(1'000'000));
  CLI::Option* argmax =
      command.add_flag("--argmax", infer.argmax, "Write each pixel's best class")->excludes(top_k);
  command
      .add_option("--threshold", infer.threshold,
                  "Write 1 where the output is above this, else 0; for objects, the least score")
      ->excludes(top_k, argmax);
  command.add_flag("--json", infer.json, "Print a line of JSON for each job");
  command
      .add_option("--overlay", infer.overlay,
                  "Draw the objects or the mask on the picture, in this file or folder")
      ->type_name("PATH");
  command.add_option("--quality", infer.quality, "JPEG quality [95]")->check(from_one_to(100));
  command
      .add_option("--format", infer.format,
                  "For files written to a folder [the input's for TIFF, NIfTI and Zarr, png for "
                  "other images, else npy]")
      ->check(CLI::IsMember(
          {"png", "jpeg", "tiff", "nifti", "nifti_gz", "zarr", "npy", "json", "geojson"}));
  command.add_option("--zarr-format", infer.zarr_format, "The version of a Zarr result [3]")
      ->check(CLI::IsMember({2, 3}));
  command.add_option("--bit-depth", infer.bit_depth, "Of a PNG or TIFF picture [8]")
      ->check(CLI::IsMember({8, 16}));
  command.add_flag("--pyramid", infer.pyramid, "Add reduced levels to a TIFF");
  command.add_flag("--palette", infer.palette,
                   "Give a mask a colour table, so that viewers show its classes");
  command.add_flag("--keep-location", infer.keep_location,
                   "Keep a photograph's GPS position and serial numbers in the result");
  add_image_options(command, infer.image)->excludes(url);
  command.add_option("--labels", infer.labels, "The labels.txt for a model file")->excludes(url);
  add_client_options(command, infer.server);
  add_engine_options(command, options.engine);
  return command;
}

CLI::App& add_inspect(CLI::App& app, Options& options) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Show a model's plan: each step's kernel, and its memory");
  InspectOptions& inspect = options.inspect;
  command.add_option("MODEL", inspect.model, "An ONNX file or a model's folder")->required();
  CLI::Option* inputs =
      command.add_option("INPUT", inspect.inputs,
                         "An image or .npy file in place of --shape, or NAME=PATH for each input");
  add_image_options(command, inspect.image);
  command
      .add_option("--shape", inspect.shapes,
                  "As in 1x3x224x224, or NAME=SHAPE for each of several inputs")
      ->allow_extra_args(false)
      ->excludes(inputs);
  command.add_flag("--json", inspect.json, "Print one JSON object");
  command.add_flag("--profile", inspect.profile, "Run it on random input and time each step");
  add_engine_options(command, options.engine);
  return command;
}

CLI::App& add_status(CLI::App& app, Options& options) {
  CLI::App& command =
      *app.add_subcommand("status", "List a server's models; exit 0 if it is ready");
  command.add_option("--url", options.status.url, "The server [127.0.0.1, at --grpc-port]")
      ->type_name("HOST:PORT");
  add_setting(command, "--grpc-port", options.serve.grpc_port, "Of a server on this host")
      ->check(port_number());
  add_client_options(command, options.status);
  return command;
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app("convserve: an inference server for ONNX convolutional networks", "convserve");
  app.set_version_flag("--version", version_report);
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App* /*command*/, const CLI::Error& error) {
    return printable(error.what()) + "\nRun with --help for more information.\n";
  });
  app.footer("Settings also come from CONVSERVE_* variables and from --config; flags win.");
  const CLI::App& serve_command = add_serve(app, options);
  const CLI::App& infer_command = add_infer(app, options);
  const CLI::App& inspect_command = add_inspect(app, options);
  const CLI::App& status_command = add_status(app, options);
  const CLI::App& operators_command =
      *app.add_subcommand("operators", "List the supported ONNX operators and their limits");
  add_device_options(
      *app.add_subcommand("selftest", "Check each device against the reference implementation"),
      options.engine.device);

  try {
    parse_options(app, argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kWrongUsage;
  }
  if (options.log_format == "json") set_log_format(LogFormat::Json);
  if (options.status.url.empty())
    options.status.url = text("127.0.0.1:{}", options.serve.grpc_port);
  if (serve_command.parsed()) return serve(options.serve, options.engine);
  if (infer_command.parsed()) return infer(options.infer, options.engine);
  if (inspect_command.parsed()) return inspect(options.inspect, options.engine);
  if (status_command.parsed()) return status(options.status);
  if (operators_command.parsed()) return list_operators();
  return run_selftest(options.engine.device);
}

}  // namespace
}  // namespace convserve

int main(int argc, char** argv) {
  // A write past a limit on file size then fails, as on a full disk, and does not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return convserve::run(argc, argv);
  } catch (const std::exception& exception) {
    if (convserve::log_format() == convserve::LogFormat::Json) {
      convserve::log_error(exception.what());
    } else {
      std::cerr << "error: " << convserve::printable(exception.what()) << '\n';
    }
    const bool is_usage = dynamic_cast<const convserve::UsageError*>(&exception) != nullptr;
    return is_usage ? convserve::kWrongUsage : convserve::kFailure;
  }
}
