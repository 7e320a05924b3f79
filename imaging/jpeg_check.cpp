#include "imaging/jpeg_check.h"

#include <array>
#include <csetjmp>
#include <cstdio>

// libjpeg's headers need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace convserve {
namespace {

struct Check {
  jpeg_decompress_struct decoder{};
  jpeg_error_mgr errors{};
  std::jmp_buf stop{};
  std::array<char, JMSG_LENGTH_MAX> message{};
};

[[noreturn]] void on_error(j_common_ptr decoder) {
  auto* check = static_cast<Check*>(decoder->client_data);
  decoder->err->format_message(decoder, check->message.data());
  std::longjmp(check->stop, 1);
}

void on_message(j_common_ptr decoder, int /*level*/) {
  const int code = decoder->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC || code == JWRN_BOGUS_PROGRESSION) {
    on_error(decoder);
  }
}

// An error jumps back to here, so this holds nothing with a destructor.
bool reads_whole(Check& check, std::string_view file) {
  if (setjmp(check.stop) != 0) return false;
  jpeg_create_decompress(&check.decoder);
  jpeg_mem_src(&check.decoder, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_read_header(&check.decoder, TRUE);
  jpeg_read_coefficients(&check.decoder);
  return true;
}

}  // namespace

std::optional<std::string> jpeg_data_loss(std::string_view file) {
  Check check;
  check.decoder.err = jpeg_std_error(&check.errors);
  check.decoder.client_data = &check;
  check.errors.error_exit = on_error;
  check.errors.emit_message = on_message;
  const bool is_whole = reads_whole(check, file);
  jpeg_destroy_decompress(&check.decoder);
  return is_whole ? std::nullopt : std::optional<std::string>(check.message.data());
}

}  // namespace convserve
