// A camera frame to the vision tower's input in one pass, with exactly Pillow's pixels. See prepare_frame.py.

#include "common.cuh"

constexpr int BITS = 22, HALF = 1 << (BITS - 1);

__device__ inline int to_byte(int sum) { return sum < 0 ? 0 : sum >> BITS > 255 ? 255 : sum >> BITS; }

// One thread for each output pixel. Pillow rounds to bytes between its two passes, so each row's sum is too.
extern "C" __global__ void prepare_frame(const unsigned char* frame, int width, int bgr, const int* columns,
                                         int column_stride, const int* rows, int row_stride,
                                         const float* levels, int size, float* pixels) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
  await_inputs();
  if (pixel >= size * size) return;
  const int* across = columns + pixel % size * column_stride;
  const int* down = rows + pixel / size * row_stride;

  int sums[3] = {HALF, HALF, HALF};
  for (int y = 0; y < down[1]; ++y) {
    const unsigned char* source = frame + 3 * (static_cast<long long>(down[0] + y) * width + across[0]);
    int line[3] = {HALF, HALF, HALF};
    for (int x = 0; x < across[1]; ++x)
      for (int channel = 0; channel < 3; ++channel) line[channel] += source[3 * x + channel] * across[2 + x];
    for (int channel = 0; channel < 3; ++channel) sums[channel] += to_byte(line[channel]) * down[2 + y];
  }
  for (int channel = 0; channel < 3; ++channel) {
    const int plane = bgr ? 2 - channel : channel;
    pixels[plane * size * size + pixel] = levels[256 * plane + to_byte(sums[channel])];
  }
}
