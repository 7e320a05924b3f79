#include "imaging/jpeg_check.h"

#include <array>
#include <csetjmp>
#include <cstdio>

// libjpeg's headers need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "imaging/file_cursor.h"

namespace convserve {
namespace {

struct Check {
  FileCursor file;
  std::array<JOCTET, 1 << 14> buffer{};
  jpeg_source_mgr source{};
  jpeg_decompress_struct decoder{};
  jpeg_error_mgr errors{};
  std::jmp_buf stop{};
  std::array<char, JMSG_LENGTH_MAX> message{};

  ~Check() { jpeg_destroy_decompress(&decoder); }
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

boolean refill(j_decompress_ptr decoder) {
  auto& check = *static_cast<Check*>(decoder->client_data);
  const int64_t count = check.file.read(check.buffer.data(), std::ssize(check.buffer));
  if (count <= 0) ERREXIT(decoder, JWRN_JPEG_EOF);
  check.source.next_input_byte = check.buffer.data();
  check.source.bytes_in_buffer = count;
  return TRUE;
}

void skip(j_decompress_ptr decoder, long count) {
  auto& check = *static_cast<Check*>(decoder->client_data);
  check.file.seek(count - static_cast<int64_t>(check.source.bytes_in_buffer), SEEK_CUR);
  check.source.bytes_in_buffer = 0;
}

// An error jumps back to here, so neither this nor `read_on` holds anything with a destructor.
bool succeeds(Check& check, void (*read_on)(j_decompress_ptr)) {
  check.decoder.err = jpeg_std_error(&check.errors);
  check.decoder.client_data = &check;
  check.errors.error_exit = on_error;
  check.errors.emit_message = on_message;
  if (setjmp(check.stop) != 0) return false;
  jpeg_create_decompress(&check.decoder);
  check.source = {.init_source = [](j_decompress_ptr) {},
                  .fill_input_buffer = refill,
                  .skip_input_data = skip,
                  .resync_to_restart = jpeg_resync_to_restart,
                  .term_source = [](j_decompress_ptr) {}};
  check.decoder.src = &check.source;
  jpeg_read_header(&check.decoder, TRUE);
  read_on(&check.decoder);
  return true;
}

void read_all_rows(j_decompress_ptr decoder) {
  // The smallest scale still reads every coefficient.
  decoder->scale_denom = 8;
  jpeg_start_decompress(decoder);
  JSAMPARRAY row =
      decoder->mem->alloc_sarray(reinterpret_cast<j_common_ptr>(decoder), JPOOL_IMAGE,
                                 decoder->output_width * decoder->output_components, 1);
  while (decoder->output_scanline < decoder->output_height) jpeg_read_scanlines(decoder, row, 1);
  jpeg_finish_decompress(decoder);
}

}  // namespace

std::optional<std::string> jpeg_data_loss(std::shared_ptr<ByteBuffer> file) {
  Check check{.file = FileCursor(std::move(file))};
  const bool is_whole = succeeds(check, read_all_rows);
  check.file.rethrow();
  return is_whole ? std::nullopt : std::optional<std::string>(check.message.data());
}

// Without a marker or subsampling, libjpeg only guesses.
bool jpeg_holds_ycbcr(std::shared_ptr<ByteBuffer> file) {
  Check check{.file = FileCursor(std::move(file))};
  const jpeg_decompress_struct& header = check.decoder;
  return succeeds(check, [](j_decompress_ptr) {}) && header.jpeg_color_space == JCS_YCbCr &&
         (header.saw_JFIF_marker != 0 || header.saw_Adobe_marker != 0 ||
          header.max_h_samp_factor * header.max_v_samp_factor > 1);
}

}  // namespace convserve
