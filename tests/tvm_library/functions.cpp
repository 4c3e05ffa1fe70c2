// A kernel library that follows TVM's convention, written from its description and with none of Tandem's headers.
// By default it reaches the services through pointers, as code from LLVM does. With PLAIN_NAMES it imports them, as
// C code does; with SYSTEM_LIBRARY too, it registers its functions instead of exporting them.

#include <cstdint>

namespace {

struct Array {
  float* data;
  std::int32_t device_type, device_id, rank;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;

  std::int64_t count() const {
    std::int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= shape[axis];
    return product;
  }
};

union Value {
  std::int64_t integer;
  double real;
  const void* pointer;
};

struct Environment {
  void* for_the_runtime;
  std::int32_t task_count;
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the convention gives these names.
#ifdef PLAIN_NAMES
#define SERVICE(result, name, parameters) result name parameters
#define USE(name) name
#else
#define SERVICE(result, name, parameters) result(*__##name) parameters = nullptr
#define USE(name) __##name
#endif

extern "C" {
SERVICE(void, TVMAPISetLastError, (const char*));
SERVICE(void*, TVMBackendAllocWorkspace, (int, int, std::uint64_t, int, int));
SERVICE(int, TVMBackendFreeWorkspace, (int, int, void*));
SERVICE(int, TVMBackendParallelLaunch, (int (*)(int, void*, void*), void*, int));
SERVICE(int, TVMBackendParallelBarrier, (int, void*));
SERVICE(int, TVMBackendGetFuncFromEnv, (void*, const char*, void**));
SERVICE(int, TVMFuncCall, (void*, void*, int*, int, void*, int*));
int TVMBackendRegisterSystemLibSymbol(const char*, void*);
std::uint16_t __gnu_f2h_ieee(float);
float __gnu_h2f_ieee(std::uint16_t);

// No modules, and room for the tests to write some into a copy of the file.
struct Blob {
  std::uint64_t length = 8, count = 0;
  char room[4096] = "room for modules";
} __tvm_dev_mblob;
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

namespace {

int fail(const char* message) {
  USE(TVMAPISetLastError)(message);
  return -1;
}

bool aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 128 == 0; }

bool follows_convention(Array** arrays, const int* codes, int count) {
  for (int i = 0; i < count; ++i) {
    const Array& array = *arrays[i];
    if (codes[i] != 7 || !aligned(array.data) || array.strides != nullptr || array.byte_offset != 0) return false;
    if (array.bits != 32 || array.lanes != 1 || array.device_type != arrays[0]->device_type) return false;
  }
  return arrays[0]->code == 2;
}

// Each use remembers its handle for good.
template <int Use>
int call(const char* name, Value* values, int* codes, int count) {
  static void* handle = nullptr;
  if (handle == nullptr && USE(TVMBackendGetFuncFromEnv)(nullptr, name, &handle) != 0) return -1;
  Value result;
  int result_code = 4;
  return USE(TVMFuncCall)(handle, values, codes, count, &result, &result_code);
}

struct Reversal {
  Array** arrays;
  float* shared;
};

// After the barrier, each task reads what the others wrote.
int reverse_task(int task, void* environment, void* closure) {
  const auto& [arrays, shared] = *static_cast<Reversal*>(closure);
  const std::int64_t count = arrays[0]->count();
  const int step = static_cast<Environment*>(environment)->task_count;
  auto* own = static_cast<float*>(USE(TVMBackendAllocWorkspace)(1, 0, 4 * count, 2, 32));
  if (own == nullptr || !aligned(own)) return fail("a workspace is misaligned");
  for (std::int64_t i = task; i < count; i += step) {
    if (arrays[0]->data[i] < 0) return fail("an element is negative");
    own[i] = FACTOR * arrays[0]->data[i];
    shared[i] = own[i];
  }
  if (USE(TVMBackendParallelBarrier)(task, environment) != 0) return -1;
  for (std::int64_t i = task; i < count; i += step) arrays[1]->data[i] = shared[count - 1 - i];
  return USE(TVMBackendFreeWorkspace)(1, 0, own);
}

}  // namespace

#ifdef SYSTEM_LIBRARY
#define FUNCTION(name)                                                                           \
  static int name(Array** arrays, int* codes, int count);                                        \
  const int name##_is = TVMBackendRegisterSystemLibSymbol(#name, reinterpret_cast<void*>(name)); \
  static int name(Array** arrays, int* codes, int count)
#else
#define FUNCTION(name) extern "C" int name(Array** arrays, int* codes, int count)
#endif

#define EXPECT(arguments) \
  if (count != (arguments) || !follows_convention(arrays, codes, count)) return fail("the convention is broken")

// y = FACTOR * x, backwards.
FUNCTION(reverse) {
  EXPECT(2);
  const int device = arrays[0]->device_type;
  Reversal closure{arrays,
                   static_cast<float*>(USE(TVMBackendAllocWorkspace)(device, 0, 4 * arrays[0]->count(), 2, 32))};
  if (USE(TVMBackendParallelLaunch)(reverse_task, &closure, 0) != 0) return -1;
  return USE(TVMBackendFreeWorkspace)(device, 0, closure.shared);
}

FUNCTION(add_flat) {
  EXPECT(3);
  if (arrays[0]->rank != 1) return fail("rank 1 is expected");
  for (std::int64_t i = 0; i < arrays[2]->shape[0]; ++i) arrays[2]->data[i] = arrays[0]->data[i] + arrays[1]->data[i];
  return 0;
}

FUNCTION(ones) {
  EXPECT(1);
  for (std::int64_t i = 0; i < arrays[0]->count(); ++i) arrays[0]->data[i] = 1;
  return 0;
}

// For the device ext_dev.
FUNCTION(round_to_half) {
  EXPECT(2);
  Value device[] = {{12}, {arrays[0]->device_id}};
  int integers[] = {0, 0};
  if (call<0>("__tvm_set_device", device, integers, 2) != 0) return -1;
  for (std::int64_t i = 0; i < arrays[0]->count(); ++i) {
    arrays[1]->data[i] = __gnu_h2f_ieee(__gnu_f2h_ieee(arrays[0]->data[i]));
  }
  return 0;
}

// The two greatest of each row, and their indices.
FUNCTION(top2) {
  EXPECT(3);
  Value values[] = {
      {.pointer = arrays[0]}, {.pointer = arrays[1]}, {.pointer = arrays[2]}, {2}, {-1}, {.pointer = "both"}, {0}};
  int kinds[] = {7, 7, 7, 0, 0, 11, 15};
  return call<1>("tvm.contrib.sort.topk", values, kinds, 7);
}

// Of x and counts: each column rising; the order of each row, falling; and that of only the first counts of each row.
FUNCTION(sorts) {
  EXPECT(5);
  Value columns[] = {{.pointer = arrays[0]}, {.pointer = arrays[2]}, {0}, {1}};
  Value rows[] = {{.pointer = arrays[0]}, {.pointer = arrays[3]}, {1}, {0}};
  Value heads[] = {{.pointer = arrays[0]}, {.pointer = arrays[1]}, {.pointer = arrays[4]}, {1}, {0}};
  int kinds[] = {7, 7, 7, 0, 1};
  return call<2>("tvm.contrib.sort.sort", columns, kinds + 1, 4) |
         call<3>("tvm.contrib.sort.argsort", rows, kinds + 1, 4) |
         call<4>("tvm.contrib.sort.argsort_nms", heads, kinds, 5);
}

// y = 6 * x on a GPU, in two launches with a workspace between them.
FUNCTION(times_six) {
  EXPECT(2);
  const int gpu = arrays[0]->device_id;
  const std::int64_t size = arrays[0]->count();
  Value device[] = {{2}, {gpu}};
  int integers[] = {0, 0};
  if (call<5>("__tvm_set_device", device, integers, 2) != 0) return -1;
  void* between = USE(TVMBackendAllocWorkspace)(2, gpu, 4 * size, 2, 32);
  const auto scale = [&](const void* to, const void* from, double factor, std::int64_t shared_bytes) {
    Value values[] = {{.pointer = to},  {.pointer = from}, {.real = factor}, {size}, {2},
                      {(size + 1) / 2}, {shared_bytes}};
    int kinds[] = {3, 3, 2, 0, 0, 0, 0};
    return call<6>("scale_kernel", values, kinds, 7);
  };
  if (scale(between, arrays[0]->data, 1.5, 0) != 0 || scale(arrays[1]->data, between, 4, 64 << 10) != 0) return -1;
  return USE(TVMBackendFreeWorkspace)(2, gpu, between);
}

// y = 1, with a workspace of x[0] bytes.
FUNCTION(borrow) {
  EXPECT(2);
  void* memory = USE(TVMBackendAllocWorkspace)(arrays[0]->device_type, 0, arrays[0]->data[0], 2, 32);
  if (memory == nullptr) return -1;
  arrays[1]->data[0] = 1;
  return USE(TVMBackendFreeWorkspace)(arrays[0]->device_type, 0, memory);
}

// The weight of storage id 70 is linked in.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int _lookup_linked_param(Value* id, int* /*code*/, int /*count*/, Value* result, int* result_code) {
  static const float weight[] = {1, 2, 4};
  *result_code = id->integer == 70 ? 3 : 4;
  result->pointer = weight;
  return 0;
}
