// The queries or the rows of one of the exact scan's tiles, on their way to shared memory as float64. Both are lines.
// Types and layouts are told apart at run time, since multiplying in float64 leaves time for that.
#pragma once

#include "exact.h"

namespace simsearch::gpu {

struct alignas(16) TwoDoubles {
  double v[2];
};

// A slice has 4 kMembers elements of each line. Its sides are laid out as the tensor cores take them: a row's elements
// in pairs, and two queries side by side. Neighbours change places in every other run of 16 elements, so that no load
// or store meets one bank twice.
template <int kLines, int kMembers>
struct RowSlice {
  TwoDoubles pairs[kMembers / 4][2][kLines][4];

  // Elements 4 member + 2 half, and the next.
  SS_DEVICE TwoDoubles& at(unsigned line, unsigned member, int half) {
    return pairs[member / 4][half][line ^ member / 4][member % 4];
  }
  SS_DEVICE void put(unsigned line, unsigned member, const Four<float>& x) {
    SS_UNROLL for (int half = 0; half < 2; ++half) at(line, member, half) = {{x.v[2 * half], x.v[2 * half + 1]}};
  }
};

template <int kLines, int kMembers>
struct QuerySlice {
  TwoDoubles pairs[kMembers / 4][4][kLines / 2][4];

  // Element 4 member + w, of lines 2 couple and the next.
  SS_DEVICE TwoDoubles& at(unsigned couple, unsigned member, int w) {
    return pairs[member / 4][w][couple ^ member / 4][member % 4];
  }
  SS_DEVICE void put(unsigned line, unsigned member, const Four<float>& x) {
    SS_UNROLL for (int w = 0; w < 4; ++w) at(line / 2, member, w).v[line % 2] = x.v[w];
  }
};

// Where one side is read from.
struct Side {
  explicit Side(const Rows& rows)
      : rows(rows), size(size_of(rows.type)), in_fours(rows.type == Type::f32 && reads_in_fours(rows)) {}

  Rows rows;
  int size;  // of an element
  bool in_fours;
};

// kMembers threads load a line, four elements each, and fetch kAhead slices at once.
template <class Shape, int kLines, bool kOfFloats>
class SideLoader {
 public:
  static constexpr int kMembers = Shape::kMembers, kAhead = Shape::kAhead;
  static constexpr int kAtOnce = Shape::kThreads / kMembers, kPasses = kLines / kAtOnce;
  static_assert(kLines % kAtOnce == 0);

  static SS_DEVICE int member() { return threadIdx.x % kMembers; }
  static SS_DEVICE int line(int pass) { return pass * kAtOnce + threadIdx.x / kMembers; }

  // start(i) is where line i begins.
  template <class Start>
  SS_DEVICE SideLoader(const Side& source, Start start)
      : rows_(source.rows),
        type_(kOfFloats ? Type::f32 : rows_.type),
        size_(kOfFloats ? 4 : source.size),
        in_fours_(source.in_fours) {
    SS_UNROLL for (int p = 0; p < kPasses; ++p) starts_[p] = start(line(p));
  }

  // Of the slices from element `first` on. Types of up to 32 bits stay as they are, since converting would wait for
  // them.
  SS_DEVICE void fetch(int first) {
    const auto element = [&](int slot, int w) {
      return lesser(first + 4 * (slot * kMembers + member()) + w, int(rows_.dim) - 1);
    };
    if (in_fours_) {
      SS_UNROLL for (int i = 0; i < kAhead * kPasses; ++i) held_[i / kPasses][i % kPasses] =
          FloatReader::four(rows_, starts_[i % kPasses], unsigned(element(i / kPasses, 0)) / 4);
      return;
    }
    const auto read_with = [&](auto read) {
      SS_UNROLL for (int i = 0; i < 4 * kAhead; ++i) {
        const int64_t offset = element(i / 4, i % 4) * (kOfFloats ? 4 : rows_.stride);
        SS_UNROLL for (int p = 0; p < kPasses; ++p) held_[i / 4][p].v[i % 4] = read(starts_[p] + offset);
      }
    };
    if (size_ == 4) return read_with([](const char* at) { return *reinterpret_cast<const float*>(at); });
    if (size_ == 2) return read_with(bits_at<uint16_t>);
    if (size_ == 1) return read_with(bits_at<uint8_t>);
    read_with([&](const char* at) {
      const int64_t bits = *reinterpret_cast<const int64_t*>(at);
      return type_ == Type::f64   ? float(bit_cast<double>(bits))
             : type_ == Type::i64 ? float(bits)
                                  : float(uint64_t(bits));
    });
  }

  // What was fetched, of lines that had `left` more elements.
  template <class Slice>
  SS_DEVICE void put(int left, Slice (&slices)[kAhead]) {
    const auto change = [&](auto to) {
      SS_UNROLL for (int i = 0; i < 4 * kPasses * kAhead; ++i) {
        const int slot = i / 4 / kPasses;
        float& x = held_[slot][i / 4 % kPasses].v[i % 4];
        x = to(bit_cast<uint32_t>(x), 4 * (slot * kMembers + member()) + i % 4);
      }
    };
    if (type_ == Type::f16 || type_ == Type::bf16) {
      change([&](uint32_t bits, int) { return HalfReader::widen(rows_, uint16_t(bits)); });
    } else if (type_ != Type::f32 && size_ < 8) {
      const int spare = 32 - 8 * size_;
      const bool is_signed = type_ == Type::i8 || type_ == Type::i16 || type_ == Type::i32;
      change([&](uint32_t bits, int) { return is_signed ? float(int32_t(bits << spare) >> spare) : float(bits); });
    }
    if (left < 4 * kMembers * kAhead)
      change([&](uint32_t bits, int j) { return j < left ? bit_cast<float>(bits) : 0; });
    SS_UNROLL for (int i = 0; i < kPasses * kAhead; ++i) {
      squares[i % kPasses].add(held_[i / kPasses][i % kPasses]);
      slices[i / kPasses].put(line(i % kPasses), member(), held_[i / kPasses][i % kPasses]);
    }
  }

  SignedSquare squares[kPasses] = {};  // this thread's share

 private:
  template <class Word>
  static SS_DEVICE float bits_at(const char* at) {
    return bit_cast<float>(uint32_t(*reinterpret_cast<const Word*>(at)));
  }

  const Rows& rows_;
  const Type type_;
  const int size_;
  const bool in_fours_;
  const char* starts_[kPasses];
  Four<float> held_[kAhead][kPasses] = {};
};

}  // namespace simsearch::gpu
