// `amx-int8`: the sketch scan on tdpbusd, 32 rows by 32 queries at a time. A panel of 16 queries already has the
// layout of a B tile. Few queries are bound by memory, and go to the VNNI scan.
#include "int8_scan.h"

namespace simsearch::cpu {
namespace {

class Tiles {
 public:
  Tiles() {
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } config;
    asm volatile("ldtilecfg %0" : : "m"(config) : "memory");
  }
  ~Tiles() { _tile_release(); }
};

struct Strided {
  const char* data;
  int64_t stride;
};

// A tile's rows must be evenly spaced. Those of a list are copied.
Strided tile_rows(const Scan& scan, int row, char* scratch) {
  const char* const* x = scan.row + row;
  if (scan.adjacent && row + 16 <= scan.rows) return {x[0], x[1] - x[0]};
  for (int r = 0; r < 16; ++r) memcpy(scratch + r * scan.query_bytes, x[r], scan.query_bytes);
  return {scratch, scan.query_bytes};
}

void scan_codes(const Scan& scan) {
  if (scan.panel == 1) return kAvx512Int8.scan(scan);
  Tiles tiles;
  alignas(64) Words sums[2][32];
  // The first queries to meet a block share the fetching of the rows that come next.
  const int fetches = scan.first_query ? 0 : int(ceil_div(32, ceil_div(scan.end_query, 32)));
  for (int row = 0; row < scan.rows; row += 32) {
    const Strided a = tile_rows(scan, row, scan.scratch);
    const Strided b = tile_rows(scan, row + 16, scan.scratch + 16 * scan.query_bytes);
    for (int query = scan.first_query, next = 32; query < scan.end_query; query += 32, next += fetches) {
      const char* low = scan.queries + query * scan.query_bytes;
      const char* high = low + 16 * scan.query_bytes;
      asm volatile("" ::: "memory");  // GCC does not know that tile loads read memory
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
      for (int64_t j = 0; j < scan.query_bytes; j += 64) {
        for (int r = next; r < lesser(64, next + fetches); ++r) __builtin_prefetch(scan.row[row + r] + j, 0, 2);
        _tile_loadd(4, a.data + j, a.stride);
        _tile_stream_loadd(6, low + 16 * j, 64);
        _tile_dpbusd(0, 4, 6);
        _tile_loadd(5, b.data + j, b.stride);
        _tile_dpbusd(1, 5, 6);
        _tile_stream_loadd(7, high + 16 * j, 64);
        _tile_dpbusd(2, 4, 7);
        _tile_dpbusd(3, 5, 7);
      }
      _tile_stored(0, sums[0], 64);
      _tile_stored(1, sums[0] + 16, 64);
      _tile_stored(2, sums[1], 64);
      _tile_stored(3, sums[1] + 16, 64);
      asm volatile("" : : "r"(sums) : "memory");
      for (int half = 0; half < 2; ++half) {
        const Words bias = load<Words>(scan.bias + query + 16 * half);
        for (int first = 0; first < 32; first += 16) {
          select_queries<16>(scan, query + 16 * half, row + first,
                             [&](int r) { return to_floats(sums[half][first + r] + bias); });
        }
      }
    }
  }
}

void scan_coarse(const Scan& scan) { kAvx512Int8.scan_coarse(scan); }

int32_t multiply(const Scan& scan, int query, const uint8_t* codes) { return kAvx512Int8.multiply(scan, query, codes); }

}  // namespace

const Scanner kAmxInt8{scan_codes, 4, kLanes, scan_coarse, multiply};

}  // namespace simsearch::cpu
