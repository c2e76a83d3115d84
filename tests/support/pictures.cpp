#include "tests/support/pictures.h"

#include <jpeglib.h>
#include <zlib.h>

namespace weft::test {

Tensor scene(int number, std::int64_t height, std::int64_t width) {
  const Tensor phases = weft::tensor<float>({1, 2.3, 4.1}, {3, 1, 1}) * (number + 1);
  const Tensor down = unsqueeze(linspace(0, 2 + number % 3, height), 1);
  return (128 + 110 * sin(phases + down + linspace(0, 3 + number % 4, width))).to(DType::u8);
}

std::string jpeg_bytes(const Tensor& image, char orientation) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &buffer, &size);
  jpeg.image_height = image.shape()[1];
  jpeg.image_width = image.shape()[2];
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 98, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  std::string exif("Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0\0", 32);
  exif[24] = orientation;
  jpeg_write_marker(&jpeg, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()),
                    exif.size());
  auto pixels = permute(image, {1, 2, 0}).to_vector<std::uint8_t>();
  while (jpeg.next_scanline < jpeg.image_height) {
    JSAMPROW row = &pixels[std::size_t{jpeg.next_scanline} * jpeg.image_width * 3];
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  std::string bytes(buffer, buffer + size);
  jpeg_destroy_compress(&jpeg);
  std::free(buffer);
  return bytes;
}

std::string png16_bytes(const Tensor& image) {
  const auto big_endian = [](std::uint64_t x) {
    return std::string{char(x >> 24), char(x >> 16), char(x >> 8), char(x)};
  };
  const auto bytes_of = [](std::string& text) { return reinterpret_cast<Bytef*>(text.data()); };
  const auto chunk = [&](std::string body) {
    return big_endian(body.size() - 4) + body + big_endian(crc32(0, bytes_of(body), body.size()));
  };
  const Shape& shape = image.shape();
  std::string rows;
  for (std::int64_t i = 0;
       const std::int64_t value : permute(image, {1, 2, 0}).to_vector<std::int64_t>()) {
    if (i++ % (shape[0] * shape[2]) == 0) rows += '\0';  // the row has no filter
    rows += big_endian(value).substr(2);
  }
  uLongf size = compressBound(rows.size());
  std::string packed(size, 0);
  compress(bytes_of(packed), &size, bytes_of(rows), rows.size());
  const std::string format{16, char(shape[0] - 1), 0, 0, 0};
  return "\x89PNG\r\n\x1A\n" +
         chunk("IHDR" + big_endian(shape[2]) + big_endian(shape[1]) + format) +
         chunk("IDAT" + packed.substr(0, size)) + chunk("IEND");
}

void write_photos(const std::string& folder, int count, int first_scene) {
  std::filesystem::create_directories(folder);
  for (int i = 0; i < count; ++i) {
    write_file(folder + "/" + std::to_string(100 + i) + ".jpg",
               jpeg_bytes(scene(first_scene + i, 48 + i % 3 * 9, 48 + i % 4 * 13)));
  }
}

void write_classes(const std::string& folder, int count, std::int64_t height, std::int64_t width) {
  for (int i = 0; i < count; ++i) {
    const std::string own = folder + (i % 2 == 0 ? "/even/" : "/odd/");
    std::filesystem::create_directories(own);
    write_file(own + std::to_string(i) + ".jpg", jpeg_bytes(scene(i, height, width)));
  }
}

double levels_apart(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return INFINITY;
  return max(abs(a.to(Device::cpu()).to(DType::f64) - b.to(Device::cpu()).to(DType::f64)))
      .item<double>();
}

}  // namespace weft::test
