#pragma once

#include <cpl_error.h>

#include <string>

#include "imaging/file_cursor.h"
#include "imaging/image_file.h"

namespace convserve::gdal {

// One image's files, as the only ones that GDAL can reach, and the errors that GDAL reports of
// them.
//
// A file's tags can name other files and URLs, which GDAL would open. So its file systems are
// replaced by one that knows only the sandbox which the calling thread has entered. Every call to
// GDAL is made inside a Scope, and a sandbox outlives the datasets that were opened in it.
class Sandbox {
 public:
  // Before any other use of GDAL.
  static void replace_file_systems();

  // A file without bytes is a folder, which holds its sidecars.
  Sandbox(ImageFile file, bool is_writable) : file_(std::move(file)), is_writable_(is_writable) {}

  class Scope {
   public:
    explicit Scope(Sandbox& sandbox);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Sandbox* outer_;
  };

  // The image's, for GDAL.
  std::string path() const;

  // What has been reported since the last call: the first error, or else the first warning that
  // pixels were lost. If one of the files has failed, this throws that failure.
  std::string take_error();
  // Whether GDAL has tried to write a sidecar, for what the format cannot hold.
  bool has_refused_a_write() const { return has_refused_a_write_; }

 private:
  friend class SandboxFileSystem;

  static void report(CPLErr level, CPLErrorNum number, const char* message);
  // Null if there is no such file.
  std::shared_ptr<ByteBuffer> find(std::string_view path, bool writes);

  ImageFile file_;
  bool is_writable_;
  bool has_refused_a_write_ = false;
  HeldFailure failure_;
  std::string error_;
};

}  // namespace convserve::gdal
