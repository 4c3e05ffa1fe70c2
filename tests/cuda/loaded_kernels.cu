// Kernels that tests load as PTX, as they would from a library that TVM compiled.

// Each thread of blockIdx.x and threadIdx.y takes one element, so a wrong geometry leaves some unwritten.
extern "C" __global__ void scale_kernel(float* to, const float* from, float factor, int count) {
  const int index = static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y);
  if (index < count) to[index] = factor * from[index];
}

// Writes 2 * last, by way of 32 KiB of static shared memory and the dynamic element at `last`. It takes two threads.
extern "C" __global__ void pass_on(float* to, int last) {
  __shared__ float tile[8192];
  extern __shared__ float dynamic_shared[];
  if (threadIdx.x == 0) tile[last % 8192] = dynamic_shared[last] = static_cast<float>(last);
  __syncthreads();
  if (threadIdx.x == 1) *to = tile[last % 8192] + dynamic_shared[last];
}
