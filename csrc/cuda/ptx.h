// Wrappers for the instructions of Ampere and Hopper that the scans on tensor cores use.
#pragma once

#include "../gpu/readers.h"

namespace simsearch::gpu::ptx {

SS_DEVICE uint32_t shared_address(const void* pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

// ---- Ampere ----

// Sixteen bytes from global to shared memory, or zeros.
SS_DEVICE void copy_async(void* to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(real ? 16 : 0)
               : "memory");
}

SS_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
SS_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// 16 x 8 sums += 16 x 32 bytes times 32 x 8 bytes, spread over a warp.
SS_DEVICE void mma(int (&sums)[4], int a0, int a1, int a2, int a3, int b0, int b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// The same for the bits of 16 x 8 floats times 8 x 8, which must be `rounded`.
SS_DEVICE void mma(float (&sums)[4], const int (&a)[4], int b0, int b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four matrices of 8 x 4 words, from shared memory. Each lane names one line, and gets one word of each matrix.
SS_DEVICE void load_matrices(int (&words)[4], const void* line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(line))
               : "memory");
}

// ---- Hopper ----

struct Barrier {
  uint64_t state;

  SS_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  SS_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  SS_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  SS_DEVICE void wait(int phase) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(this)),
        "r"(phase)
        : "memory");
  }
};

SS_DEVICE void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// One box of a tensor map by the copy engine, which tells the barrier when it has landed.
SS_DEVICE void load_box(void* to, const CUtensorMap& map, int column, int row, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier))
      : "memory");
}

template <int kRegisters>
SS_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
SS_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Of an operand whose rows are 128 swizzled bytes, in groups of eight.
SS_DEVICE uint64_t descriptor(const void* tile) {
  return (shared_address(tile) & 0x3ffff) >> 4 | uint64_t(1) << 16 | uint64_t(1024 >> 4) << 32 | uint64_t(1) << 62;
}

SS_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
SS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of the sums across a wait.
SS_DEVICE void pin(int (&sums)[128]) {
  SS_UNROLL for (int i = 0; i < 128; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}
SS_DEVICE void pin(float (&sums)[128]) {
  SS_UNROLL for (int i = 0; i < 128; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// A copy of one sum, made where it is written. After a plain cast of a float, ptxas would wait for every wgmma.
SS_DEVICE int bits_of(int sum) {
  int bits;
  asm volatile("mov.b32 %0, %1;" : "=r"(bits) : "r"(sum));
  return bits;
}
SS_DEVICE int bits_of(float sum) {
  int bits;
  asm volatile("mov.b32 %0, %1;" : "=r"(bits) : "f"(sum));
  return bits;
}

#define SS_SUMS4(kind, i) kind(sums[i]), kind(sums[i + 1]), kind(sums[i + 2]), kind(sums[i + 3])
#define SS_SUMS16(kind, i) SS_SUMS4(kind, i), SS_SUMS4(kind, i + 4), SS_SUMS4(kind, i + 8), SS_SUMS4(kind, i + 12)
#define SS_SUMS64(kind, i) SS_SUMS16(kind, i), SS_SUMS16(kind, i + 16), SS_SUMS16(kind, i + 32), SS_SUMS16(kind, i + 48)
#define SS_WGMMA(shape, kind, scales)                                                                     \
  asm volatile(                                                                                           \
      "{ .reg .pred accumulate; setp.ne.b32 accumulate, %130, 0;\n"                                       \
      "wgmma.mma_async.sync.aligned." shape                                                               \
      " {"                                                                                                \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                            \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "                  \
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "                  \
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "                  \
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "                  \
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "                  \
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "      \
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, " \
      "%128, %129, accumulate" scales "; }"                                                               \
      : SS_SUMS64(kind, 0), SS_SUMS64(kind, 64)                                                           \
      : "l"(a), "l"(b), "r"(int(accumulate)))

// 64 x 256 sums (+)= 64 x 32 bytes times 32 x 256 bytes, spread over a warpgroup.
SS_DEVICE void wgmma(int (&sums)[128], uint64_t a, uint64_t b, bool accumulate) {
  SS_WGMMA("m64n256k32.s32.s8.s8", "+r", "");
}

// The same where the bytes are those of floats. It cuts off their low 13 bits.
SS_DEVICE void wgmma(float (&sums)[128], uint64_t a, uint64_t b, bool accumulate) {
  SS_WGMMA("m64n256k8.f32.tf32.tf32", "+f", ", 1, 1");
}

}  // namespace simsearch::gpu::ptx
