// All that the shared GPU code knows of CUDA, HIP and the CPU emulator.
#pragma once

#if defined(SIMSEARCH_HIP)
#include <hip/hip_runtime.h>
#else
#include <cuda.h>
#include <cuda_runtime.h>
#endif

#include <string>

#include "../errors.h"
#include "../rows.h"

#if defined(SIMSEARCH_HIP)
#define GPU(name) hip##name
#define SS_VENDOR "HIP"
#else
#define GPU(name) cuda##name
#define SS_VENDOR "CUDA"
#endif

#define SS_DEVICE __device__ __forceinline__
#if defined(SIMSEARCH_EMULATED_WAVE)
#define SS_UNROLL
#define SS_UNROLL_BY(n)
#else
#define SS_PRAGMA(text) _Pragma(#text)
#define SS_UNROLL SS_PRAGMA(unroll)
#define SS_UNROLL_BY(n) SS_PRAGMA(unroll n)
#endif

namespace simsearch::gpu {

using StreamHandle = GPU(Stream_t);

#if defined(SIMSEARCH_HIP)
using DeviceProperties = hipDeviceProp_t;
using PointerAttributes = hipPointerAttribute_t;
using Attribute = hipDeviceAttribute_t;
constexpr Attribute kClockRate = hipDeviceAttributeClockRate, kMemoryClockRate = hipDeviceAttributeMemoryClockRate;
inline hipError_t allocate_pinned(void** memory, size_t bytes) { return hipHostMalloc(memory, bytes, 0); }
inline hipError_t free_pinned(void* memory) { return hipHostFree(memory); }

using Context = int;
inline Context current_context() {
  int device = 0;
  (void)hipGetDevice(&device);
  return device;
}
inline void restore_context(Context context) { (void)hipSetDevice(context); }
inline hipError_t select_device(int device, Context current) {
  return device == current ? hipSuccess : hipSetDevice(device);
}
#else
using DeviceProperties = cudaDeviceProp;
using PointerAttributes = cudaPointerAttributes;
using Attribute = cudaDeviceAttr;
constexpr Attribute kClockRate = cudaDevAttrClockRate, kMemoryClockRate = cudaDevAttrMemoryClockRate;
inline cudaError_t allocate_pinned(void** memory, size_t bytes) { return cudaHostAlloc(memory, bytes, 0); }
inline cudaError_t free_pinned(void* memory) { return cudaFreeHost(memory); }

// The driver is not linked. Null if it lacks the function.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault) != cudaSuccess)
    (void)cudaGetLastError();
  return reinterpret_cast<Function*>(function);
}

// cudaSetDevice would start a context on a device that the caller has never used, so the driver's is put back instead.
using Context = CUcontext;
inline Context current_context() {
  static const auto get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  Context context = nullptr;
  if (get) get(&context);
  return context;
}
inline void restore_context(Context context) {
  static const auto set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set && context != current_context()) set(context);
}
inline cudaError_t select_device(int device, Context current) {
  int selected = -1;
  return current && cudaGetDevice(&selected) == cudaSuccess && selected == device ? cudaSuccess : cudaSetDevice(device);
}
#endif

inline void check(GPU(Error_t) error, const char* doing) {
  if (error == GPU(Success)) return;
  (void)GPU(GetLastError)();  // or the next launch would report it again
  throw DeviceError(std::string(SS_VENDOR " failed while ") + doing + ": " + GPU(GetErrorString)(error));
}

inline void check_launch() { check(GPU(GetLastError)(), "launching a kernel"); }

// 0 if the card does not say.
inline int attribute(Attribute which, int device) {
  int value = 0;
  if (GPU(DeviceGetAttribute)(&value, which, device) != GPU(Success)) (void)GPU(GetLastError)();
  return value;
}

#if defined(SIMSEARCH_HIP) && !defined(__HIP_PLATFORM_NVIDIA__)
inline std::string architecture(const DeviceProperties& properties) { return properties.gcnArchName; }

// ROCm does not report it. Instinct cards have 1 or 2, and those for graphics 16, or 32 from RDNA 3 on.
inline int float64_ratio(const DeviceProperties& properties, int) {
  for (const char* instinct : {"gfx906", "gfx908", "gfx90a", "gfx94", "gfx95"}) {
    if (architecture(properties).rfind(instinct, 0) == 0) return 2;
  }
  return properties.major >= 11 ? 32 : 16;
}
#else
inline std::string architecture(const DeviceProperties&) { return ""; }

inline int float64_ratio(const DeviceProperties&, int device) {
  int ratio = 0;
  if (cudaDeviceGetAttribute(&ratio, cudaDevAttrSingleToDoublePrecisionPerfRatio, device) != cudaSuccess)
    (void)cudaGetLastError();
  return ratio;
}
#endif

#if defined(__CUDACC__) || defined(__HIP__) || defined(SIMSEARCH_EMULATED_WAVE)

// One host build serves cards of both widths, so host code asks DeviceInfo instead.
#if defined(SIMSEARCH_EMULATED_WAVE)
constexpr int kWave = SIMSEARCH_EMULATED_WAVE;
#elif defined(__AMDGCN_WAVEFRONT_SIZE)
constexpr int kWave = __AMDGCN_WAVEFRONT_SIZE;
#elif defined(__GFX9__)
constexpr int kWave = 64;
#else
constexpr int kWave = 32;
#endif

// Every lane of a wave must reach each of these.
#if defined(__CUDACC__)
template <class T>
SS_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0u, value, lane);
}
template <class T>
SS_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}
SS_DEVICE uint64_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
SS_DEVICE void sync_wave() { __syncwarp(); }
#else
template <class T>
SS_DEVICE T shuffle(T value, int lane) {
  return __shfl(value, lane);
}
template <class T>
SS_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor(value, mask);
}
SS_DEVICE uint64_t ballot(bool vote) { return __ballot(vote); }
SS_DEVICE void sync_wave() {
  __threadfence_block();
  (void)__ballot(true);
}
#endif

// Reads what another block has written, and made visible with __threadfence.
template <class T>
SS_DEVICE T read_fresh(const T* at) {
  return *static_cast<const volatile T*>(at);
}

// Adds the products of four signed bytes. A card that is not known to have an instruction for it gets the loop.
SS_DEVICE int dot4(int a, int b, int sum) {
#if defined(__CUDA_ARCH__)
  return __dp4a(a, b, sum);
#elif defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx940__) ||   \
    defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__) || defined(__gfx1011__) ||    \
    defined(__gfx1012__) || defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__) || \
    defined(__gfx1033__) || defined(__gfx1034__) || defined(__gfx1035__) || defined(__gfx1036__) || \
    defined(__gfx10_3_generic__) || defined(__gfx9_4_generic__)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
  for (int i = 0; i < 32; i += 8) sum += int8_t(a >> i) * int8_t(b >> i);
  return sum;
#endif
}

SS_DEVICE float widen_half(uint16_t bits) {
#if defined(__CUDA_ARCH__)
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#elif defined(__AMDGCN__)
  return bit_cast<_Float16>(bits);
#else
  return widen_float16(bits);
#endif
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, StreamHandle stream, Arguments... arguments) {
  if (blocks == 0) return;
#if defined(SIMSEARCH_EMULATED_WAVE)
  emulator::launch(blocks, threads, stream, [=] { kernel(arguments...); });
#else
  kernel<<<unsigned(blocks), threads, 0, stream>>>(arguments...);
#endif
  check_launch();
}
#endif

}  // namespace simsearch::gpu
